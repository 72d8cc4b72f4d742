import os
import sys
import threading

import pytest

from tests.process.support import outcome_of, output_of_host


def test_a_closure_gets_the_state_the_environment_and_the_directory(tmp_path):
    captured = "captured"

    def function(state):
        print(captured, state, os.getcwd(), dict(os.environ), repr(sys.stdin.read()), end="")

    outcome = outcome_of(function, tmp_path, state="/the/state", env={"A": "b"})
    assert outcome.succeeded
    assert outcome.stdout.decode() == f"captured /the/state {tmp_path} {{'A': 'b'}} ''"


def test_an_exception_is_status_1_with_only_the_functions_frames(tmp_path):
    def check(_state):
        raise ValueError("torn")

    outcome = outcome_of(check, tmp_path)
    assert outcome.exit_code == 1
    assert outcome.stderr.endswith(b"ValueError: torn\n")
    assert outcome.stderr.count(b'  File "') == 1


def test_a_failure_of_pytests_own_kind_stays_in_the_child(tmp_path):
    assert outcome_of(lambda _: pytest.fail("no"), tmp_path).exit_code == 1


@pytest.mark.parametrize(("code", "status"), [(None, 0), (7, 7), ("why", 1)])
def test_sys_exit_means_what_it_does_in_a_script(tmp_path, code, status):
    assert outcome_of(lambda _: sys.exit(code), tmp_path).exit_code == status


@pytest.mark.parametrize(
    ("value", "printed"),
    [(None, b""), (b"\xff", b"\xff"), ("text", b"text"), ({"b": 1, "a": 2}, b"{'a': 2, 'b': 1}\n")],
)
def test_what_a_view_returns_is_its_output(tmp_path, value, printed):
    assert outcome_of(lambda _: value, tmp_path, role="view").stdout == printed


def test_false_fails_a_check_but_not_an_operation(tmp_path):
    assert outcome_of(lambda _: False, tmp_path, role="check").exit_code == 1
    assert outcome_of(lambda _: False, tmp_path, role="operation").exit_code == 0


def test_a_coroutine_is_run(tmp_path):
    async def function(_state):
        print("ran")

    assert outcome_of(function, tmp_path).stdout == b"ran\n"


def test_the_functions_threads_finish(tmp_path):
    outcome = outcome_of(lambda _: threading.Timer(0.05, print, ["late"]).start(), tmp_path)
    assert outcome.stdout == b"late\n"


def test_the_hosts_unflushed_text_is_printed_once_and_by_the_host(tmp_path):
    code = """
        sys.stdout = sys.__stdout__ = open(1, "w", closefd=False)
        print("pending", end=" ")
        print(outcome_of(lambda _: print("own"), here).stdout)
    """
    assert output_of_host(code, tmp_path) == "pending b'own\\n'\n"


def test_the_hosts_garbage_is_not_finalised_in_the_child(tmp_path):
    code = """
        import gc
        gc.disable()
        cycle = [tempfile.TemporaryDirectory(dir=here)]
        cycle.append(cycle)
        del cycle
        outcome_of(lambda _: gc.collect(), here)
        print(len(os.listdir()))
    """
    assert output_of_host(code, tmp_path) == "1\n"
