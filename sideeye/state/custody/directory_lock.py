"""A lock on a state that every run on the machine sees, whoever runs it. Nothing is written.

It is a set of byte-range read locks on the directories above the state. A directory cannot be
opened for writing, so no program's lock conflicts with them; a flock would, as Badger takes one.
A lock's offset tells which entry of that directory is meant, whether it is the state or lies above
it, and the holder's pid. A run that has no such directory in common with this one, because it
reaches the state through another mount, meets the `MachineLock`.
"""

from __future__ import annotations

import fcntl
import os
from contextlib import suppress
from hashlib import sha256

from sideeye.linux.descriptor import Descriptor
from sideeye.state.custody.lock import Holder, await_orphans, in_use
from sideeye.state.custody.machine_lock import (
    PID_COUNT,
    MachineLock,
    lock_in_slot,
    lock_range,
    unlock_all,
)
from sideeye.state.custody.records import described
from sideeye.state.handles import LISTABLE

_IS_STATE, _IS_ABOVE = 0, PID_COUNT


class DirectoryLock:
    def __init__(self, state: str) -> None:
        self._state = state
        self._taker_pid = os.getpid()
        self._directories: dict[str, Descriptor] = {}
        self._machine_lock = MachineLock(state)

    def take(self) -> None:
        """Refuses if a live run has this state or one nested with it. Repeat for new parents."""
        self._machine_lock.take()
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
            unlock_all(self._directories.popitem()[1], self._taker_pid)
        self._machine_lock.release()

    def _mark(self, path: str) -> None:
        """Marking comes before looking, so of two runs that race at most one goes on."""
        parent, name = os.path.split(path)
        if parent not in self._directories:
            self._directories[parent] = Descriptor(os.open(parent, LISTABLE))
        fd = self._directories[parent].fd
        slot = int.from_bytes(sha256(os.fsencode(name)).digest()[:5], "big") * 2 * PID_COUNT
        role = _IS_STATE if path == self._state else _IS_ABOVE
        lock_range(fd, fcntl.F_OFD_SETLK, fcntl.F_RDLCK, slot + role + self._taker_pid, 1)
        if holder := await_orphans(lambda: _holder(fd, slot + _IS_STATE)):
            raise in_use(described(self._state, path), holder, "use another state")
        if role == _IS_STATE and (holder := await_orphans(lambda: _holder(fd, slot + _IS_ABOVE))):
            raise in_use(f"a directory inside {described(path, path)}", holder, "use another state")


def _holder(fd: int, slot: int) -> Holder | None:
    found = lock_in_slot(fd, slot)
    return None if found is None else Holder.of(found[0])
