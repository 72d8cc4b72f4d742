"""When each file and name of one recording changed, arranged for look-up by crash point."""

from __future__ import annotations

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Generic, TypeVar

from sideeye.model.effects import (
    Create,
    Effect,
    Exchange,
    Link,
    Punch,
    Rename,
    Resize,
    Sync,
    SyncScope,
    Unlink,
    Write,
)
from sideeye.model.op import Op
from sideeye.model.recording import Recording
from sideeye.model.tree import InodeId, lineage

T = TypeVar("T")


def last_before(points: Sequence[int], point: int) -> int | None:
    index = bisect_left(points, point)
    return points[index - 1] if index else None


def first_from(points: Sequence[int], point: int) -> int | None:
    index = bisect_left(points, point)
    return points[index] if index < len(points) else None


class Spans(Generic[T]):
    """Values that each hold from after one op until another has run."""

    def __init__(self, spans: Iterable[tuple[int, int, T]]) -> None:
        ordered = sorted(spans, key=lambda span: span[0])
        self._starts = [start for start, _, _ in ordered]
        self._longest: list[tuple[int, int, T]] = []
        for span in ordered:
            outlasts = not self._longest or span[1] > self._longest[-1][1]
            self._longest.append(span if outlasts else self._longest[-1])

    def at(self, point: int) -> T | None:
        """Of those that hold at a crash point, the one that lasts longest."""
        index = bisect_left(self._starts, point)
        if index and self._longest[index - 1][1] >= point:
            return self._longest[index - 1][2]
        return None


class FileLog:
    """The ops that touched one inode. Each list holds their points in order."""

    __slots__ = ("changes", "cuts", "namings", "old_size", "overwrites", "size", "syncs", "writes")

    def __init__(self, size: int = 0) -> None:
        self.size = size
        self.old_size = size
        """How many of the bytes that it began with have not been cut off."""
        self.changes: list[int] = []
        self.writes: list[int] = []
        self.cuts: list[int] = []
        """Changes that made it shorter."""
        self.overwrites: list[int] = []
        """Writes over bytes that it began with."""
        self.namings: list[int] = []
        self.syncs: list[int] = []


class OpIndex:
    def __init__(self, recording: Recording) -> None:
        self.recording = recording
        self.files: dict[InodeId, FileLog] = {}
        self.removals: dict[bytes, list[int]] = defaultdict(list)
        """By path: unlinked or renamed away."""
        self.arrivals: dict[bytes, list[int]] = defaultdict(list)
        """By path: created, linked or renamed to."""
        self.injected: list[int] = []
        self._global_syncs: list[int] = []
        for point, op in enumerate(recording.ops, 1):
            if op.injected:
                self.injected.append(point)
            for effect in op.effects:
                self._note_data(point, effect)
                self._note_names(point, op, effect)

    def op(self, point: int) -> Op:
        return self.recording.ops[point - 1]

    def log(self, inode: InodeId) -> FileLog:
        if inode not in self.files:
            node = self.recording.initial.get(inode)
            self.files[inode] = FileLog(node.content.size if node else 0)
        return self.files[inode]

    def synced_between(self, inode: InodeId, first: int, last: int) -> bool:
        """From op `first`, which an O_SYNC write is for itself, to just before op `last`."""
        syncs = (
            first_from(points, first) for points in (self.log(inode).syncs, self._global_syncs)
        )
        return any(point is not None and point < last for point in syncs)

    def empties(self, inode: InodeId, point: int) -> bool:
        return Resize(inode, 0) in self.op(point).effects

    def last_removal(self, path: bytes, point: int) -> int | None:
        """The op that last took away `path`, or a directory above it."""
        found = (last_before(self.removals.get(name, ()), point) for name in lineage(path))
        return max(filter(None, found), default=None)

    def name_changes(self, path: bytes) -> list[int]:
        """The first and last op of each kind that gave or took `path`, or a directory above it."""
        lists = (log.get(name) for log in (self.removals, self.arrivals) for name in lineage(path))
        return [point for points in lists if points for point in (points[0], points[-1])]

    def _note_data(self, point: int, effect: Effect) -> None:
        if isinstance(effect, Write | Punch):
            log = self.log(effect.inode)
            log.changes.append(point)
            log.writes.append(point)
            if effect.offset < log.old_size:
                log.overwrites.append(point)
            if isinstance(effect, Write):
                log.size = max(log.size, effect.offset + effect.length)
        elif isinstance(effect, Resize) and effect.size != (log := self.log(effect.inode)).size:
            log.changes.append(point)
            if effect.size < log.size:
                log.cuts.append(point)
            log.size, log.old_size = effect.size, min(log.old_size, effect.size)
        elif isinstance(effect, Create):
            self.files[effect.inode] = FileLog(effect.node.content.size)
        elif isinstance(effect, Sync):
            everything = effect.scope is SyncScope.EVERYTHING
            (self._global_syncs if everything else self.log(effect.inode).syncs).append(point)

    def _note_names(self, point: int, op: Op, effect: Effect) -> None:
        if isinstance(effect, Unlink | Rename):
            self.removals[op.path].append(point)
        if isinstance(effect, Link | Rename | Exchange):
            self.arrivals[op.paths[-1]].append(point)
            self.log(effect.inode).namings.append(point)
        if isinstance(effect, Exchange):
            self.arrivals[op.path].append(point)
            self.log(effect.other).namings.append(point)
