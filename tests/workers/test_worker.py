"""What holds for a worker wherever it runs."""

import mmap
import os
import socket
from functools import partial

import pytest

from sideeye.model.refusal import Reason, Refused
from tests.process.support import DAEMON, PATIENCE_S, is_gone, pid_in
from tests.workers.support import world

LOOK = "cd state; find . | sort; cat value deep/other; stat -c %a . value deep"


@pytest.fixture(params=["real path", "pool"])
def with_worker(request, place):
    if request.param == "pool":
        request.getfixturevalue("namespaces")
    return partial(place.with_worker, request.param)


def store_through_a_mapping(state):
    with open(state / "deep/other", "r+b") as file:
        mmap.mmap(file.fileno(), 0)[:1] = b"X"


def test_each_world_is_shown_at_the_states_path(place, with_worker):
    def use(worker):
        return [place.judge(worker, n, f"cat {place.state}/value").stdout for n in (1, 22, 1)]

    assert with_worker(use) == [b"1", b"22", b"1"]


@pytest.mark.parametrize(
    "damage",
    [
        "cd state; echo more >> value; touch new; chmod 700 . deep",
        "cd state; rm -r ./*; mkdir value",
        "cd state; mv deep moved; ln value deep",
        store_through_a_mapping,
    ],
)
def test_nothing_that_a_check_does_reaches_the_next(place, with_worker, damage):
    def use(worker):
        return [place.judge(worker, 1, program) for program in (LOOK, damage, LOOK)]

    before, damaging, after = with_worker(use)
    assert before.succeeded and damaging.succeeded
    assert after.stdout == before.stdout


def test_a_check_that_overruns_is_undone_too(place, with_worker):
    def use(worker):
        hung = place.judge(worker, 1, "while :; do echo >> state/value; done", timeout_s=0.2)
        return hung.timed_out, place.judge(worker, 1, "cat state/value").stdout

    assert with_worker(use) == (True, b"1")


def test_a_checks_daemon_is_dead_before_the_next_world(place, with_worker):
    def use(worker):
        place.judge(worker, 1, DAEMON)
        return is_gone(pid_in(place.directory / "daemon"))

    assert with_worker(use)


@pytest.mark.parametrize("damage", ["echo more >> $F", "rm $F", "rm $F; ln -s $PWD/outside $F"])
def test_the_output_file_is_exact_whatever_the_last_check_did_to_it(place, with_worker, damage):
    (place.directory / "outside").write_text("outside")
    check = f'F=$SIDEEYE_OUTPUT; cat "$F"; {damage}'
    outputs = [b"a long output", b"short", b"", b"short"]

    def use(worker):
        return [place.judge(worker, 1, check, output).stdout for output in outputs]

    assert with_worker(use) == outputs
    assert (place.directory / "outside").read_text() == "outside"


def test_closures_and_programs_take_turns(place, with_worker):
    def reader(label):
        return lambda state: print(label, (state / "value").read_text())

    def use(worker):
        first, second = reader("first"), reader("second")
        programs = [first, "echo program", second, first]
        return [place.judge(worker, n, program).stdout for n, program in enumerate(programs)]

    assert with_worker(use) == [b"first 0\n", b"program\n", b"second 2\n", b"first 3\n"]


def test_a_worker_goes_on_after_a_check_that_cannot_start(place, with_worker):
    def use(worker):
        with pytest.raises(Refused) as refused:
            place.judge(worker, 1, ("./missing",))
        return refused.value.refusal.reason, place.judge(worker, 2, "cat state/value").stdout

    assert with_worker(use) == (Reason.ENVIRONMENT, b"2")


def test_a_check_that_kills_its_parent_gives_no_verdict(place, with_worker):
    with pytest.raises(Refused) as refused:
        with_worker(lambda worker: place.judge(worker, 1, DAEMON + "kill -9 $PPID"))
    assert refused.value.refusal.reason is Reason.CHILD_WAIT_FAILED
    assert is_gone(pid_in(place.directory / "daemon"))


def test_the_workers_files_are_removed(place, with_worker):
    assert with_worker(lambda worker: place.judge(worker, 1, "chmod 0 state/deep").succeeded)
    assert os.listdir(place.scratch) == []


def test_an_excursion_names_what_the_check_did_outside(place, with_worker):
    check = place.launch('cat state/value "$SIDEEYE_OUTPUT" | tee outside; echo >> state/value')

    def use(worker):
        excursion = worker.excursion(world(7), b"!", check, timeout_s=PATIENCE_S)
        return excursion, place.judge(worker, 7, "cat state/value").stdout

    excursion, afterwards = with_worker(use)
    assert (excursion.outcome.stdout, afterwards) == (b"7!", b"7")
    assert excursion.changed == {bytes(place.directory / "outside")}


def test_with_private_network_each_check_has_a_loopback_of_its_own(place, with_worker, namespaces):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        address = taken.getsockname()

        def serve_once(_state):
            # Without SO_REUSEADDR, and closing first, so that the port stays in TIME_WAIT.
            with socket.socket() as server:
                server.bind(address)
                server.listen()
                with socket.create_connection(address):
                    server.accept()[0].close()

        def use(worker):
            traced = worker.excursion(world(0), b"", place.launch(serve_once), timeout_s=PATIENCE_S)
            outcomes = [traced.outcome, *(place.judge(worker, n, serve_once) for n in range(2))]
            return [each.succeeded for each in outcomes], os.readlink("/proc/self/ns/net")

        ours = os.readlink("/proc/self/ns/net")
        assert with_worker(use, private_network=True) == ([True] * 3, ours)
        assert with_worker(use, private_network=False) == ([False] * 3, ours)
