"""A lock on a state that is seen through every mount of it, and from every container.

Two such runs share no path, and perhaps no directory above the state. So a state is named by its
filesystem and its path from that filesystem's own root, which outlasts a command that removes and
remakes the directory. The name is published as the range of a read lock on an eventfd: all eventfds
of a kernel share one inode, and so one set of locks, in every namespace.
"""

from __future__ import annotations

import fcntl
import os
import struct
from contextlib import suppress
from functools import partial
from hashlib import sha256

from sideeye.linux import mountinfo
from sideeye.linux.descriptor import Descriptor
from sideeye.model.text import counted, shown
from sideeye.state.custody.guards import is_inside
from sideeye.state.custody.homes import nearest_existing
from sideeye.state.custody.lock import Holder, await_orphans, in_use
from sideeye.state.custody.records import described
from sideeye.state.handles import HANDLE

PID_COUNT = 1 << 22
_FLOCK = struct.Struct("hhqqi4x")
_IS_STATE, _IS_ABOVE = b"state", b"above"


class MachineLock:
    """Each name has a slot. In it a lock's start tells the pid, and its length the namespace."""

    def __init__(self, state: str) -> None:
        self._state = state
        self._taker_pid = os.getpid()
        self._file: Descriptor | None = None

    def take(self) -> None:
        """Marking comes before looking, so of two runs that race at most one goes on."""
        if self._file is not None:
            return
        # Where /proc tells too little, the locks on the directories above the state must do.
        with suppress(OSError):
            self._file = Descriptor(os.eventfd(0))
            fd, rivals = self._file.fd, dict[int, str]()
            for level, name in enumerate(_names_upwards(self._state)):
                start = _slot(_IS_ABOVE if level else _IS_STATE, name) + self._taker_pid
                lock_range(fd, fcntl.F_OFD_SETLK, fcntl.F_RDLCK, start, _namespace_tag())
                rivals[_slot(_IS_STATE, name)] = _described(self._state, level)
                if not level:
                    inside = f"a directory inside {described(self._state, self._state)}"
                    rivals[_slot(_IS_ABOVE, name)] = inside
            for slot, what in rivals.items():
                if holder := await_orphans(partial(_holder, fd, slot)):
                    raise in_use(what, holder, "use another state")

    def release(self) -> None:
        file, self._file = self._file, None
        if file is not None:
            unlock_all(file, self._taker_pid)


def lock_range(fd: int, command: int, kind: int, start: int, length: int) -> tuple[int, int, int]:
    answer = fcntl.fcntl(fd, command, _FLOCK.pack(kind, os.SEEK_SET, start, length, 0))
    kind, _, start, length, _ = _FLOCK.unpack(answer)
    return kind, start, length


def lock_in_slot(fd: int, slot: int) -> tuple[int, int] | None:
    """The pid and the length of a lock that another open file holds there."""
    kind, start, length = lock_range(fd, fcntl.F_OFD_GETLK, fcntl.F_WRLCK, slot, PID_COUNT)
    # A lock that begins further down is some other program's.
    return None if kind == fcntl.F_UNLCK or start < slot else (start - slot, length)


def unlock_all(file: Descriptor, taker_pid: int) -> None:
    """Closing alone would leave its locks to any forked child that is still about."""
    with file as fd, suppress(OSError):
        if taker_pid == os.getpid():
            lock_range(fd, fcntl.F_OFD_SETLK, fcntl.F_UNLCK, 0, 0)


def _names_upwards(state: str) -> list[bytes]:
    """Of the state, then of each directory above it on its filesystem."""
    existing = nearest_existing(state)
    with Descriptor(os.open(existing, HANDLE)) as fd:
        mount = mountinfo.mount_of(fd)
    # In a chroot the table lacks the mount that holds the root.
    if mount is None:
        return []
    parts = [*mount.root.split(b"/"), *os.fsencode(state)[len(mount.point) :].split(b"/")]
    parts = [mount.device, *filter(None, parts)]
    names = [b"/".join(parts[:count]) for count in range(len(parts), 0, -1)]
    # A run that is itself a command of sideeye's works within that run's lock.
    outer = os.environ.get("SIDEEYE_STATE_DIR")
    return names[: state[len(outer) :].count("/")] if outer and is_inside(state, outer) else names


def _described(state: str, levels_up: int) -> str:
    """The other run may reach that directory by a path that does not exist here."""
    if not levels_up:
        return described(state, state)
    return f"the directory {counted(levels_up, 'level')} up, which holds the state {shown(state)},"


def _slot(role: bytes, name: bytes) -> int:
    return int.from_bytes(sha256(role + name).digest()[:5], "big") * 2 * PID_COUNT


def _namespace_tag() -> int:
    """Never 0. The kernel numbers namespaces densely, so the low bits tell them apart."""
    return os.stat("/proc/self/ns/pid").st_ino % PID_COUNT + 1


def _holder(fd: int, slot: int) -> Holder | None:
    if (found := lock_in_slot(fd, slot)) is None:
        return None
    pid, tag = found
    return Holder.of(pid) if tag == _namespace_tag() else Holder(pid, "", "", is_foreign=True)
