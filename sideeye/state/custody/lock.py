"""A lock file that names its holder. It is an flock, so it ends with its holder's processes."""

from __future__ import annotations

import fcntl
import os
import stat
import time
from collections.abc import Callable
from contextlib import suppress

from msgspec import Struct

from sideeye.linux.descriptor import Descriptor
from sideeye.model.refusal import Reason, Refused, refuse
from sideeye.model.text import pasteable, shown
from sideeye.state.durable import write_all
from sideeye.state.failures import unstorable

_ORPHANS_GRACE_S = 6.0
_HOLDER_BYTES_MAX = 1 << 14


class Holder(Struct, frozen=True):
    pid: int
    state: str
    command_line: str
    is_foreign: bool = False
    """Its pid is that of another pid namespace."""

    @classmethod
    def of(cls, pid: int, state: str = "") -> Holder:
        words = []
        with suppress(OSError), open(f"/proc/{pid}/cmdline", "rb") as file:
            words = [os.fsdecode(word) for word in file.read(2000).rstrip(b"\0").split(b"\0")]
        return cls(pid, state, pasteable(words))

    def __str__(self) -> str:
        if self.is_foreign:
            return f"pid {self.pid} in another container"
        return f"pid {self.pid} ({shown(self.command_line)})" if self.pid else "an unknown process"

    def is_alive(self) -> bool:
        if self.is_foreign:
            return True
        try:
            with open(f"/proc/{self.pid}/cmdline", "rb") as file:
                return bool(file.read(1))
        except OSError:
            return False


class Lock:
    def __init__(self, path: str) -> None:
        """Opens or makes the file. Anything else at that path is refused and left alone."""
        self._path = path
        self._taker_pid = 0
        try:
            with suppress(FileNotFoundError):
                self._require_plain(os.lstat(path))
            flags = os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW | os.O_NONBLOCK
            self._descriptor = Descriptor(os.open(path, flags, 0o600))
        except OSError as error:
            raise unstorable(path, error) from error
        self._require_plain(os.fstat(self._descriptor.fd))

    def holder(self) -> Holder:
        """Who last signed it."""
        fields = os.pread(self._descriptor.fd, _HOLDER_BYTES_MAX, 0).split(b"\n", 1)[-1]
        pid, state, command_line = [*map(os.fsdecode, fields.split(b"\0")), "", ""][:3]
        return Holder(int(pid) if pid.isdecimal() else 0, state, command_line)

    def try_take(self) -> bool:
        try:
            fcntl.flock(self._descriptor.fd, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            return False
        except OSError as error:
            raise unstorable(self._path, error) from error
        self._taker_pid = os.getpid()
        return True

    def take(self) -> bool:
        """False if a live run holds it."""
        return await_orphans(lambda: None if self.try_take() else self.holder()) is None

    def sign(self, state: str, command_line: str) -> None:
        text = f"sideeye lock\n{os.getpid()}\0{state}\0{command_line[:2000]}"
        try:
            os.ftruncate(self._descriptor.fd, 0)
            write_all(self._descriptor.fd, text.encode(errors="surrogateescape"), 0)
        except OSError as error:
            raise unstorable(self._path, error) from error

    def release(self) -> None:
        # Closing alone would leave it to any forked child that is still about.
        if self._taker_pid == os.getpid() and self._descriptor.fd >= 0:
            fcntl.flock(self._descriptor.fd, fcntl.LOCK_UN)
        self._descriptor.close()

    def _require_plain(self, status: os.stat_result) -> None:
        if stat.S_ISLNK(status.st_mode):
            what = "is a symlink"
        elif not stat.S_ISREG(status.st_mode):
            what = "is not a regular file"
        elif status.st_nlink > 1:
            what = "is a hard link to another file"
        elif status.st_uid != os.geteuid():
            what = "belongs to another user"
        else:
            return
        raise refuse(
            Reason.ENVIRONMENT,
            f"{shown(self._path)} {what}; it was left alone",
            "remove it, or choose another work directory with --work",
        )


def await_orphans(in_the_way: Callable[[], Holder | None]) -> Holder | None:
    """A killed run's forked helpers keep its locks while they stop its commands, so that nobody
    touches the state too early. That is waited for; a live run is not.
    """
    deadline = time.monotonic() + _ORPHANS_GRACE_S
    while (holder := in_the_way()) and not holder.is_alive() and time.monotonic() < deadline:
        time.sleep(0.01)
    return holder


def in_use(what: str, holder: Holder, alternative: str) -> Refused:
    return refuse(
        Reason.ENVIRONMENT,
        f"{what} is in use by another run of sideeye: {holder}",
        f"wait for that run to end, or {alternative}",
    )
