"""Units: the parts of a call that reach the disk whole or not at all, numbered in log order."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Iterator
from typing import NamedTuple

from msgspec import Struct

from sideeye.model.content import BLOCK_SIZE, Content, Extent, Source
from sideeye.model.tree import Inode, InodeId, Xattrs

NEVER = 1 << 62
"""The point at which a unit that no sync covers is forced."""

Entry = tuple[InodeId, bytes]
"""A directory and a name in it."""


class Unit(Struct, kw_only=True, gc=False):
    point: int = 0
    """The number of the op that it is part of."""
    needs: tuple[int, ...] = ()
    follows: tuple[int, ...] = ()
    """Needs that are waived once this unit is forced or logged."""
    follows_own: tuple[int, ...] = ()
    """The earlier NAMEs of its inode. Only forcing waives these."""
    follows_elsewhere: tuple[int, ...] = ()
    """Like `follows`, but waived too once its directory is logged."""
    logged_at: int = NEVER
    """The sync that may have taken it along, without promising to."""
    directory_logged_at: int = NEVER
    forced_at: int = NEVER
    """The sync after whose return it cannot be lost."""

    def edges(self) -> Iterator[tuple[int, int]]:
        """What it cannot survive without, unless it is forced, and up to which crash point."""
        yield from ((need, NEVER) for need in self.needs + self.follows_own)
        yield from ((need, self.logged_at) for need in self.follows)
        until = min(self.logged_at, self.directory_logged_at)
        yield from ((need, until) for need in self.follows_elsewhere)


class Barrier(Unit, kw_only=True, gc=False):
    """No change at all: it stands for what it needs, so that "all earlier" is one edge."""


class Name(Unit, kw_only=True, gc=False):
    changes: tuple[tuple[Entry, InodeId | None], ...]
    subjects: tuple[InodeId, ...]
    """The inodes that the call names, unnames or moves."""
    part: str = ""
    """`replaced`, `new`, `old` or `displaced`, where a call is more than one NAME."""
    just_synced: bool = False
    """It names a file that was synced and not written since."""


class InodeUnit(Unit, kw_only=True, gc=False):
    inode: InodeId


class Trunc(InodeUnit, kw_only=True, gc=False):
    size: int
    cuts_from: int
    """Where the bytes that it frees begin. Zeroing the rest of the last block may be DATA."""


class Grow(InodeUnit, kw_only=True, gc=False):
    size: int


class Attr(InodeUnit, kw_only=True, gc=False):
    """All the values after the call."""

    mode: int
    uid: int
    gid: int
    xattrs: Xattrs
    atime_ns: int
    mtime_ns: int | None
    """None unless this call set the times."""


class Data(InodeUnit, kw_only=True, gc=False):
    block: int
    start: int
    end: int
    """`start` and `end` count from the start of the block."""
    source: Source | None
    """None for a punched hole."""
    source_offset: int
    previous: int | None
    """The block's DATA before this one."""
    inherited: int
    """How many bytes of the block's previous version no truncation has cut off."""
    allocated_by: int | None
    """The DATA that gave the block its place on disk; None if it had one from the start."""
    whole_with: int | None = None
    """In an atomic write, its first DATA. When that survives, the bytes of all are there."""


class Stay(NamedTuple):
    """The NAMEs with which a file came to an entry and left it."""

    arrival: int
    departure: int | None
    """None if the next file replaced it."""


class History:
    """The units that touch one inode. Every list is in log order."""

    __slots__ = ("atomic", "attrs", "base", "blocks", "cuts", "names", "sizes", "stamps")

    def __init__(self, base: Inode) -> None:
        self.base = base
        self.blocks: dict[int, list[int]] = {}
        self.atomic: dict[int, set[int]] = {}
        """The blocks of atomic writes, by the first block of each."""
        self.sizes: list[int] = []
        self.cuts: list[int] = []
        """The TRUNCs that made the file shorter."""
        self.attrs: list[int] = []
        self.names: list[int] = []
        """The NAMEs that give it a name or take one away."""
        self.stamps: list[int] = []
        """Whatever sets the mtime. For a directory that includes the NAMEs in it."""


class UnitLog(Struct, kw_only=True):
    units: list[Unit] = []
    starts: list[int] = []
    """By point, from 0 to one past the end: the number of the op's first unit."""
    syncs: list[int] = []
    """The points of the ops that sync, or fail to."""
    histories: dict[InodeId, History] = {}
    entries: dict[Entry, list[int]] = {}
    passed_over: dict[tuple[int, Entry], list[Stay]] = {}
    """NAMEs that can take an entry without these stays at it having reached the disk."""
    in_commit_order: list[int] = []
    """NAMEs that every real filesystem keeps behind all earlier ones, until they are logged."""
    sent_by_range_sync: dict[int, int] = {}
    """DATA and GROW that the sync of another range takes along in practice, with its point."""
    sent_by_rename: set[int] = set()
    """DATA and GROW that a replacing rename started to write, without waiting."""
    sending_renames: set[int] = set()
    """The points of those renames."""
    writeback_at: dict[int, int] = {}
    """DATA that auto_da_alloc started to write, and the first point at which it had."""
    lesser_grows: set[int] = set()
    """GROWs made by the sync of a range. Any other is larger than all since the last TRUNC."""
    early_grows: list[int] = []
    """GROWs that an older write carries to disk. Each comes after the one it doubles."""
    carried_grows: dict[int, int] = {}
    """GROWs that an overwrite carries to disk, each with the one it doubles."""
    bare_sizes: dict[int, int] = {}
    """GROWs that make a file shorter, each with the TRUNC whose survival makes it void."""
    zeroed_tails: list[int] = []
    """DATA that is part of a truncation. Each comes before its TRUNC."""
    dropped: set[int] = set()
    """DATA that a failed sync dropped and whose block was not written again."""

    def of_call(self, point: int) -> list[int]:
        numbers = range(self.starts[point], self.starts[point + 1])
        return [number for number in numbers if not isinstance(self.units[number], Barrier)]

    def issued(self, point: int) -> int:
        """How many units may be on disk at a point. A synchronous write is under way at its own."""
        index = bisect_left(self.syncs, point)
        return self.starts[point + (self.syncs[index : index + 1] == [point])]

    def data(self, number: int) -> Data:
        unit = self.units[number]
        assert isinstance(unit, Data)
        return unit

    def cuts_from(self, number: int) -> int:
        unit = self.units[number]
        assert isinstance(unit, Trunc)
        return unit.cuts_from

    def size(self, number: int) -> int:
        unit = self.units[number]
        assert isinstance(unit, Trunc | Grow)
        return unit.size


def extents_within(content: Content, start: int, end: int) -> Iterator[Extent]:
    """The data in a range that crosses no bound of the content's own blocks, at file offsets."""
    index = start // BLOCK_SIZE
    block, base = content.block(index), index * BLOCK_SIZE
    for low, high, source, source_offset in block.extents if block else ():
        first, last = max(base + low, start), min(base + high, end)
        if first < last:
            yield Extent(first, last, source, source_offset + first - base - low)
