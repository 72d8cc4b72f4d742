"""Find out, by reading, how a real directory departs from a tree. Nothing is stored."""

from __future__ import annotations

import os
import stat
from collections.abc import Iterable
from contextlib import suppress
from itertools import islice

from sideeye.linux.descriptor import Descriptor
from sideeye.model.content import Block, Content, block_digest
from sideeye.model.tree import ROOT, Inode, InodeId, Kind, Tree, join
from sideeye.state.failures import unreadable
from sideeye.state.handles import Cursor, OtherDevice, loosened, reopen
from sideeye.state.reading import (
    KINDS,
    PAGE_SIZE,
    SEARCH_BITS,
    data_blocks,
    is_one_page,
    listing,
    open_entry,
    read_xattrs,
    walk,
)

# A command may have made more than there is memory or descriptors to list.
LISTED_MAX = 100_000
LISTED_DEPTH_MAX = 256


class Drift:
    """How a directory departs from the tree that it is known by."""

    __slots__ = ("differing", "strays", "suspects")

    def __init__(self) -> None:
        self.strays: set[tuple[InodeId, bytes]] = set()
        """(directory, name) where whatever is there, if anything, is not the tree's inode."""
        self.suspects: dict[InodeId, set[int]] = {}
        """Inodes whose size or attributes may be off, each with the blocks that are."""
        self.differing: set[InodeId] = set()
        """The suspects that are off in more than their times, holes or link count."""

    def without_strays(self, tree: Tree) -> Tree:
        for directory, name in self.strays:
            tree = tree.unlink(directory, name)
        return tree


