import os
import signal
from hashlib import sha256

import pytest

from sideeye.model.options import Limits
from sideeye.model.refusal import Reason, Refused
from tests.process.support import outcome_of, output_of_host


def test_status_and_both_streams_are_returned(tmp_path):
    outcome = outcome_of("echo out; echo err >&2; exit 3", tmp_path)
    assert (outcome.exit_code, outcome.signal, outcome.timed_out) == (3, None, False)
    assert (outcome.stdout, outcome.stderr, outcome.leftovers) == (b"out\n", b"err\n", ())


def test_death_by_signal_is_no_exit_code(tmp_path):
    outcome = outcome_of("kill -USR1 $$", tmp_path)
    assert (outcome.exit_code, outcome.signal) == (None, signal.SIGUSR1)


def test_the_launch_gives_the_whole_environment_and_the_directory(tmp_path):
    env = {"PATH": os.environ["PATH"], "ONLY": "caf\udce9"}
    lines = outcome_of(("env",), tmp_path, env=env).stdout.splitlines()
    assert [line for line in lines if not line.startswith(b"PATH=")] == [b"ONLY=caf\xe9"]
    assert outcome_of(("pwd",), tmp_path).stdout == b"%b\n" % bytes(tmp_path)


def test_stdin_is_at_its_end_even_when_the_hosts_is_not(tmp_path):
    (tmp_path / "typed").write_text("typed")
    with open(tmp_path / "typed") as typed:
        printed = output_of_host("print(outcome_of('cat', here).stdout)", tmp_path, stdin=typed)
    assert printed == "b''\n"
    assert outcome_of("cat", tmp_path, stdin=str(tmp_path / "typed")).stdout == b"typed"


def test_a_command_that_overruns_is_killed(tmp_path):
    outcome = outcome_of(("sleep", "600"), tmp_path, timeout_s=0.05)
    assert outcome.timed_out and not outcome.succeeded
    assert outcome.leftovers == ()


def test_a_flood_does_not_keep_the_timeout_away(tmp_path):
    outcome = outcome_of(("yes",), tmp_path, timeout_s=0.3, limits=Limits(output_bytes=10))
    assert outcome.timed_out
    assert len(outcome.stdout) <= 10


def test_an_endless_timeout_is_accepted(tmp_path):
    assert outcome_of(("true",), tmp_path, timeout_s=float("inf")).succeeded


def test_a_cap_keeps_the_start_of_stdout_and_the_end_of_stderr(tmp_path):
    outcome = outcome_of("seq 100000; seq 100000 >&2", tmp_path, limits=Limits(output_bytes=7))
    assert (outcome.stdout, outcome.stderr) == (b"1\n2\n3\n4", b"100000\n")
    assert outcome.output_capped
    everything = b"".join(b"%d\n" % number for number in range(1, 100001))
    assert outcome.stdout_digest == sha256(everything).digest()


def test_output_that_just_fits_is_not_capped(tmp_path):
    assert not outcome_of("echo 123", tmp_path, limits=Limits(output_bytes=4)).output_capped


def test_a_script_that_signals_its_group_misses_sideeye(tmp_path):
    assert outcome_of("kill 0", tmp_path).signal == signal.SIGTERM


def test_a_command_gets_no_descriptor_of_sideeyes(tmp_path):
    assert outcome_of("ls /proc/$$/fd; true", tmp_path).stdout.split() == [b"0", b"1", b"2"]


def test_a_run_leaves_no_descriptor_in_the_host(tmp_path):
    before = os.listdir("/proc/self/fd")
    outcome_of(("true",), tmp_path)
    with pytest.raises(Refused):
        outcome_of(("./missing",), tmp_path)
    assert os.listdir("/proc/self/fd") == before


def test_a_host_without_standard_descriptors_can_run_commands(tmp_path):
    code = """
        report = os.dup(1)
        os.closerange(0, 3)
        outputs = [outcome_of(each, here).stdout for each in ("echo a", lambda _: print("b"))]
        os.write(report, b"".join(outputs))
    """
    assert output_of_host(code, tmp_path) == "a\nb\n"


def test_running_out_of_descriptors_is_a_refusal(tmp_path):
    code = """
        import resource
        from sideeye.model.refusal import Refused
        outcome_of("true", here)
        hard = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
        for most in range(3, 24):
            resource.setrlimit(resource.RLIMIT_NOFILE, (most, hard))
            try:
                print(outcome_of("true", here).exit_code)
            except Refused as refused:
                print(refused.refusal.reason.value)
    """
    assert set(output_of_host(code, tmp_path).split()) == {Reason.ENVIRONMENT.value, "0"}
