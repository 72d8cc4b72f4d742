"""Move a real directory from one tree to another, touching only the inodes that differ."""

from __future__ import annotations

import os
from collections.abc import Iterable

from sideeye.linux.descriptor import Descriptor
from sideeye.model.content import BLOCK_SIZE
from sideeye.model.tree import ROOT, Inode, InodeId, Kind, Tree, join
from sideeye.state.failures import unwritable
from sideeye.state.handles import DIRECTORY_HANDLE, Cursor, by_fd, fresh_name, reopen, widen
from sideeye.state.site.drift import Drift
from sideeye.state.site.removal import remove
from sideeye.state.site.writing import create, rewrite, settle

PARKED_PREFIX = ".sideeye-moving-"

_Entry = tuple[bytes, InodeId, bytes, InodeId]
"""Path, directory, name, inode."""


def write_tree(tree: Tree, new_directory: str) -> None:
    """The directory must be absent or empty."""
    new_directory = os.fspath(new_directory)
    try:
        if os.path.islink(new_directory) or not _is_empty_directory(new_directory):
            os.mkdir(new_directory, 0o700)
        root = Descriptor(os.open(new_directory, DIRECTORY_HANDLE))
    except OSError as error:
        raise unwritable(new_directory, b"", error) from error
    drift = Drift()
    drift.strays.update((ROOT, name) for name in tree[ROOT].entries)
    drift.suspects[ROOT] = set()
    with root as fd:
        Move(new_directory, fd, tree, drift, tree, atimes=True).run()


def _is_empty_directory(path: str) -> bool:
    return os.path.isdir(path) and not os.listdir(path)


def _linked_below(tree: Tree, entries: Iterable[tuple[InodeId, bytes]]) -> set[InodeId]:
    tops = (
        join(path, name)
        for directory, name in entries
        if name in tree[directory].entries and tree[tree[directory].entries[name]].entries
        for path in tree.paths(directory)
    )
    return {inode for top in tops for _, inode, node in tree.walk(top) if len(node.links) > 1}


