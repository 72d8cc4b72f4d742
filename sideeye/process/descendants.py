"""Find, reap and kill all that is below this process. Only for a subreaper that sideeye forked.

Whatever a descendant does (setsid, double fork), it stays below a subreaper. So when waitpid says
that there are no children, nothing is left, and that one call is all that the usual case costs.
"""

from __future__ import annotations

import os
import signal
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache

from sideeye.linux.processes import send_signal, wait_readable
from sideeye.model.refusal import Reason, refuse
from sideeye.model.text import listed, shown
from sideeye.process.signals import Stopped

DEATH_WAIT_S = 5.0


class Reaper:
    """Collects the children of this process as they end. There is one in a process."""

    def __init__(self) -> None:
        self.fd, self._wakeup_fd = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
        """Readable when a child may have ended, while `listening`."""
        self.status: int | None = None
        """Once the expected child has ended: its exit code, or minus its signal."""
        self._awaited = 0

    @contextmanager
    def listening(self) -> Iterator[None]:
        # An orphan must be reaped at once: scripts wait for a daemon's end with `kill -0`.
        signal.signal(signal.SIGCHLD, _wake_only)
        signal.set_wakeup_fd(self._wakeup_fd, warn_on_full_buffer=False)
        try:
            yield
        finally:
            signal.set_wakeup_fd(-1)
            signal.signal(signal.SIGCHLD, signal.SIG_DFL)

    def expect(self, pid: int) -> None:
        """Keep this child's status."""
        self._awaited = pid
        self.status = None

    def reap(self) -> bool:
        """Collect what has ended. Returns whether any child is left."""
        with suppress(BlockingIOError):
            os.read(self.fd, 4096)
        try:
            while (ended := os.waitpid(-1, os.WNOHANG))[0]:
                if ended[0] == self._awaited and self.status is None:
                    self.status = os.waitstatus_to_exitcode(ended[1])
        except ChildProcessError:
            return False
        return True

    def kill_all(self) -> tuple[list[str], list[str]]:
        """Returns what was killed, but for the expected child, and what would not die."""
        killed: dict[int, str] = {}
        deadline = time.monotonic() + DEATH_WAIT_S
        while self.reap():
            pids = _descendants()
            if time.monotonic() >= deadline:
                return list(killed.values()), [describe(pid) for pid in pids]
            for pid in pids:
                if pid != self._awaited and pid not in killed and not _is_zombie(pid):
                    killed[pid] = describe(pid)
                _kill(pid)
            # What was forked meanwhile comes to us when its ancestors die, and that wakes us.
            wait_readable([self.fd], deadline)
        return list(killed.values()), []


def describe(pid: int) -> str:
    name = _read(f"/proc/{pid}/comm").removesuffix(b"\n")
    return f"{shown(name) or 'a process'} (pid {pid})"


def report_survivors(survivors: list[str], error: BaseException | None) -> None:
    """Name processes that would not die: in a refusal, or on the stop that is under way."""
    if isinstance(error, Stopped):
        error.survivors.extend(name for name in survivors if name not in error.survivors)
    elif survivors and not isinstance(error, KeyboardInterrupt):
        raise refuse(
            Reason.CHILD_WAIT_FAILED,
            f"{listed(survivors)} would not die within {DEATH_WAIT_S:g} s of SIGKILL",
            "it is stuck in the kernel, held by a debugger, or another user's: end it, then retry",
        )


def _wake_only(_number: int, _frame: object) -> None:
    """Python writes to the wakeup descriptor only for a signal that has a handler."""


def _descendants() -> list[int]:
    """Parents first, numbered as in /proc, which may belong to an outer pid namespace."""
    own = int(os.readlink("/proc/self"))
    if not _kernel_lists_children():
        import psutil

        return [child.pid for child in psutil.Process(own).children(recursive=True)]
    found = [own]
    for pid in found:
        with suppress(OSError):
            for thread in os.listdir(f"/proc/{pid}/task"):
                found.extend(map(int, _read(f"/proc/{pid}/task/{thread}/children").split()))
    return found[1:]


@cache
def _kernel_lists_children() -> bool:
    return os.path.exists("/proc/thread-self/children")


def _kill(pid: int) -> None:
    """A /proc directory serves as a pidfd, and means the same process in any pid namespace."""
    with suppress(OSError):
        fd = os.open(f"/proc/{pid}", os.O_RDONLY | os.O_DIRECTORY)
        try:
            send_signal(fd, signal.SIGKILL)
        finally:
            os.close(fd)


def _is_zombie(pid: int) -> bool:
    return _read(f"/proc/{pid}/stat").rpartition(b") ")[2][:1] in (b"Z", b"")


def _read(path: str) -> bytes:
    try:
        with open(path, "rb") as file:
            return file.read()
    except OSError:
        return b""
