"""A lock on a state that is seen through every mount of it, and from every container.

Two such runs share no path, and perhaps no directory above the state. So a state is named by its
filesystem and its path from that filesystem's own root, which outlasts a command that removes and
remakes the directory. The name is published as the range of a lock on a memory file: /proc/locks
lists the open-file-description locks of the whole machine, in every namespace.
"""

from __future__ import annotations

import fcntl
import os
import struct
from collections.abc import Iterator
from contextlib import suppress
from hashlib import sha256

from sideeye.linux import libc, mountinfo
from sideeye.linux.descriptor import Descriptor
from sideeye.model.text import counted, shown
from sideeye.state.custody.guards import is_inside
from sideeye.state.custody.homes import nearest_existing
from sideeye.state.custody.lock import Holder, await_orphans, in_use
from sideeye.state.custody.records import described
from sideeye.state.handles import HANDLE

PID_COUNT = 1 << 22
_FLOCK = struct.Struct("hhqqi4x")
_CLOSE_ON_EXEC = 1
_IS_STATE, _IS_ABOVE = b"state", b"above"


class MachineLock:
    def __init__(self, state: str) -> None:
        self._state = state
        self._taker_pid = os.getpid()
        self._marks: list[Descriptor] = []

    def take(self) -> None:
        """Marking comes before looking, so of two runs that race at most one goes on."""
        if self._marks:
            return
        # Where /proc tells too little, the locks on the directories above the state must do.
        with suppress(OSError):
            rivals: dict[int, str] = {}
            for level, name in enumerate(_names_upwards(self._state)):
                self._mark(_offset(_IS_ABOVE if level else _IS_STATE, name))
                rivals[_offset(_IS_STATE, name)] = _described(self._state, level)
                if not level:
                    inside = f"a directory inside {described(self._state, self._state)}"
                    rivals[_offset(_IS_ABOVE, name)] = inside
            if holder := await_orphans(lambda: self._holder(rivals)):
                raise in_use(holder.state, holder, "use another state")

    def release(self) -> None:
        while self._marks:
            unlock_all(self._marks.pop(), self._taker_pid)

    def _mark(self, offset: int) -> None:
        """A file for each, since ranges on one file would merge. The length names the holder."""
        self._marks.append(Descriptor(libc.call("memfd_create", b"sideeye-lock", _CLOSE_ON_EXEC)))
        length = _pid_namespace() * PID_COUNT + self._taker_pid
        lock_range(self._marks[-1].fd, fcntl.F_OFD_SETLK, fcntl.F_RDLCK, offset, length)

    def _holder(self, rivals: dict[int, str]) -> Holder | None:
        own = {os.fstat(mark.fd).st_ino for mark in self._marks}
        for inode, start, length in _machine_locks():
            if start in rivals and inode not in own:
                namespace, pid = divmod(length, PID_COUNT)
                if namespace != _pid_namespace():
                    return Holder(pid, rivals[start], "", is_foreign=True)
                return Holder.of(pid, rivals[start])
        return None


def lock_range(fd: int, command: int, kind: int, start: int, length: int) -> tuple[int, int]:
    answer = fcntl.fcntl(fd, command, _FLOCK.pack(kind, os.SEEK_SET, start, length, 0))
    kind, _, start, _, _ = _FLOCK.unpack(answer)
    return kind, start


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


def _offset(role: bytes, name: bytes) -> int:
    return int.from_bytes(sha256(role + name).digest()[:8], "big") >> 2


def _pid_namespace() -> int:
    return os.stat("/proc/self/ns/pid").st_ino


def _machine_locks() -> Iterator[tuple[int, int, int]]:
    """Inode, start and length. The list comes a page at a time, and a lock that ends between two
    pages hides another, so it is read twice.
    """
    for _ in range(2):
        with open("/proc/locks") as lines:
            for fields in map(str.split, lines):
                if fields[1] == "OFDLCK" and fields[-1] != "EOF":
                    file, start, end = fields[-3:]
                    yield int(file.rpartition(":")[2]), int(start), int(end) - int(start) + 1
