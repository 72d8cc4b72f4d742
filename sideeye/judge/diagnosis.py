"""Name the mistake behind a failing world from the ops that led to it, or say nothing."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cached_property
from itertools import islice
from typing import NamedTuple

from sideeye.judge import cures
from sideeye.judge.consequence import same_value
from sideeye.judge.op_index import OpIndex, Spans, first_from, last_before, lineage
from sideeye.model.define import Fault
from sideeye.model.effects import Link, Punch, Rename, Resize, Unlink, Write
from sideeye.model.finding import Diagnosis
from sideeye.model.recording import Recording
from sideeye.model.text import shown
from sideeye.model.tree import InodeId, Kind, Tree
from sideeye.model.violation import Rule, Violation
from sideeye.model.world import LostCall, World

_DAMAGE_RULES = (Rule.MISSING, Rule.HYBRID, Rule.REWRITTEN, Rule.LOST)
_BROKEN_CLAIM = "success was claimed"
"""How the view judge starts its sentence when the view is whole but old."""
_EXAMINED_MAX = 32
"""Of a world's violations and lost calls, so that one answer has a bounded cost."""


class _Change(NamedTuple):
    """The ops over which a path goes from its old value to its new one."""

    last: int
    first: int
    path: bytes


class Diagnoser:
    """A check or view names no path, so for one a diagnosis needs a single evident suspect.

    `marker` tells a success claim made before an injected error from one made after it.
    """

    def __init__(
        self,
        recording: Recording,
        *,
        is_scratch: Callable[[bytes], bool] = lambda path: False,
        marker: bytes | None = None,
    ) -> None:
        self._recording = recording
        self._is_scratch = is_scratch
        self._marker = marker

    def diagnose(
        self,
        world: World,
        violations: Sequence[Violation],
        *,
        fault: Fault,
        claimed: bool,
        lost: Sequence[LostCall] = (),
        expected_final: Tree | None = None,
    ) -> Diagnosis | None:
        """For an injected error the recording is the live run, and `expected_final` is needed."""
        violations = violations[:_EXAMINED_MAX]
        if not violations:
            return None
        if fault in ("disk-full", "io-error"):
            return self._after_error(world, violations, claimed, expected_final)
        if lost or (world.id.loss is not None and world.id.loss.units):
            return self._after_power_cut(world, violations, claimed, lost[:_EXAMINED_MAX])
        return self._after_crash(world, violations)

    def _after_crash(self, world: World, violations: Sequence[Violation]) -> Diagnosis | None:
        point = world.id.point
        if damaged := _paths(violations, _DAMAGE_RULES):
            return _first(self._damage(path, world.tree, point, stopped=True) for path in damaged)
        if _breaks_claim(violations):
            return self._unfinished(violations, point)
        if (path := self._half_written.at(point)) is not None:
            return self._damage(path, world.tree, point, stopped=True)
        return self._one_by_one(point)

    def _after_power_cut(
        self, world: World, violations: Sequence[Violation], claimed: bool, lost: Sequence[LostCall]
    ) -> Diagnosis | None:
        tree, point = world.tree, world.id.point
        damaged = _paths(violations, _DAMAGE_RULES)
        undone = _paths(violations, (Rule.NOT_DURABLE,))
        affected = [path for path in self._lost_paths(lost) if not self._is_scratch(path)]
        suspects = damaged or undone or affected
        if found := _first(self._unsynced_rename(path, tree, point) for path in suspects):
            return found
        if damaged:
            return _first(self._damage(path, tree, point, stopped=False) for path in damaged)
        if not _breaks_claim(violations):
            if mixed := [path for path in affected if self._is_mixed(path, tree)]:
                # A database overwrites in place on purpose; what it lacks then is a sync.
                found = _first(self._damage(path, tree, point, stopped=False) for path in mixed)
                return found if found and found.name != "overwritten_in_place" else None
            if not claimed or point < self._recording.end:
                return None
        if unfinished := self._unfinished(violations, point):
            return unfinished
        lasting = [path for path in suspects if self._is_lasting(path)] or suspects
        return cures.success_before_sync(lasting[0]) if lasting else None

    def _after_error(
        self, world: World, violations: Sequence[Violation], claimed: bool, expected: Tree | None
    ) -> Diagnosis | None:
        index, tree, end = self._index, world.tree, self._recording.end
        if not index.injected or expected is None:
            return None
        point, failed = index.injected[0], index.op(index.injected[0])
        named = _paths(violations, _DAMAGE_RULES)
        hit = [index.op(later).paths[-1] for later in index.injected[:_EXAMINED_MAX]]
        suspects = named or [path for path in hit if self._is_mixed(path, tree, expected)]
        damage = _first(self._damage(path, tree, end, stopped=False) for path in suspects)
        if (published := self._published(point, tree, expected, named)) is not None:
            sequel = f"goes on to put the damaged file in place as {shown(published)}"
            return cures.error_ignored(point, failed, sequel, None)
        if claimed and self._claimed_before(point, world):
            return damage or cures.success_before_change(failed.paths[-1], point)
        if claimed and (world.ended or self._marker is not None):
            return cures.error_ignored(point, failed, "reports success", damage)
        return damage or (None if suspects else self._stopped_between_files(tree, expected))

    def _damage(self, path: bytes, tree: Tree, point: int, *, stopped: bool) -> Diagnosis | None:
        """Why `path` is neither old nor new. `stopped`: exactly the ops before `point` count."""
        index, inode = self._index, tree.find(path)
        removal = index.last_removal(path, point)
        if inode is None:
            return None if removal is None else self._removed(path, removal)
        log = index.log(inode)
        upcoming = first_from(log.changes, point)
        named = last_before(log.namings, point) or 0
        # With no change to come, or a fresh start next, this is a whole in-between version.
        if stopped and (upcoming is None or self._starts_afresh(inode, upcoming)):
            return None
        cut = last_before(log.cuts, point) or 0
        overwritten = last_before(log.overwrites, point) or 0
        if cut > max(named, overwritten) and (first_from(log.writes, cut) or index.injected):
            return cures.truncated_then_written(path, cut)
        if overwritten > named:
            return cures.overwritten_in_place(
                path, first_from(log.overwrites, named) or overwritten
            )
        if removal is not None and removal < named and index.op(named).new_path is None:
            return self._removed(path, removal)
        return None

    def _removed(self, path: bytes, point: int) -> Diagnosis:
        returns = self._recording.final.find(path) is not None or bool(self._index.injected)
        return cures.removed_before_replacement(path, point, self._index.op(point), returns=returns)

    def _starts_afresh(self, inode: InodeId, point: int) -> bool:
        return Resize(inode, 0) in self._index.op(point).effects

    def _unsynced_rename(self, path: bytes, tree: Tree, point: int) -> Diagnosis | None:
        index, inode = self._index, tree.find(path)
        if inode is None or same_value(tree[inode], self._recording.final.get(inode)):
            return None
        changes = index.log(inode).changes
        for name in lineage(path):
            holder = tree.find(name)
            named = None if holder is None else last_before(index.log(holder).namings, point)
            if named is None or index.op(named).new_path != name:
                continue
            if (
                changes
                and changes[-1] < named
                and not index.synced_between(inode, changes[-1], named)
            ):
                return cures.renamed_before_sync(path, named, index.op(named))
        return None

    def _lost_paths(self, lost: Sequence[LostCall]) -> Iterator[bytes]:
        for call in lost:
            op = self._index.op(call.point)
            for effect in op.effects:
                if isinstance(effect, Write | Punch | Resize):
                    yield from sorted(self._recording.final.paths(effect.inode)) or [op.path]
                elif isinstance(effect, Link | Unlink | Rename):
                    yield op.paths[-1]

    def _unfinished(self, violations: Sequence[Violation], point: int) -> Diagnosis | None:
        """Success was claimed while a change that it promises had still to be made."""
        if paths := _paths(violations, (Rule.NOT_DURABLE,)):
            changes = [self._change_of(path) for path in paths]
        else:
            changes = self._changes[-1:]
        late = [change for change in changes if change.last >= point]
        return cures.success_before_change(late[0].path, late[0].last) if late else None

    def _one_by_one(self, point: int) -> Diagnosis | None:
        if self._under_way.at(point) is not None:
            return None
        # New files first, and an old one that names them last, is the safe order and no mistake.
        counting = self._changes_of_old_files or self._changes
        reached, split = bisect_left(counting, (point,)), bisect_left(self._changes, (point,))
        done, pending = counting[max(0, reached - 3) : reached], self._changes[split : split + 3]
        if not done or not pending:
            return None
        return cures.several_files_one_by_one([c.path for c in done], [c.path for c in pending])

    def _stopped_between_files(self, tree: Tree, expected: Tree) -> Diagnosis | None:
        initial = self._recording.initial
        done, pending = [], []
        for path in self._changed_files(expected):
            if same_value(tree.at(path), initial.at(path)):
                pending.append(path)
            elif not same_value(tree.at(path), expected.at(path)):
                return None
            elif initial.find(path) is not None:
                done.append(path)
        return cures.several_files_one_by_one(done[:3], pending[:3]) if done and pending else None

    def _published(
        self, point: int, tree: Tree, expected: Tree, named: Sequence[bytes]
    ) -> bytes | None:
        """The name that a file was given after an op on it had failed."""
        damaged = self._index.op(point).path
        for op in islice(self._recording.ops, point, None):
            if op.path == damaged and op.new_path is not None and op.effects:
                target = op.new_path
                blamed = target in named if named else self._is_mixed(target, tree, expected)
                return target if blamed else None
        return None

    def _claimed_before(self, point: int, world: World) -> bool:
        stdout, printed = self._recording.outcome.stdout, self._recording.output_size_at(point)
        if self._marker is not None:
            return self._marker in stdout[:printed]
        return not world.ended and printed == len(stdout)

    def _is_mixed(self, path: bytes, tree: Tree, final: Tree | None = None) -> bool:
        """Whether a path that a whole run leaves behind is neither old nor new."""
        old, new = self._recording.initial.at(path), (final or self._recording.final).at(path)
        node = tree.at(path)
        return new is not None and not same_value(node, old) and not same_value(node, new)

    def _is_lasting(self, path: bytes) -> bool:
        return self._recording.final.find(path) is not None

    def _changed_files(self, final: Tree) -> Iterator[bytes]:
        initial = self._recording.initial
        for path in sorted(initial.changed_paths(final)):
            old, new = initial.at(path), final.at(path)
            is_file = any(node and node.kind is not Kind.DIRECTORY for node in (old, new))
            if is_file and not same_value(old, new) and not self._is_scratch(path):
                yield path

    def _change_of(self, path: bytes) -> _Change:
        points = self._index.name_changes(path)
        inode = self._recording.final.find(path)
        if inode is not None and (log := self._index.log(inode)).changes:
            # What is written before the file gets this name does not show here.
            named = log.namings[-1] if log.namings else 0
            points += (max(named, log.changes[0]), max(named, log.changes[-1]))
        arrivals = self._index.arrivals.get(path)
        is_new = self._recording.initial.find(path) is None
        first = arrivals[0] if arrivals and is_new else min(points, default=0)
        return _Change(max(points, default=0), first, path)

    @cached_property
    def _index(self) -> OpIndex:
        return OpIndex(self._recording)

    @cached_property
    def _changes(self) -> list[_Change]:
        return sorted(map(self._change_of, self._changed_files(self._recording.final)))

    @cached_property
    def _changes_of_old_files(self) -> list[_Change]:
        initial = self._recording.initial
        return [change for change in self._changes if initial.find(change.path) is not None]

    @cached_property
    def _under_way(self) -> Spans[bytes]:
        return Spans((change.first, change.last, change.path) for change in self._changes)

    @cached_property
    def _half_written(self) -> Spans[bytes]:
        """While a file that was there before, and is there after, is being destroyed or is gone."""
        return Spans([*self._rewrites(), *self._absences()])

    def _rewrites(self) -> Iterator[tuple[int, int, bytes]]:
        """A sync, or output, marks the end of one update: the file may be whole there."""
        index = self._index
        for inode, log in list(index.files.items()):
            if not (log.cuts or log.overwrites) or self._recording.initial.get(inode) is None:
                continue
            paths = [p for p in self._recording.final.paths(inode) if not self._is_scratch(p)]
            destroying, start = {*log.cuts, *log.overwrites}, None
            for point, following in zip(log.changes, [*log.changes[1:], None], strict=True):
                start = start or (point if point in destroying else None)
                if start and paths and not self._same_update(inode, point, following):
                    yield start, point, min(paths)
                    start = None

    def _same_update(self, inode: InodeId, point: int, following: int | None) -> bool:
        index = self._index
        if following is None or self._starts_afresh(inode, following):
            return False
        return self._starts_afresh(inode, point) or (
            not index.synced_between(inode, point, following)
            and index.op(point).output_size == index.op(following).output_size
        )

    def _absences(self) -> Iterator[tuple[int, int, bytes]]:
        for path, removals in self._index.removals.items():
            existed = self._recording.initial.find(path) is not None
            if existed and self._is_lasting(path) and not self._is_scratch(path):
                yield removals[0], self._change_of(path).last, path


def _paths(violations: Sequence[Violation], rules: Sequence[Rule]) -> list[bytes]:
    return [v.path for v in violations if v.rule in rules and v.path is not None]


def _breaks_claim(violations: Sequence[Violation]) -> bool:
    return any(
        violation.rule is Rule.NOT_DURABLE
        or (violation.rule is Rule.VIEW and violation.observed.startswith(_BROKEN_CLAIM))
        for violation in violations
    )


def _first(candidates: Iterable[Diagnosis | None]) -> Diagnosis | None:
    return next(filter(None, candidates), None)
