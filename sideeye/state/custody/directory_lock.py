"""A lock on a state that every run on the machine sees, whoever runs it. Nothing is written.

It is a set of byte-range read locks on the directories above the state. A directory cannot be
opened for writing, so no program's lock conflicts with them; a flock would, as Badger takes one.
A lock's offset tells which entry of that directory is meant, whether it is the state or lies above
it, and the holder's pid.
"""

from __future__ import annotations

import fcntl
import os
import struct
from contextlib import suppress
from hashlib import sha256

from sideeye.linux.descriptor import Descriptor
from sideeye.model.text import pasteable
from sideeye.state.custody.lock import Holder, await_orphans, in_use
from sideeye.state.custody.records import described
from sideeye.state.handles import LISTABLE

_FLOCK = struct.Struct("hhqqi4x")
_PIDS = 1 << 22
_IS_STATE, _IS_ABOVE = 0, _PIDS


class DirectoryLock:
    def __init__(self, state: str) -> None:
        self._state = state
        self._taker_pid = os.getpid()
        self._directories: dict[str, Descriptor] = {}

    def take(self) -> None:
        """Refuses if a live run has this state or one nested with it. Repeat for new parents."""
        # A run that is itself a command of sideeye's works within that run's lock.
        outer = os.environ.get("SIDEEYE_STATE_DIR")
        path = self._state
        while path not in ("/", outer):
            # Where a directory is absent or unreadable, or has no locks, the records must do.
            with suppress(OSError):
                self._mark(path)
            path = os.path.dirname(path)

    def release(self) -> None:
        while self._directories:
            with self._directories.popitem()[1] as fd, suppress(OSError):
                # Closing alone would leave it to any forked child that is still about.
                if self._taker_pid == os.getpid():
                    _lock(fd, fcntl.F_OFD_SETLK, fcntl.F_UNLCK, 0, 0)

    def _mark(self, path: str) -> None:
        """Marking comes before looking, so of two runs that race at most one goes on."""
        parent, name = os.path.split(path)
        if parent not in self._directories:
            self._directories[parent] = Descriptor(os.open(parent, LISTABLE))
        fd = self._directories[parent].fd
        slot = int.from_bytes(sha256(os.fsencode(name)).digest()[:5], "big") * 2 * _PIDS
        role = _IS_STATE if path == self._state else _IS_ABOVE
        _lock(fd, fcntl.F_OFD_SETLK, fcntl.F_RDLCK, slot + role + self._taker_pid, 1)
        if holder := await_orphans(lambda: _holder(fd, slot + _IS_STATE)):
            raise in_use(described(self._state, path), holder, "use another state")
        if role == _IS_STATE and (holder := await_orphans(lambda: _holder(fd, slot + _IS_ABOVE))):
            raise in_use(f"a directory inside {described(path, path)}", holder, "use another state")


def _holder(fd: int, start: int) -> Holder | None:
    kind, offset = _lock(fd, fcntl.F_OFD_GETLK, fcntl.F_WRLCK, start, _PIDS)
    # A lock that begins further down is some other program's.
    if kind == fcntl.F_UNLCK or offset < start:
        return None
    pid, words = offset - start, []
    with suppress(OSError), open(f"/proc/{pid}/cmdline", "rb") as file:
        words = [os.fsdecode(word) for word in file.read(2000).rstrip(b"\0").split(b"\0")]
    return Holder(pid, "", pasteable(words))


def _lock(fd: int, command: int, kind: int, start: int, length: int) -> tuple[int, int]:
    answer = fcntl.fcntl(fd, command, _FLOCK.pack(kind, os.SEEK_SET, start, length, 0))
    kind, _, start, _, _ = _FLOCK.unpack(answer)
    return kind, start