class Move:
    """Names are taken away, then given, and last the surviving inodes are brought up to date.

    An inode that changes its name waits meanwhile in the top directory, so nothing is copied.
    """

    def __init__(
        self, root: str, root_fd: int, old: Tree, drift: Drift, new: Tree, *, atimes: bool = False
    ) -> None:
        """The directory shows `old`, but for `drift`. The two trees must be related."""
        self.created: dict[InodeId, bytes] = {}
        self._root, self._atimes = root, atimes
        self._cursor = Cursor(root_fd)
        self._old, self._drift, self._new = drift.without_strays(old), drift, new
        self._linked_below_strays = _linked_below(old, drift.strays)
        """A directory that was moved out took one of their names along."""
        self._renewed: set[InodeId] = set()
        """Inodes in both trees that have to be made afresh."""
        self._oversized: dict[InodeId, bytes] = {}
        self._detached: set[tuple[InodeId, bytes]] = set()
        self._parked: dict[InodeId, bytes] = {}
        self._moved: dict[InodeId, bytes] = {}
        self._touched: set[InodeId] = set()
        self._path = b""

    def run(self) -> None:
        edited = self._old.edited_inodes(self._new)
        assert edited is not None
        changed = [inode for inode in edited if self._old.get(inode) is not self._new.get(inode)]
        candidates = {*changed, *self._drift.suspects, *self._linked_below_strays}
        try:
            with self._cursor:
                self._remove_strays()
                self._renewed = {inode for inode in candidates if self._must_renew(inode)}
                self._shrink_early()
                for entry in reversed(self._only_in(self._old, self._new, candidates)):
                    self._detach(*entry)
                for entry in self._only_in(self._new, self._old, candidates):
                    if entry[1] not in self.created:
                        self._attach_subtree(entry)
                for parked in self._parked.values():
                    remove(self._cursor.root_fd, parked, parked)
                self._update(candidates.difference(self.created) | self._touched)
        except OSError as error:
            raise unwritable(self._root, self._path, error) from error

    def _remove_strays(self) -> None:
        strays = (
            (join(path, name), directory)
            for directory, name in self._drift.strays
            for path in self._old.paths(directory)
        )
        for self._path, directory in sorted(strays):
            remove(*self._writable_parent(directory), self._path)

    def _must_renew(self, inode: InodeId) -> bool:
        old, new = self._old.get(inode), self._new.get(inode)
        if old is None or new is None:
            return False
        if old.kind is not new.kind or old.device != new.device:
            return True
        if old.kind is Kind.SYMLINK and old.content is not new.content:
            return True
        paths = [] if old.kind is Kind.DIRECTORY else self._old.paths(inode)
        if not paths:
            return False
        self._path = paths[0]
        with self._cursor.handle(self._path) as fd:
            status = os.fstat(fd)
        if status.st_size > new.content.size + BLOCK_SIZE:
            self._oversized[inode] = self._path
        # A change in place would show under a name outside too.
        return status.st_nlink > len(paths) or os.geteuid() not in (0, status.st_uid)

    def _shrink_early(self) -> None:
        """A command may have filled the disk, and what comes next needs the room."""
        for inode in self._oversized.keys() - self._renewed:
            self._path = self._oversized[inode]
            with (
                self._cursor.handle(self._path) as handle,
                Descriptor(reopen(handle, os.O_WRONLY | os.O_NONBLOCK)) as fd,
            ):
                os.ftruncate(fd, self._new[inode].content.size)

    def _only_in(self, tree: Tree, other: Tree, inodes: set[InodeId]) -> list[_Entry]:
        """The reachable entries that `other` lacks, parents first."""
        entries = []
        for inode in inodes:
            node, twin = tree.get(inode), other.get(inode)
            shared = () if twin is None or inode in self._renewed else twin.links
            if node is not None and node.links is not shared:
                for directory, name in set(node.links).difference(shared):
                    for path in tree.paths(directory):
                        entries.append((join(path, name), directory, name, inode))
        return sorted(entries)

    def _detach(self, path: bytes, directory: InodeId, name: bytes, inode: InodeId) -> None:
        self._path = path
        self._detached.add((directory, name))
        directory_fd, _ = self._writable_parent(directory)
        if inode in self._parked or inode in self._renewed or not self._new.paths(inode):
            remove(directory_fd, name, path)
            return
        if self._old[inode].kind is Kind.DIRECTORY:
            # Moving a directory writes its `..` entry.
            with self._cursor.handle(path) as fd:
                widen(fd)
            self._touched.add(inode)
        widen(self._cursor.root_fd)
        self._touched.add(ROOT)
        parked = self._parked[inode] = fresh_name(PARKED_PREFIX).encode()
        os.rename(name, parked, src_dir_fd=directory_fd, dst_dir_fd=self._cursor.root_fd)

    def _attach_subtree(self, top: _Entry) -> None:
        pending = [top]
        while pending:
            path, directory, _, inode = pending.pop()
            self._path = path
            node = self._new[inode]
            if not self._attach_existing(directory, inode):
                create(*self._writable_parent(directory), node)
                self.created[inode] = path
                if node.kind is Kind.DIRECTORY:
                    self._touched.add(inode)
                    children = sorted(node.entries.items(), reverse=True)
                    pending.extend((join(path, name), inode, name, each) for name, each in children)

    def _attach_existing(self, directory: InodeId, inode: InodeId) -> bool:
        source = self._whereabouts(inode)
        if source is None:
            return False
        if self._parked.pop(inode, None):
            directory_fd, name = self._writable_parent(directory)
            os.rename(source, name, src_dir_fd=self._cursor.root_fd, dst_dir_fd=directory_fd)
            self._moved[inode] = self._path
            return True
        with self._cursor.handle(source) as fd:
            directory_fd, name = self._writable_parent(directory)
            os.link(by_fd(fd), name, dst_dir_fd=directory_fd, follow_symlinks=True)
        return True

    def _whereabouts(self, inode: InodeId, passed: tuple[InodeId, ...] = ()) -> bytes | None:
        """A path at which the inode really is just now."""
        if inode == ROOT:
            return b""
        path = self._parked.get(inode) or self._moved.get(inode) or self.created.get(inode)
        node = self._old.get(inode)
        if path is not None or node is None or inode in self._renewed or inode in passed:
            return path
        for directory, name in node.links:
            if (directory, name) not in self._detached and directory not in self.created:
                above = self._whereabouts(directory, (*passed, inode))
                if above is not None:
                    return join(above, name)
        return None

    def _writable_parent(self, directory: InodeId) -> tuple[int, bytes]:
        fd, name = self._cursor.parent(self._path)
        widen(fd)
        self._touched.add(directory)
        return fd, name

    def _update(self, inodes: set[InodeId]) -> None:
        reachable = ((path, inode) for inode in inodes for path in self._new.paths(inode)[:1])
        for self._path, inode in sorted(reachable, reverse=True):
            old = None if inode in self.created else self._old[inode]
            with self._cursor.handle(self._path) as fd:
                self._update_inode(fd, old, self._new[inode], self._drift.suspects.get(inode))

    def _update_inode(
        self, handle: int, old: Inode | None, new: Inode, damaged: set[int] | None
    ) -> None:
        atimes = self._atimes or old is None
        # A write clears capabilities and a chmod alters the ACL, so any xattrs are looked at.
        xattrs = old is None or damaged is not None or bool(old.xattrs or new.xattrs)
        if (
            old is not None
            and new.kind is Kind.FILE
            and (
                damaged
                or old.content is not new.content
                or os.fstat(handle).st_size != new.content.size
            )
        ):
            with Descriptor(reopen(handle, os.O_WRONLY | os.O_NONBLOCK)) as fd:
                rewrite(fd, old.content, new.content, damaged or ())
                settle(fd, new, is_handle=False, atimes=atimes, xattrs=xattrs)
        else:
            settle(handle, new, is_handle=True, atimes=atimes, xattrs=xattrs)
