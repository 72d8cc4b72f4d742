"""Make the order in which a directory lists depend on its names alone.

ext4 lists by a hash of the name, so there is nothing to do. tmpfs, btrfs and xfs list by when or
where an entry was added, so there the entries are taken out and put back in name order.
"""

from __future__ import annotations

import os
from contextlib import ExitStack
from enum import Enum, auto
from itertools import count

from sideeye.linux.descriptor import Descriptor
from sideeye.model.tree import ROOT, Inode, Kind, Tree
from sideeye.state.failures import unwritable
from sideeye.state.handles import DIRECTORY_HANDLE, Cursor, fresh_name, loosened, open_child, widen
from sideeye.state.reading import listing
from sideeye.state.site.rebuild import PARKED_PREFIX
from sideeye.state.site.removal import remove
from sideeye.state.site.writing import settle

_PROBE_NAMES = [b"a", b"b", b"c"]


class _Habit(Enum):
    BY_NAME = auto()
    OLDEST_FIRST = auto()
    NEWEST_FIRST = auto()


class ListingOrder:
    """For one directory; it remembers how the filesystem lists."""

    def __init__(self, root: str) -> None:
        self._root = root
        self._habit: _Habit | None = None

    def stabilise(self, root_fd: int, tree: Tree) -> None:
        if self._habit is _Habit.BY_NAME:
            return
        path = b""
        try:
            with Cursor(root_fd) as cursor:
                for path, _, node in tree.walk():
                    if len(node.entries) > 1:
                        self._habit = self._habit or _probe(root_fd, tree[ROOT])
                        if self._habit is _Habit.BY_NAME:
                            return
                        with cursor.handle(path) as fd:
                            self._sort(fd, node, tree)
        except OSError as error:
            raise unwritable(self._root, path, error) from error

    def _sort(self, fd: int, node: Inode, tree: Tree) -> None:
        names = sorted(node.entries)
        if list(listing(fd)) == (names[::-1] if self._habit is _Habit.NEWEST_FIRST else names):
            return
        widen(fd)
        parking = fresh_name(PARKED_PREFIX).encode().ljust(200, b"-")
        os.mkdir(parking, 0o700, dir_fd=fd)
        with Descriptor(open_child(fd, parking, DIRECTORY_HANDLE)) as parking_fd:
            for name in names:
                _move(fd, parking_fd, name, tree[node.entries[name]])
            # xfs puts an entry in the first gap that fits, so this one's place has to repeat.
            # A long name rarely gets the first place, and a short one now does.
            short = next(free for n in count() if (free := b".%d" % n) not in node.entries)
            os.rename(parking, short, src_dir_fd=fd, dst_dir_fd=fd)
            for name in names:
                _move(parking_fd, fd, name, tree[node.entries[name]])
        os.rmdir(short, dir_fd=fd)
        settle(fd, node, is_handle=True, atimes=False, xattrs=False)


def _move(source_fd: int, destination_fd: int, name: bytes, node: Inode) -> None:
    with ExitStack() as held:
        if node.kind is Kind.DIRECTORY:
            held.enter_context(
                loosened(held.enter_context(Descriptor(open_child(source_fd, name))))
            )
        os.rename(name, name, src_dir_fd=source_fd, dst_dir_fd=destination_fd)


def _probe(root_fd: int, root: Inode) -> _Habit:
    """Ask the filesystem itself: overlays hide its type, and tmpfs has changed its habit."""
    widen(root_fd)
    name = fresh_name(PARKED_PREFIX).encode()
    os.mkdir(name, 0o700, dir_fd=root_fd)
    try:
        with Descriptor(open_child(root_fd, name, DIRECTORY_HANDLE)) as fd:
            forwards, backwards = _listed(fd, _PROBE_NAMES), _listed(fd, _PROBE_NAMES[::-1])
    finally:
        remove(root_fd, name, name)
    settle(root_fd, root, is_handle=True, atimes=False, xattrs=False)
    if forwards == backwards:
        return _Habit.BY_NAME
    return _Habit.NEWEST_FIRST if forwards == _PROBE_NAMES[::-1] else _Habit.OLDEST_FIRST


def _listed(fd: int, names: list[bytes]) -> list[bytes]:
    for name in names:
        os.close(os.open(name, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600, dir_fd=fd))
    order = list(listing(fd))
    for name in names:
        os.unlink(name, dir_fd=fd)
    return order
