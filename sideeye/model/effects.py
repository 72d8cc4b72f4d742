"""What a call did to the tree, in terms of inodes. One call may have several effects, or none."""

from __future__ import annotations

from enum import Enum

from msgspec import Struct

from sideeye.model.content import Source
from sideeye.model.tree import Inode, InodeId, Tree, Xattrs


class _Effect(Struct, frozen=True, gc=False):
    def apply(self, tree: Tree, time_ns: int) -> Tree:
        return tree


class Create(_Effect, frozen=True, gc=False):
    """A new inode with no name and no entries yet. One that arrived from outside has content."""

    inode: InodeId
    node: Inode

    def apply(self, tree: Tree, time_ns: int) -> Tree:
        return tree.with_inode(self.inode, self.node)


class Link(_Effect, frozen=True, gc=False):
    """Takes the place of whatever had the name, as a file moved in from outside does."""

    parent: InodeId
    name: bytes
    inode: InodeId

    def apply(self, tree: Tree, time_ns: int) -> Tree:
        return _stamp(tree.link(self.parent, self.name, self.inode), self.parent, time_ns)


class Unlink(_Effect, frozen=True, gc=False):
    parent: InodeId
    name: bytes
    inode: InodeId

    def apply(self, tree: Tree, time_ns: int) -> Tree:
        return _stamp(tree.unlink(self.parent, self.name), self.parent, time_ns)


class Rename(_Effect, frozen=True, gc=False):
    parent: InodeId
    name: bytes
    new_parent: InodeId
    new_name: bytes
    inode: InodeId
    replaced: InodeId | None = None

    def apply(self, tree: Tree, time_ns: int) -> Tree:
        tree = tree.unlink(self.parent, self.name).link(self.new_parent, self.new_name, self.inode)
        return _stamp(_stamp(tree, self.parent, time_ns), self.new_parent, time_ns)


class Exchange(_Effect, frozen=True, gc=False):
    """`inode` had `name` and `other` had `other_name`; they swap."""

    parent: InodeId
    name: bytes
    inode: InodeId
    other_parent: InodeId
    other_name: bytes
    other: InodeId

    def apply(self, tree: Tree, time_ns: int) -> Tree:
        tree = tree.link(self.parent, self.name, self.other)
        tree = tree.link(self.other_parent, self.other_name, self.inode)
        return _stamp(_stamp(tree, self.parent, time_ns), self.other_parent, time_ns)


class Write(_Effect, frozen=True, gc=False):
    inode: InodeId
    offset: int
    length: int
    source: Source
    source_offset: int

    def apply(self, tree: Tree, time_ns: int) -> Tree:
        old = tree[self.inode].content
        content = old.write(self.offset, self.length, self.source, self.source_offset)
        return tree.edit(self.inode, content=content, mtime_ns=time_ns, stamped=True)


class Punch(_Effect, frozen=True, gc=False):
    """A range becomes zeros; the size stays."""

    inode: InodeId
    offset: int
    length: int

    def apply(self, tree: Tree, time_ns: int) -> Tree:
        content = tree[self.inode].content.punch(self.offset, self.length)
        return tree.edit(self.inode, content=content, mtime_ns=time_ns, stamped=True)


class Resize(_Effect, frozen=True, gc=False):
    """An explicit size: O_TRUNC on a file that existed, truncate, or fallocate."""

    inode: InodeId
    size: int

    def apply(self, tree: Tree, time_ns: int) -> Tree:
        content = tree[self.inode].content.resize(self.size)
        return tree.edit(self.inode, content=content, mtime_ns=time_ns, stamped=True)


class Reserve(_Effect, frozen=True, gc=False):
    """fallocate set space aside for a range, until a hole or a truncation gives it back."""

    inode: InodeId
    offset: int
    length: int


class Atomic(_Effect, frozen=True, gc=False):
    """The op's writes to this inode reach the disk all or none: RWF_ATOMIC."""

    inode: InodeId


class SetAttributes(_Effect, frozen=True, gc=False):
    """The values after the call; None leaves one as it was."""

    inode: InodeId
    mode: int | None = None
    uid: int | None = None
    gid: int | None = None
    xattrs: Xattrs | None = None

    def apply(self, tree: Tree, time_ns: int) -> Tree:
        fields = {"mode": self.mode, "uid": self.uid, "gid": self.gid, "xattrs": self.xattrs}
        return tree.edit(self.inode, **{k: v for k, v in fields.items() if v is not None})


class SetTimes(_Effect, frozen=True, gc=False, omit_defaults=True):
    inode: InodeId
    atime_ns: int
    mtime_ns: int
    stamped: bool = False
    """The mtime is a reading of the clock during the run, as `touch` sets."""

    def apply(self, tree: Tree, time_ns: int) -> Tree:
        return tree.edit(
            self.inode, atime_ns=self.atime_ns, mtime_ns=self.mtime_ns, stamped=self.stamped
        )


class SyncScope(str, Enum):
    FULL = "full"
    """fsync; an O_SYNC write."""
    DATA = "data"
    """fdatasync; an O_DSYNC write; msync(MS_SYNC)."""
    EVERYTHING = "everything"
    """sync, syncfs. The inode is ROOT."""


class Sync(_Effect, frozen=True, gc=False):
    """A promise of durability, limited to bytes `start` to `end` when `end` is given."""

    inode: InodeId
    scope: SyncScope
    start: int = 0
    end: int | None = None


class FailedSync(_Effect, frozen=True, gc=False):
    """A sync of this inode returned an error, so the kernel dropped its unsynced data."""

    inode: InodeId


class Close(_Effect, frozen=True, gc=False):
    """A writable description of the file was closed since the previous op.

    It is no crash point, so it leads the effects of the next op. ext4 starts writeback on it.
    """

    inode: InodeId


Effect = (
    Create
    | Link
    | Unlink
    | Rename
    | Exchange
    | Write
    | Punch
    | Resize
    | Reserve
    | Atomic
    | SetAttributes
    | SetTimes
    | Sync
    | FailedSync
    | Close
)


def _stamp(tree: Tree, directory: InodeId, time_ns: int) -> Tree:
    return tree.edit(directory, mtime_ns=time_ns, stamped=True)
