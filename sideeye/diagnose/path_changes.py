"""How far each file's change has come at a crash point: what a failing check could be about."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Callable, Iterator
from functools import cached_property
from typing import NamedTuple

from sideeye.diagnose.op_index import OpIndex, Spans
from sideeye.model.tree import InodeId, Kind, Tree, same_value

_SAMPLE = 3


class Change(NamedTuple):
    """The ops over which a path goes from its old value to its new one."""

    last: int
    first: int
    path: bytes


def changed_files(
    initial: Tree, final: Tree, is_scratch: Callable[[bytes], bool]
) -> Iterator[bytes]:
    for path in sorted(initial.changed_paths(final)):
        old, new = initial.at(path), final.at(path)
        is_file = any(node and node.kind is not Kind.DIRECTORY for node in (old, new))
        if is_file and not same_value(old, new) and not is_scratch(path):
            yield path


class PathChanges:
    def __init__(self, index: OpIndex, is_scratch: Callable[[bytes], bool]) -> None:
        self._index, self._is_scratch = index, is_scratch
        self._initial, self._final = index.recording.initial, index.recording.final

    def of(self, path: bytes) -> Change:
        points = self._index.name_changes(path)
        inode = self._final.find(path)
        if inode is not None and (log := self._index.log(inode)).changes:
            # What is written before the file gets this name does not show at this path.
            named = log.namings[-1] if log.namings else 0
            points += (max(named, log.changes[0]), max(named, log.changes[-1]))
        arrivals = self._index.arrivals.get(path)
        is_new = self._initial.find(path) is None
        first = arrivals[0] if arrivals and is_new else min(points, default=0)
        return Change(max(points, default=0), first, path)

    @cached_property
    def in_order(self) -> list[Change]:
        """By the op that completes them."""
        return sorted(map(self.of, changed_files(self._initial, self._final, self._is_scratch)))

    @cached_property
    def half_written(self) -> Spans[bytes]:
        """While a file that is there before and after the run is being rewritten, or is gone."""
        return Spans([*self._rewrites(), *self._absences()])

    def out_of_step(self, point: int) -> tuple[list[bytes], list[bytes]]:
        """Some files that are new already and some that are still old, if none is in between."""
        if self._under_way.at(point) is not None:
            return [], []
        # New files first, and an old one that names them last, is the safe order and no mistake.
        telling = self._of_old_files or self.in_order
        reached, split = bisect_left(telling, (point,)), bisect_left(self.in_order, (point,))
        done = telling[max(0, reached - _SAMPLE) : reached]
        pending = self.in_order[split : split + _SAMPLE]
        return [change.path for change in done], [change.path for change in pending]

    @cached_property
    def _of_old_files(self) -> list[Change]:
        return [change for change in self.in_order if self._initial.find(change.path) is not None]

    @cached_property
    def _under_way(self) -> Spans[bytes]:
        return Spans((change.first, change.last, change.path) for change in self.in_order)

    def _rewrites(self) -> Iterator[tuple[int, int, bytes]]:
        for inode, log in list(self._index.files.items()):
            destroying = {*log.cuts, *log.overwrites}
            if not destroying or self._initial.get(inode) is None:
                continue
            paths = [path for path in self._final.paths(inode) if not self._is_scratch(path)]
            start = None
            for point, following in zip(log.changes, [*log.changes[1:], None], strict=True):
                start = start or (point if point in destroying else None)
                if start and paths and not self._same_update(inode, point, following):
                    yield start, point, min(paths)
                    start = None

    def _same_update(self, inode: InodeId, point: int, following: int | None) -> bool:
        """A sync or some output may mark the end of one update, where the file is whole."""
        index = self._index
        if following is None or index.empties(inode, following):
            return False
        return index.empties(inode, point) or (
            not index.synced_between(inode, point, following)
            and index.op(point).output_size == index.op(following).output_size
        )

    def _absences(self) -> Iterator[tuple[int, int, bytes]]:
        for path, removals in self._index.removals.items():
            lasts = self._initial.at(path) is not None and self._final.at(path) is not None
            if lasts and not self._is_scratch(path):
                yield removals[0], self.of(path).last, path
