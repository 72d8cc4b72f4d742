import ctypes
import os
import signal
import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import psutil
import pytest

from sideeye.linux import libc
from sideeye.model.refusal import Reason, Refused
from sideeye.process import descendants
from sideeye.process.containment import contained_run, join_run
from sideeye.process.helper import Helper
from tests.process.support import (
    DAEMON,
    PATIENCE_S,
    host,
    is_gone,
    outcome_of,
    output_as_nobody,
    pid_in,
    wait_until,
)
from tests.support.needs import need, need_root

HANGS_WITH_DAEMON = f"echo $PPID > server; {DAEMON} exec sleep 600"
STOPPABLE_HOST = """
    from sideeye.process import descendants, signals
    descendants.DEATH_WAIT_S = {death_wait_s}
    def stop(number, _frame):
        raise signals.Stopped(number)
    signal.signal(signal.SIGTERM, stop)
    try:
        outcome_of({script!r}, here)
    except signals.Stopped as stopped:
        print(is_gone(pid_in(here / "daemon")), stopped.survivors)
"""


@pytest.fixture
def cgroups():
    need_root()
    with contained_run() as path:
        need(path, "a writable cgroup v2")


def test_a_daemon_is_killed_and_named(tmp_path):
    outcome = outcome_of(DAEMON, tmp_path)
    daemon = pid_in(tmp_path / "daemon")
    assert outcome.succeeded
    assert outcome.leftovers == (f"sleep (pid {daemon})",)
    assert is_gone(daemon)


def test_a_daemon_is_killed_for_an_ordinary_user():
    code = "outcome_of(DAEMON, here); print(is_gone(pid_in(here / 'daemon')))"
    assert output_as_nobody(code) == "True\n"


def test_a_daemon_is_found_on_a_kernel_that_does_not_list_children(tmp_path, monkeypatch):
    monkeypatch.setattr(descendants, "_kernel_lists_children", lambda: False)
    outcome_of(DAEMON, tmp_path)
    assert is_gone(pid_in(tmp_path / "daemon"))


def test_a_process_that_keeps_changing_its_pid_is_caught(tmp_path):
    reader, writer = os.pipe2(os.O_NONBLOCK)

    def hop(_state):
        for _ in range(100_000):
            if os.fork():
                os._exit(0)
            os.setsid()

    assert outcome_of(hop, tmp_path).succeeded
    os.close(writer)
    assert os.read(reader, 1) == b""
    os.close(reader)


def test_a_script_sees_the_daemon_that_it_stopped_disappear(tmp_path):
    script = DAEMON + "kill -9 $(cat daemon); while kill -0 $(cat daemon); do sleep 0.01; done"
    outcome = outcome_of(script, tmp_path, timeout_s=20)
    assert outcome.succeeded and outcome.leftovers == ()


def test_a_stop_signal_arrives_only_after_everything_is_dead(tmp_path):
    code = STOPPABLE_HOST.format(script=HANGS_WITH_DAEMON, death_wait_s=PATIENCE_S)
    with host(code, tmp_path) as process:
        pid_in(tmp_path / "daemon")
        process.terminate()
        assert process.stdout.read() == "True []\n"


@pytest.mark.parametrize("kill", [os.kill, os.killpg])
def test_nothing_survives_sigkill_of_sideeye(tmp_path, kill):
    with host(f"outcome_of({HANGS_WITH_DAEMON!r}, here)", tmp_path) as process:
        pid_in(tmp_path / "daemon")
        family = [child.pid for child in psutil.Process(process.pid).children(recursive=True)]
        kill(process.pid, signal.SIGKILL)
        assert len(family) >= 4
        assert all(is_gone(pid, PATIENCE_S) for pid in family)


@pytest.mark.parametrize("victim", ["server", "guardian"])
def test_losing_either_process_of_a_helper_is_a_refusal_and_leaves_nothing(tmp_path, victim):
    with ThreadPoolExecutor() as threads:
        running = threads.submit(outcome_of, HANGS_WITH_DAEMON, tmp_path, timeout_s=600)
        daemon, server = pid_in(tmp_path / "daemon"), pid_in(tmp_path / "server")
        os.kill(server if victim == "server" else psutil.Process(server).ppid(), signal.SIGKILL)
        assert running.exception().refusal.reason is Reason.CHILD_WAIT_FAILED
    assert is_gone(daemon)


@contextmanager
def held_by_a_debugger(pid):
    """A tracee that is to stop at its exit does so on SIGKILL too."""
    ptrace_seize, ptrace_detach, trace_exit = 0x4206, 17, 0x40
    libc.call("ptrace", ptrace_seize, pid, 0, trace_exit)
    try:
        yield
    finally:
        os.kill(pid, signal.SIGKILL)
        if os.WIFSTOPPED(os.waitpid(pid, 0)[1]):
            libc.library().ptrace(ptrace_detach, pid, None, None)


