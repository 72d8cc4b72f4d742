"""Threads, children, signals, daemons, and the life of the supervisor."""

import os
import shutil
import signal
import subprocess
import sys
import threading

import pytest

from sideeye.model.op import OpKind
from sideeye.model.options import Limits
from sideeye.model.refusal import Reason
from sideeye.record import refusals
from sideeye.record.excursion import excursion
from tests.record.bench import Bench, in_child, is_dead, refusal_of, summary, wait_until

DAEMON = "setsid sh -c 'echo $$ > pid.new; mv pid.new pid; exec sleep 600' & "
AWAIT_DAEMON = "until [ -e pid ]; do sleep 0.01; done; "


def daemon_pid(bench):
    wait_until((bench.top / "pid").exists)
    return int((bench.top / "pid").read_text())


def test_writes_of_many_threads_through_one_descriptor(bench, built):
    recording = bench.record([built("tasks"), "writers"])
    writes = [op for op in recording.ops if op.kind is OpKind.WRITE]
    assert (len(writes), recording.threads_created, recording.children_created) == (400, 4, 0)
    assert len({op.tid for op in writes}) == 4
    assert len({op.pid for op in writes}) == 1


def test_threads_that_race_into_new_directories(bench, built):
    assert len(bench.record([built("tasks"), "directories"]).ops) == 1 + 4 * 150 * 3


def test_an_offset_that_another_thread_moves(bench, built):
    assert len(bench.record([built("tasks"), "seeker"]).ops) == 301


def test_a_blocked_call_gives_up_its_turn(bench, built):
    recording = bench.record([built("tasks"), "splice"])
    assert summary(recording) == ["open log", "mkdir first", "write log"]


@pytest.mark.parametrize("scene", ["exit", "exec"])
def test_a_thread_that_is_killed_in_a_call_is_accounted_for(bench, built, scene):
    for _ in range(8):
        recording = bench.record([built("tasks"), scene])
        # A write that the kill meets before its first byte fails with EINTR.
        last = summary(recording)[-1].removesuffix(" EINTR")
        assert last == ("write after" if scene == "exec" else "write log")


@pytest.mark.parametrize(
    ("scene", "ops"),
    [
        ("leaderless", ["open late", "write late"]),
        ("vfork", ["mkdir child"]),
        ("signals", ["mkdir parent", "mkdir child"]),
        ("size-limit", ["write log", "write log EFBIG"]),
    ],
)
def test_the_program_behaves_as_it_would_untraced(bench, built, scene, ops):
    assert summary(bench.record([built("tasks"), scene]))[1:] == ops


def test_each_op_knows_its_program(bench):
    recording = bench.record(["sh", "-c", "mkdir state/d; (: > state/f); true"])
    assert [op.argv[:2] for op in recording.ops] == [(b"mkdir", b"state/d"), (b"sh", b"-c")]
    assert (recording.children_created, recording.image_changes) == (2, 1)


def test_a_function_is_an_operation(bench):
    def save(state):
        print("before")
        (state / "f").write_text(os.getcwd())
        raise ValueError("after")

    recording = bench.trace(save)
    assert recording.final.at(b"f").content.read() == bytes(bench.top)
    assert [op.output_size for op in recording.ops] == [7, 7]
    assert recording.outcome.exit_code == 1
    assert b"ValueError: after" in recording.outcome.stderr


def test_stdin_environment_and_descriptors(bench):
    (bench.top / "input").write_text("typed\n")
    script = "cat; echo $ASAN_OPTIONS; ls /proc/$$/fd"
    launch = bench.launch(script, stdin=str(bench.top / "input"), ASAN_OPTIONS="a=1")
    assert bench.record(launch).outcome.stdout == b"typed\na=1:detect_leaks=0\n0\n1\n2\n"


def test_signals_start_as_they_do_for_any_child(bench):
    command = ["grep", "^Sig[BI]", "/proc/self/status"]
    assert bench.record(command).outcome.stdout == subprocess.check_output(command)


def test_an_exit_status_and_a_signal_are_no_refusal(bench):
    assert bench.trace("exit 7").outcome.exit_code == 7
    assert bench.trace("kill 0").outcome.signal == signal.SIGTERM


def test_a_program_that_cannot_be_executed(bench):
    (bench.top / "junk").write_bytes(b"\x7fELF junk")
    (bench.top / "junk").chmod(0o755)
    refusal = refusal_of(bench.trace, ["./junk"])
    assert refusal.reason is Reason.ENVIRONMENT
    assert "Exec format error" in refusal.message


def test_a_timeout_kills_everything(bench):
    outcome = bench.trace("sleep 600", timeout_s=0.05).outcome
    assert (outcome.timed_out, outcome.signal) == (True, signal.SIGKILL)


def test_a_daemon_is_killed_and_named(bench):
    outcome = bench.record(DAEMON + AWAIT_DAEMON + "exec 3> state/f").outcome
    pid = daemon_pid(bench)
    assert is_dead(pid)
    assert outcome.leftovers == (f"sleep (pid {pid})",)


def test_a_daemon_with_a_state_file_open_for_writing_is_not_quiescent(bench):
    refusal = refusal_of(bench.trace, "exec 3> state/f; " + DAEMON + AWAIT_DAEMON)
    assert refusal.reason is Reason.STATE_NOT_QUIESCENT
    assert f"(pid {daemon_pid(bench)}) outlived the operation with f still" in refusal.message


def test_a_daemon_that_only_reads_is_quiescent(bench):
    assert bench.record(": > state/f; exec 3< state/f; " + DAEMON + AWAIT_DAEMON).outcome.leftovers


