"""The run's cgroup: a second net under the guardians, where the machine lets us make one."""

from __future__ import annotations

import os
import signal
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from contextvars import ContextVar
from typing import NoReturn

from sideeye.linux import libc, processes
from sideeye.process.cgroup import Cgroup
from sideeye.process.descendants import report_survivors
from sideeye.process.signals import all_blocked

# Runs in different threads have different cgroups, and a fork keeps its thread's value.
_cgroup: ContextVar[Cgroup | None] = ContextVar("cgroup", default=None)


@contextmanager
def contained_run() -> Iterator[str | None]:
    """Gives the cgroup's path, if there is one. All that joined it is dead on exit."""
    with ExitStack() as stack:
        with all_blocked():
            cgroup = Cgroup.create()
            if cgroup is not None:
                stack.callback(cgroup.close)
                janitor = _Janitor(cgroup)
                stack.push(lambda _type, error, _traceback: janitor.finish(error))
                janitor.start()
        stack.callback(_cgroup.reset, _cgroup.set(cgroup))
        yield None if cgroup is None else cgroup.path


def join_run() -> None:
    """Call in a forked helper, before it starts anything. The host itself never joins."""
    cgroup = _cgroup.get()
    if cgroup is not None:
        _cgroup.set(None)
        with suppress(OSError):
            cgroup.join()


class _Janitor:
    """A process outside the cgroup and the host's session that clears up if the host is killed."""

    def __init__(self, cgroup: Cgroup) -> None:
        self._cgroup = cgroup
        self._pid: int | None = None

    def start(self) -> None:
        libc.library()
        host = processes.open_pidfd(os.getpid())
        try:
            # With no process to spare, the next run removes the cgroup instead.
            with suppress(OSError):
                self._pid = processes.fork()
            if self._pid == 0:
                self._watch(host)
        finally:
            os.close(host)

    def finish(self, error: BaseException | None) -> None:
        try:
            survivors = self._cgroup.remove()
        except KeyboardInterrupt as interrupt:
            self.finish(interrupt)
            raise
        finally:
            self._dismiss()
        report_survivors(survivors, error)

    def _dismiss(self) -> None:
        with all_blocked():
            pid, self._pid = self._pid, None
            if pid is not None:
                with suppress(ProcessLookupError):
                    os.kill(pid, signal.SIGKILL)
                processes.reap(pid)

    def _watch(self, host: int) -> NoReturn:
        """Every signal stays blocked."""
        try:
            os.setsid()
            processes.set_process_name(b"run-janitor")
            processes.close_all_but(host, self._cgroup.lock_fd)
            processes.wait_readable([host])
            if self._cgroup.remove():
                os.closerange(0, 3)  # Whoever reads the host's output need not wait with us.
                self._cgroup.remove(wait_s=None)
        finally:
            os._exit(0)