def test_a_process_that_will_not_die_is_named_in_a_refusal(tmp_path, monkeypatch):
    monkeypatch.setattr(descendants, "DEATH_WAIT_S", 0.3)
    with ThreadPoolExecutor() as threads:
        running = threads.submit(
            outcome_of, DAEMON + "until [ -e held ]; do sleep 0.01; done", tmp_path
        )
        daemon = pid_in(tmp_path / "daemon")
        with held_by_a_debugger(daemon):
            (tmp_path / "held").touch()
            assert f"sleep (pid {daemon}) would not die" in running.exception().refusal.message


def test_a_process_that_will_not_die_is_named_on_the_stop(tmp_path):
    code = STOPPABLE_HOST.format(script=HANGS_WITH_DAEMON, death_wait_s=0.3)
    with host(code, tmp_path) as process:
        daemon = pid_in(tmp_path / "daemon")
        with held_by_a_debugger(daemon):
            process.terminate()
            assert f"sleep (pid {daemon})" in process.stdout.read()


def test_the_host_keeps_its_own_children_and_is_no_subreaper(tmp_path):
    with subprocess.Popen(["sh", "-c", "exit 7"]) as own:
        assert is_gone(own.pid, PATIENCE_S)
        with contained_run():
            outcome_of(("true",), tmp_path)
        assert own.wait() == 7
    is_subreaper, get_child_subreaper = ctypes.c_int(-1), 37
    libc.library().prctl(get_child_subreaper, ctypes.byref(is_subreaper))
    assert is_subreaper.value == 0


def test_threads_run_commands_side_by_side(tmp_path):
    def echo(number):
        with contained_run():
            return int(outcome_of(f"echo {number}", tmp_path).stdout)

    with ThreadPoolExecutor(4) as threads:
        assert list(threads.map(echo, range(12))) == list(range(12))


def test_a_helper_outlives_the_thread_that_started_it():
    helper = Helper("a helper", lambda: str.upper)
    with ThreadPoolExecutor() as threads:
        threads.submit(helper.__enter__).result()
    try:
        assert helper.call("alive") == "ALIVE"
    finally:
        helper.__exit__(None, None, None)


def test_commands_run_in_the_runs_cgroup_and_the_host_does_not(tmp_path, cgroups):
    with contained_run() as path:
        name = os.path.basename(path)
        assert name in outcome_of(("cat", "/proc/self/cgroup"), tmp_path).stdout.decode()
        with open("/proc/self/cgroup") as own:
            assert name not in own.read()
    assert not os.path.exists(path)


def test_the_cgroup_alone_stops_a_daemon_even_in_a_cgroup_below(tmp_path, cgroups):
    with contained_run() as path:
        below = f"mkdir {path}/below; echo 0 > {path}/below/cgroup.procs"
        subprocess.run(["sh", "-ec", below + DAEMON], cwd=tmp_path, preexec_fn=join_run, check=True)
    assert is_gone(pid_in(tmp_path / "daemon"), PATIENCE_S)
    assert not os.path.exists(path)


UNGUARDED_DAEMON = """
    from sideeye.process.containment import contained_run, join_run
    with contained_run() as path:
        subprocess.run(["sh", "-c", DAEMON], preexec_fn=join_run)
        print(path, flush=True)
        signal.pause()
"""


def test_sigkill_of_sideeyes_group_leaves_no_cgroup(tmp_path, cgroups):
    with host(UNGUARDED_DAEMON, tmp_path) as process:
        path = process.stdout.readline().strip()
        assert os.path.isdir(path)
        os.killpg(process.pid, signal.SIGKILL)
        wait_until(lambda: not os.path.exists(path))
    assert is_gone(pid_in(tmp_path / "daemon"), PATIENCE_S)


def test_the_next_run_removes_an_abandoned_cgroup_but_not_a_live_one(tmp_path, cgroups):
    with host(UNGUARDED_DAEMON, tmp_path) as process:
        path = process.stdout.readline().strip()
        (janitor,) = psutil.Process(process.pid).children()
        janitor.kill()
        assert is_gone(janitor.pid, PATIENCE_S)
        with contained_run():
            assert not is_gone(pid_in(tmp_path / "daemon"))
    with contained_run():
        wait_until(lambda: not os.path.exists(path))
    assert is_gone(pid_in(tmp_path / "daemon"), PATIENCE_S)


class RefusedWithPaths(Refused):
    def __init__(self, refusal, *, paths):
        super().__init__(refusal)
        self.paths = paths


def test_exceptions_cross_from_a_helper_whole():
    def answer(request):
        if request == "refuse":
            raise RefusedWithPaths("a refusal", paths=[b"a"])
        raise ValueError(lambda: "cannot be pickled") if request else KeyError("plain")

    with Helper("a helper", lambda: answer) as helper:
        with pytest.raises(RefusedWithPaths) as refused:
            helper.call("refuse")
        with pytest.raises(KeyError) as plain:
            helper.call(None)
        with pytest.raises(RuntimeError, match="ValueError"):
            helper.call("odd")
    assert (refused.value.refusal, refused.value.paths) == ("a refusal", [b"a"])
    assert "in answer" in str(plain.value.__cause__)