def test_what_a_child_does_within_the_grace_is_recorded(bench, monkeypatch):
    monkeypatch.setattr("sideeye.record.tracer.GRACE_S", 60)
    recording = bench.record("(while kill -0 $$; do :; done; mkdir state/late) &")
    assert (summary(recording), recording.outcome.leftovers) == (["mkdir late"], ())


def test_the_hosts_own_children_are_left_alone(bench):
    with subprocess.Popen(["sh", "-c", "exit 5"]) as other:
        wait_until(lambda: is_dead(other.pid))
        bench.record("true")
        assert other.wait() == 5


def test_a_host_that_ignores_sigchld(bench):
    def check():
        signal.signal(signal.SIGCHLD, signal.SIG_IGN)
        assert bench.trace(["false"]).outcome.exit_code == 1

    in_child(check)


def test_no_descriptor_or_file_is_left(bench):
    bench.record("true")
    before = len(os.listdir("/proc/self/fd")), os.listdir(bench.store.directory)
    bench.record("true")
    assert len(os.listdir("/proc/self/fd")) <= before[0] + 1  # The store may still hold the data.
    assert os.listdir(bench.store.directory) == before[1]


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGINT])
def test_the_tracees_die_with_the_host(bench, number):
    host = os.fork()
    if host == 0:
        try:
            os.setsid()
            signal.signal(signal.SIGINT, signal.default_int_handler)
            bench.trace("trap ': > signalled' INT; " + DAEMON + "sleep 600")
        finally:
            os._exit(0)
    pid = daemon_pid(bench)
    os.killpg(host, number)
    os.waitpid(host, 0)
    if number == signal.SIGKILL:
        wait_until(lambda: is_dead(pid))
    assert is_dead(pid)
    assert not (bench.top / "signalled").exists()


@pytest.mark.parametrize("name", ["KILL", "TERM"])
def test_a_command_that_signals_the_supervisor(bench, name):
    assert (
        refusal_of(bench.trace, f"kill -{name} $PPID; sleep 600").reason is Reason.TRACE_TRUNCATED
    )


def test_recording_from_a_thread(bench):
    found = []
    thread = threading.Thread(target=lambda: found.append(bench.record("mkdir state/d")))
    thread.start()
    thread.join()
    assert summary(found[0]) == ["mkdir d"]


@pytest.mark.parametrize(
    ("limits", "name"), [(Limits(ops=5), "ops"), (Limits(recorded_bytes=10), "recorded_bytes")]
)
def test_limits(bench, limits, name):
    bench.record("for i in 1 2 3 4; do echo $i; done > state/f", limits=limits)
    refusal = refusal_of(bench.trace, "while :; do echo 1; done > state/f", limits=limits)
    assert refusal.reason is Reason.TRACE_TOO_LARGE
    assert f"--limit {name}=" in refusal.next_step


def test_an_ordinary_user_traces_a_program_that_asks_not_to_be_dumpable(public_top, built):
    program = built("tasks")

    def check():
        assert len(Bench(public_top).record([program, "undumpable"]).ops) == 101

    in_child(check, owner_of=public_top)


def test_a_program_that_may_be_run_but_not_read_is_named(public_top, built):
    program = built("tasks")

    def check():
        shutil.copy(program, public_top / "secret")
        (public_top / "secret").chmod(0o100)
        refusal = refusal_of(Bench(public_top).record, ["./secret", "vfork"])
        assert refusal.reason is Reason.STATE_CHANGED_UNACCOUNTED
        assert "secret cannot be traced" in refusal.message

    in_child(check, owner_of=public_top)


@pytest.mark.parametrize(("call", "advice"), [("ptrace", "SYS_PTRACE"), ("seccomp", "seccomp")])
def test_a_sandbox_that_forbids_tracing(bench, forbid_library, call, advice):
    def check():
        refusal = refusal_of(bench.trace, "mkdir state/d")
        assert refusal.reason is Reason.ENVIRONMENT
        assert call in refusal.message
        assert advice in refusal.next_step

    in_child(check, forbidden=[call], library=forbid_library)
    assert not (bench.state / "d").exists()


@pytest.mark.parametrize(
    ("scope", "advice"), [("1", "SYS_PTRACE"), ("2", "run as root"), ("3", "until reboot")]
)
def test_yama_is_named_where_it_forbids_tracing(bench, forbid_library, monkeypatch, scope, advice):
    # The real setting is the whole machine's, and 3 lasts until reboot.
    (bench.top / "scope").write_text(scope + "\n")
    monkeypatch.setattr(refusals, "YAMA_SCOPE", str(bench.top / "scope"))

    def check():
        assert advice in refusal_of(bench.trace, "mkdir state/d").next_step

    in_child(check, forbidden=["ptrace"], library=forbid_library)


def test_a_python_without_the_newer_wrappers(bench, monkeypatch):
    monkeypatch.delattr(os, "memfd_create", raising=False)
    monkeypatch.delattr(signal, "pidfd_send_signal", raising=False)
    assert excursion(bench.launch(": > made"), timeout_s=60, limits=Limits()).changed

    def interrupt(*_):
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        bench.trace("mkdir state/d", pause_at=[1], on_pause=interrupt)
    assert not (bench.state / "d").exists()


def test_sideeye_under_another_tracer(bench):
    def inner(_):
        (bench.top / "inner").mkdir()
        sys.stdout.write(refusal_of(Bench(bench.top / "inner").trace, "true").next_step)

    assert b"sideeye is itself traced" in bench.record(inner).outcome.stdout
