"""A small wrapper of inotify(7)."""

from __future__ import annotations

import os
import struct
from contextlib import suppress
from typing import NamedTuple

from sideeye.linux import libc
from sideeye.linux.descriptor import Descriptor

MODIFY = 0x2
ATTRIB = 0x4
CLOSE_WRITE = 0x8
MOVED_FROM = 0x40
MOVED_TO = 0x80
CREATE = 0x100
DELETE = 0x200
DELETE_SELF = 0x400
MOVE_SELF = 0x800
OVERFLOW = 0x4000
IGNORED = 0x8000

_HEADER = struct.Struct("iIII")


class Event(NamedTuple):
    watch: int
    mask: int
    name: bytes
    """Empty when the event concerns the watched inode itself."""


class Inotify:
    def __init__(self) -> None:
        self._descriptor = Descriptor(libc.call("inotify_init1", os.O_NONBLOCK | os.O_CLOEXEC))

    def add(self, path: str | bytes, mask: int) -> int:
        """An inode that is watched already keeps its number."""
        return libc.call("inotify_add_watch", self._descriptor.fd, os.fsencode(path), mask)

    def remove(self, watch: int) -> None:
        # The kernel has dropped the watch itself if the inode is gone.
        with suppress(OSError):
            libc.call("inotify_rm_watch", self._descriptor.fd, watch)

    def drain(self) -> list[Event]:
        events: list[Event] = []
        while True:
            try:
                data = os.read(self._descriptor.fd, 1 << 16)
            except BlockingIOError:
                return events
            position = 0
            while position < len(data):
                watch, mask, _, length = _HEADER.unpack_from(data, position)
                position += _HEADER.size + length
                events.append(Event(watch, mask, data[position - length : position].rstrip(b"\0")))

    def close(self) -> None:
        self._descriptor.close()
