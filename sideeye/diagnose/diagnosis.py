"""Name the mistake behind a failing world from the ops that led to it, or say nothing."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cached_property
from itertools import islice

from sideeye.diagnose import cures
from sideeye.diagnose.op_index import OpIndex, first_from, last_before
from sideeye.diagnose.path_changes import PathChanges, changed_files
from sideeye.model.effects import Link, Punch, Rename, Resize, Unlink, Write
from sideeye.model.finding import Diagnosis
from sideeye.model.recording import Recording
from sideeye.model.text import shown
from sideeye.model.tree import Tree, lineage, same_value
from sideeye.model.violation import Rule, Violation
from sideeye.model.world import LostCall, World

_DAMAGE_RULES = (Rule.MISSING, Rule.HYBRID, Rule.REWRITTEN, Rule.LOST)
_JOURNALS = (b"-journal", b"-wal", b"-shm")
_EXAMINED_MAX = 32
"""Of a world's violations and lost calls, so that one answer has a bounded cost."""


class Diagnoser:
    """A check or view names no path, so a file is blamed for one only if putting it right
    `mends` the world.

    `marker` tells a success claim made before an injected error from one made after it.
    """

    def __init__(
        self,
        recording: Recording,
        *,
        is_scratch: Callable[[bytes], bool] = lambda path: False,
        marker: bytes | None = None,
        mends: Callable[..., bool] = lambda *paths: True,
    ) -> None:
        self._mends = mends
        self._recording = recording
        self._is_scratch = is_scratch
        self._marker = marker

    def diagnose(
        self,
        world: World,
        violations: Sequence[Violation],
        *,
        claimed: bool,
        lost: Sequence[LostCall] = (),
        expected_final: Tree | None = None,
    ) -> Diagnosis | None:
        """`expected_final` is given after a failed call, and the recording is then the live run."""
        violations = violations[:_EXAMINED_MAX]
        if not violations:
            return None
        lead, is_cut = violations[0], lost or (world.id.loss is not None and world.id.loss.units)
        if lead.path is not None and lead.successor is not None:
            return self._converted(
                lead.path, lead.successor, world, "synced" if is_cut else "whole"
            )
        if expected_final is not None:
            found = self._after_error(world, violations, claimed, expected_final)
        elif is_cut:
            found = self._after_power_cut(world, violations, claimed, lost[:_EXAMINED_MAX])
        else:
            found = self._after_crash(world, violations)
        # A database with a journal overwrites in place on purpose.
        return None if found and lead.by_content and found.name == "overwritten_in_place" else found

    def _converted(self, old: bytes, new: bytes, world: World, state: str) -> Diagnosis | None:
        index = self._index
        removal = index.last_removal(old, self._recording.end if index.injected else world.id.point)
        if removal is None:
            return None
        if index.injected and (point := index.injected[0]) < removal:
            return cures.error_ignored(point, index.op(point), f"removes {shown(old)}", None)
        return cures.removed_before_successor(
            old, removal, new, "synced" if index.injected else state
        )

    def _after_crash(self, world: World, violations: Sequence[Violation]) -> Diagnosis | None:
        point = world.id.point
        if damaged := _paths(violations, _DAMAGE_RULES):
            return _first(self._damage(path, world.tree, point, stopped=True) for path in damaged)
        if _breaks_claim(violations):
            return self._unfinished(violations, point)
        if (path := self._changes.half_written.at(point)) is not None and self._mends(path):
            return self._damage(path, world.tree, point, stopped=True)
        if violations[0].rule is Rule.NEXT_RUN and (
            found := self._in_the_way(world, violations[0])
        ):
            return found
        return self._out_of_step(*self._changes.out_of_step(point))

    def _in_the_way(self, world: World, lead: Violation) -> Diagnosis | None:
        """Something new that the next run takes for finished work, or cannot get past."""
        initial, final, tree = self._recording.initial, self._recording.final, world.tree
        new = sorted(
            path
            for path in tree.changed_paths(initial)
            # Without its journal a database loses commits, which can look like a cure.
            if tree.at(path) and not initial.at(path) and not path.endswith(_JOURNALS)
        )
        for path in new:
            inode = tree.find(path)
            if inode is None or inode != final.find(path) or same_value(tree[inode], final[inode]):
                continue
            log = self._index.log(inode)
            named = last_before(log.namings, world.id.point)
            if named and (path == lead.path or (lead.path is None and self._mends(path))):
                return cures.written_under_final_name(path, named)
        passing = {path for path in new if not final.at(path)}
        left = sorted(path for path in passing if path.rpartition(b"/")[0] not in passing)
        if lead.harm != "stuck" or not left or not self._mends(*left):
            return None
        return cures.leftover_blocks_next_run(next(([p] for p in left if self._mends(p)), left))

    def _out_of_step(self, done: Sequence[bytes], pending: Sequence[bytes]) -> Diagnosis | None:
        if done and pending and (self._mends(*done) or self._mends(*pending)):
            return cures.several_files_one_by_one(done[:3], pending[:3])
        return None

    def _after_power_cut(
        self, world: World, violations: Sequence[Violation], claimed: bool, lost: Sequence[LostCall]
    ) -> Diagnosis | None:
        tree, point = world.tree, world.id.point
        damaged = _paths(violations, _DAMAGE_RULES)
        undone = _paths(violations, (Rule.NOT_DURABLE,))
        affected = [path for path in self._lost_paths(lost) if not self._is_scratch(path)]
        if not (damaged or undone):
            # Files that are lost together may each be needed, so that none mends it alone.
            affected = list(dict.fromkeys(affected))
            together = affected if len(affected) > 1 and self._mends(*affected) else []
            affected = list(filter(self._mends, affected)) or together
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
        lasting = [path for path in suspects if self._recording.final.find(path)] or suspects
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
        mixed = (path for path in dict.fromkeys(hit) if self._is_mixed(path, tree, expected))
        suspects = named or list(filter(self._mends, mixed))
        damage = _first(self._damage(path, tree, end, stopped=False) for path in suspects)
        if (published := self._published(point, tree, expected, named)) is not None:
            sequel = f"goes on to put the damaged file in place as {shown(published)}"
            return cures.error_ignored(point, failed, sequel, None)
        if claimed and self._claimed_before(point, world):
            return damage or cures.success_before_change(failed.paths[-1], point)
        if claimed and (world.ended or self._marker is not None):
            return cures.error_ignored(point, failed, "reports success", damage)
        # The cure for the damage alone would have this program rename a damaged file into place.
        if damage and world.ended and self._recording.outcome.exit_code == 0:
            return cures.error_ignored(point, failed, "exits with status 0", damage)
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
        if stopped and (upcoming is None or index.empties(inode, upcoming)):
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
            changes = [self._changes.of(path) for path in paths]
        else:
            changes = self._changes.in_order[-1:]
        late = [change for change in changes if change.last >= point]
        return cures.success_before_change(late[0].path, late[0].last) if late else None

    def _stopped_between_files(self, tree: Tree, expected: Tree) -> Diagnosis | None:
        initial = self._recording.initial
        done, pending = [], []
        for path in changed_files(initial, expected, self._is_scratch):
            if same_value(tree.at(path), initial.at(path)):
                pending.append(path)
            elif not same_value(tree.at(path), expected.at(path)):
                return None
            elif initial.find(path) is not None:
                done.append(path)
        return self._out_of_step(done, pending)

    def _published(
        self, point: int, tree: Tree, expected: Tree, named: Sequence[bytes]
    ) -> bytes | None:
        """The name that a file was given after an op on it had failed."""
        damaged = self._index.op(point).path
        for op in islice(self._recording.ops, point, None):
            if op.path == damaged and op.new_path is not None and op.effects:
                target = op.new_path
                if named:
                    return target if target in named else None
                blamed = self._is_mixed(target, tree, expected) and self._mends(target)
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

    @cached_property
    def _index(self) -> OpIndex:
        return OpIndex(self._recording)

    @cached_property
    def _changes(self) -> PathChanges:
        return PathChanges(self._index, self._is_scratch)


def _paths(violations: Sequence[Violation], rules: Sequence[Rule]) -> list[bytes]:
    return [v.path for v in violations if v.rule in rules and v.path is not None]


def _breaks_claim(violations: Sequence[Violation]) -> bool:
    return any(violation.breaks_claim for violation in violations)


def _first(candidates: Iterable[Diagnosis | None]) -> Diagnosis | None:
    return next(filter(None, candidates), None)
