import os
import signal
from concurrent.futures import ThreadPoolExecutor

from sideeye.model.refusal import Reason
from sideeye.process.orphan import stop_when_orphaned
from tests.process.support import host, is_gone, output_of_host, pid_in


def test_the_run_stops_when_its_parent_is_killed(tmp_path):
    code = """
        from sideeye.model.refusal import Refused
        from sideeye.process.orphan import stop_when_orphaned
        if os.fork():
            signal.pause()
        try:
            with stop_when_orphaned():
                outcome_of(DAEMON + "sleep 600", here)
        except Refused as refused:
            print(refused.refusal.reason.value)
    """
    with host(code, tmp_path) as parent:
        daemon = pid_in(tmp_path / "daemon")
        os.kill(parent.pid, signal.SIGKILL)
        assert parent.stdout.read() == "parent_exited\n"
    assert is_gone(daemon)


def test_the_end_of_the_parents_forking_thread_is_not_the_parents(tmp_path):
    code = """
        import threading
        from sideeye.process.orphan import stop_when_orphaned

        def fork():
            if os.fork() == 0:
                with stop_when_orphaned():
                    outcome_of("touch armed; until [ -e ended ]; do sleep 0.01; done", here)
                os.write(1, b"finished")
                os._exit(0)
            wait_until((here / "armed").exists)

        threading.Thread(target=fork).start()
        wait_until(lambda: len(os.listdir("/proc/self/task")) == 1)
        (here / "ended").touch()
        os.wait()
    """
    assert output_of_host(code, tmp_path) == "finished"


def test_another_thread_is_refused():
    with ThreadPoolExecutor() as threads:
        error = threads.submit(stop_when_orphaned().__enter__).exception()
    assert error.refusal.reason is Reason.ENVIRONMENT