class Comparison:
    def __init__(
        self, root: str, root_fd: int, tree: Tree, *, since_ns: int, atimes: bool = False
    ) -> None:
        """Holes are compared only in files changed since `since_ns`.

        Preallocated space counts as a hole until it is read, so an untouched file's holes vary.
        """
        self.drift = Drift()
        self._root, self._root_fd, self._tree = root, root_fd, tree
        self._since_ns, self._atimes = since_ns, atimes
        self._device = os.fstat(root_fd).st_dev
        self._real_of: dict[InodeId, tuple[int, int]] = {}
        self._id_of: dict[tuple[int, int], InodeId] = {}
        self._path = b""

    def everything(self) -> Drift:
        try:
            self._inspect(self._root_fd, os.fstat(self._root_fd), ROOT, self._tree[ROOT])
            self._directory(self._root_fd, ROOT, b"")
        except OSError as error:
            raise unreadable(self._root, self._path, error) from error
        return self.drift

    def only(self, strays: set[tuple[InodeId, bytes]], inodes: Iterable[InodeId]) -> Drift:
        """Given that all other names and inodes are as the tree has them."""
        self.drift.strays = strays
        remaining = self.drift.without_strays(self._tree)
        try:
            with Cursor(self._root_fd) as cursor:
                for inode in inodes:
                    for self._path in remaining.paths(inode)[:1]:
                        self._inspect_at(cursor, inode, self._tree[inode])
        except OSError as error:
            raise unreadable(self._root, self._path, error) from error
        return self.drift

    def entry_matches(self, name: bytes) -> bool:
        """Compare one entry of the top directory, and all below it."""
        self._path = name
        is_file = stat.S_ISREG(os.lstat(name, dir_fd=self._root_fd).st_mode)
        serves = self._entry(self._root_fd, name, is_file, self._tree[ROOT].entries[name])
        return serves and not (self.drift.strays or self.drift.differing)

    def differing_paths(self) -> list[bytes]:
        """On either side, all that differs and what lies below a stray, within bounds."""
        paths = {path for inode in self.drift.differing for path in self._tree.paths(inode)}
        tops = (join(self._tree.paths(parent)[0], name) for parent, name in self.drift.strays)
        try:
            with Cursor(self._root_fd) as cursor:
                for self._path in sorted(tops):
                    paths.add(self._path)
                    paths.update(path for path, _, _ in self._tree.walk(self._path))
                    paths.update(self._really_below(cursor))
        except OSError as error:
            raise unreadable(self._root, self._path, error) from error
        return sorted(paths)

    def _really_below(self, cursor: Cursor) -> list[bytes]:
        with suppress(FileNotFoundError), cursor.handle(self._path) as fd:
            status = os.fstat(fd)
            if stat.S_ISDIR(status.st_mode):
                self._require_same_device(status)
                below = walk(fd, self._path, depth=LISTED_DEPTH_MAX)
                return [path for path, _ in islice(below, LISTED_MAX)]
        return []

    def _inspect_at(self, cursor: Cursor, inode: InodeId, node: Inode) -> None:
        with cursor.handle(self._path) as handle:
            if node.kind is Kind.FILE:
                with Descriptor(reopen(handle, os.O_RDONLY | os.O_NONBLOCK)) as fd:
                    self._inspect(fd, os.fstat(fd), inode, node)
            else:
                self._inspect(handle, os.fstat(handle), inode, node)

    def _directory(self, fd: int, inode: InodeId, path: bytes) -> None:
        expected, strays = self._tree[inode].entries, self.drift.strays
        with loosened(fd, SEARCH_BITS):
            names = listing(fd)
            strays.update((inode, name) for name in expected if name not in names)
            # Files made in name order have their inodes in that order on disk.
            for name in sorted(names):
                child = expected.get(name)
                self._path = join(path, name)
                if child is None or not self._entry(fd, name, names[name], child):
                    strays.add((inode, name))

    def _entry(self, directory_fd: int, name: bytes, is_file: bool, inode: InodeId) -> bool:
        """Whether what has this name can serve as that inode."""
        node = self._tree[inode]
        if is_file != (node.kind is Kind.FILE):
            return False
        try:
            fd = open_entry(directory_fd, name, is_file)
        except (FileNotFoundError, PermissionError):
            return False
        try:
            status = os.fstat(fd)
            if KINDS[stat.S_IFMT(status.st_mode)] is not node.kind:
                return False
            if node.kind is Kind.DIRECTORY:
                self._require_same_device(status)
                self._inspect(fd, status, inode, node)
                self._directory(fd, inode, self._path)
                return True
            if not is_file and not _same_special(fd, status, node):
                return False
            if status.st_nlink > 1 or len(node.links) > 1:
                real = (status.st_dev, status.st_ino)
                if inode in self._real_of or real in self._id_of:
                    return self._real_of.get(inode) == real
                self._real_of[inode], self._id_of[real] = real, inode
            self._inspect(fd, status, inode, node)
            return True
        finally:
            os.close(fd)

    def _require_same_device(self, status: os.stat_result) -> None:
        if status.st_dev != self._device:
            raise OtherDevice(self._path)

    def _inspect(self, fd: int, status: os.stat_result, inode: InodeId, node: Inode) -> None:
        is_file = node.kind is Kind.FILE
        blocks: set[int] = set()
        same_bytes = not is_file or self._compare_blocks(fd, status, node.content, blocks)
        if not (
            same_bytes
            and (stat.S_IMODE(status.st_mode) == node.mode or node.kind is Kind.SYMLINK)
            and status.st_uid == node.uid
            and status.st_gid == node.gid
            and read_xattrs(fd, is_handle=not is_file) == node.xattrs
        ):
            self.drift.differing.add(inode)
        elif not (
            blocks
            or status.st_mtime_ns != node.mtime_ns
            or (status.st_nlink > 1 and self._has_other_names(status, inode, node))
            # Reading a symlink, as was just done, may have moved its atime.
            or (self._atimes and (status.st_atime_ns != node.atime_ns or node.kind is Kind.SYMLINK))
        ):
            return
        self.drift.suspects[inode] = blocks

    def _has_other_names(self, status: os.stat_result, inode: InodeId, node: Inode) -> bool:
        return node.kind is not Kind.DIRECTORY and status.st_nlink != len(self._tree.paths(inode))

    def _compare_blocks(
        self, fd: int, status: os.stat_result, content: Content, off: set[int]
    ) -> bool:
        """Add to `off` the blocks that differ in bytes or holes. True if all bytes are right."""
        same = status.st_size == content.size
        if same and is_one_page(status) and (first := content.block(0)) is not None:
            if block_digest(os.read(fd, content.size)) == first.digest:
                return True
            off.add(0)
            return False
        holes_count = status.st_ctime_ns >= self._since_ns
        expected = dict(content.blocks())
        for index, data, runs in data_blocks(fd, min(status.st_size, content.size)):
            block = expected.pop(index, _HOLE)
            if block_digest(data) != block.digest:
                same = False
                off.add(index)
            elif holes_count and _pages(runs) != _pages(extent[:2] for extent in block.extents):
                off.add(index)
        for index, block in expected.items():
            same = same and block.digest == _HOLE.digest
            if holes_count or block.digest != _HOLE.digest:
                off.add(index)
        return same


_HOLE = Block(())


def _pages(runs: Iterable[tuple[int, int]]) -> int:
    """A bit for each page that holds data."""
    bits = 0
    for start, end in runs:
        bits |= (1 << -(-end // PAGE_SIZE)) - (1 << start // PAGE_SIZE)
    return bits


def _same_special(fd: int, status: os.stat_result, node: Inode) -> bool:
    if node.kind is Kind.SYMLINK:
        return os.readlink(b"", dir_fd=fd) == node.content.read()
    return status.st_rdev == node.device
