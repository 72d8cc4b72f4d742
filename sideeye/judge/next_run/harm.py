"""From what a next run left to the harm of the world that it ran on. Nothing here runs anything."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterator, Mapping
from functools import cached_property

from msgspec import Struct

from sideeye.judge.answers import ending, said_by
from sideeye.judge.files import sqlite
from sideeye.judge.files.values import database_of
from sideeye.judge.next_run.references import References, Result, same
from sideeye.model.command import Outcome
from sideeye.model.finding import Harm
from sideeye.model.text import shown
from sideeye.model.tree import Inode, Kind, same_value

_PATHS_MAX = 32
_PADDING_MIN = 512
_SERIAL = re.compile(rb"[0-9a-f]*[0-9][0-9a-f]*")


class Objection(Struct, frozen=True):
    """Something wrong that only the next run shows."""

    harm: Harm
    path: bytes | None
    observed: str


class Fate(Struct, frozen=True):
    """What the next run made of a world."""

    damaged: Mapping[bytes, Harm | None] = {}
    """For each path that the file rules call damaged. None if it cannot be seen to heal."""
    objections: tuple[Objection, ...] = ()
    differing: tuple[bytes, ...] = ()
    """Files that were never damaged and merely differ from the references'."""
    stuck: bool = False

    @property
    def is_harmless(self) -> bool:
        return not (self.damaged or self.objections)


def fate(
    references: References,
    damaged: Collection[bytes],
    after: Result,
    *,
    expected_status: int,
    old_view: Outcome | None = None,
    successors: Mapping[bytes, bytes] | None = None,
) -> Fate:
    """With `old_view`, the read-out of the initial state, the view stands in for the files.

    `successors` gives, for a converted file that is gone, the new file that is not whole.
    """
    outcome = after.outcome
    succeeded = not outcome.timed_out and outcome.exit_code in (0, expected_status)
    data = _Files(references, after) if old_view is None else _View(references, after, old_view)
    stuck = not succeeded and not (_ends_as_a_second_run(references, after) and data.is_finished())
    objections = list(data.faults()) if succeeded else []
    harms = {path: data.harm(path, stuck) for path in damaged}
    if successors and isinstance(data, _Files):
        harms |= {old: data.harm_of_conversion(old, new, stuck) for old, new in successors.items()}
    for objection in objections:
        if objection.path in harms and harms[objection.path] != "data-loss":
            harms[objection.path] = objection.harm
    objections = [objection for objection in objections if objection.path not in harms]
    # A damaged file that was not put right is what the run is stuck on.
    if stuck and not {"stuck", "data-loss"} & set(harms.values()):
        said = said_by(outcome)[:200]
        observed = f"the next run {ending(outcome)}" + (f": {said}" if said else "")
        objections.append(Objection("stuck", None, observed))
    told = {*harms, *(objection.path for objection in objections)}
    differing = [path for path in data.differing() if path not in told] if succeeded else []
    return Fate(harms, tuple(objections), tuple(differing[:_PATHS_MAX]), stuck)


def _ends_as_a_second_run(references: References, after: Result) -> bool:
    """`already there` and `locked` may share a status, so the words count unless they vary.

    A run that does the rest of the work says some of a first run's lines and some of a second's.
    """
    words = {result.said for result in references.twice}
    same_status = any(result.status == after.status for result in references.twice)
    if not same_status or len(words) > 1 or after.said in words:
        return same_status
    of_first, of_second = references.once[0].lines, references.twice[0].lines
    return after.lines <= of_first | of_second and bool(after.lines & (of_second - of_first))


class _Files:
    def __init__(self, references: References, after: Result) -> None:
        self._references, self._tree = references, after.tree

    def harm(self, path: bytes, stuck: bool) -> Harm | None:
        references = self._references
        path = database_of(path, references.initial, self._tree) or path
        node = self._tree.at(path)
        if references.is_cache(path):
            return "heals"
        if self._is_whole(path):
            return None if path in references.varying and _has_bytes(node) else "heals"
        # A half-applied migration has lost nothing.
        if stuck and sqlite.is_database(node) and not sqlite.read(self._tree, path).damage:
            return "stuck"
        if stuck and self._only_filled_padding(path):
            return "stuck"
        if not self._keeps_old_bytes(path):
            return "data-loss"
        if stuck:
            return "stuck"
        return "incomplete" if self._was_begun_anew(path) else "heals"

    def harm_of_conversion(self, old: bytes, new: bytes, stuck: bool) -> Harm | None:
        """Whole runs remove the old file too, so its successor tells what became of it."""
        is_safe = self._references.is_cache(new) or self._is_whole(new)
        return self.harm(new, stuck) if is_safe or self._keeps_old_bytes(old) else "data-loss"

    def faults(self) -> Iterator[Objection]:
        for path in self._unlike_the_references:
            if lack := self._lack(path):
                observed = f"the next run succeeds, but {shown(path)} is {lack}"
                yield Objection("incomplete", path, observed)

    def is_finished(self) -> bool:
        """Whether it is a second run's result. What that run itself changes is a log or a count."""
        return not any(self._tree.at(path) for path in self._references.removed) and not any(
            self._lack(path) or self._references.is_settled(path)
            for path in self._unlike_the_references
            if self._tree.at(path) or not self._references.is_backup(path)
        )

    def differing(self) -> list[bytes]:
        return self._unlike_the_references

    @cached_property
    def _unlike_the_references(self) -> list[bytes]:
        return [path for path in self._references.left if not self._is_whole(path)]

    def _is_whole(self, path: bytes) -> bool:
        node = self._tree.at(path)
        if path in self._references.varying and _has_bytes(node):
            return True
        if self._references.has(self._tree, path):
            return not (node is None and self._has_lost_moved_bytes(path))
        return False

    def _has_lost_moved_bytes(self, path: bytes) -> bool:
        """Whole runs take this file away too, but they keep its bytes under another name."""
        old = self._references.initial.at(path)
        return (
            old is not None
            and not self._keeps_old_bytes(path)
            and any(same_value(old, n) for _, _, n in self._references.twice[0].tree.walk())
        )

    def _lack(self, path: bytes) -> str | None:
        node = self._tree.at(path)
        if node is None:
            return None if _SERIAL.sub(b"0", path) in self._renumbered else "missing"
        if node.kind is not Kind.FILE:
            return "missing" if node.kind is Kind.DIRECTORY else None
        values = [value for value in self._references.values(path) if value]
        if not node.content.size:
            return "empty"
        if all(value.content.starts_with(node.content) for value in values):
            return "cut short"
        is_old = same(self._tree, self._references.initial, path)
        return "still old" if is_old and self._references.is_settled(path) else None

    @cached_property
    def _renumbered(self) -> set[bytes]:
        """After a crash a store may put into 000006.sst what whole runs put into 000005.sst."""
        references = self._references
        return {
            _SERIAL.sub(b"0", path)
            for path, _, node in self._tree.walk()
            if node.kind is Kind.FILE
            and not (references.initial.at(path) or any(references.values(path)))
        }

    def _keeps_old_bytes(self, path: bytes) -> bool:
        old, node = self._references.initial.at(path), self._tree.at(path)
        if old is None or not old.content.size or same(self._tree, self._references.initial, path):
            return True
        if node is not None and node.content.starts_with(old.content):
            return True
        return (old.content.size, old.content.digest) in self._contents

    def _was_begun_anew(self, path: bytes) -> bool:
        """Only a backup has what it held. A rotation, which moves old files along, is not that."""
        initial = self._references.initial
        old, node = initial.at(path), self._tree.at(path)
        if old is None or node is None or not (_has_bytes(old) and _has_bytes(node)):
            return False
        if node.content.starts_with(old.content) or same(self._tree, initial, path):
            return False
        return not any(same_value(node, other) for _, _, other in initial.walk())

    def _only_filled_padding(self, path: bytes) -> bool:
        """An archive or a preallocated log is added to by writing over the zeros at its end."""
        old, node = self._references.initial.at(path), self._tree.at(path)
        if old is None or node is None or node.content.size < old.content.size:
            return False
        start = old.content.first_difference(node.content)
        if start is None or old.content.size - start < _PADDING_MIN:
            return False
        return old.content.punch(start, old.content.size) == old.content

    @cached_property
    def _contents(self) -> set[tuple[int, bytes]]:
        return {(node.content.size, node.content.digest) for _, _, node in self._tree.walk()}


class _View:
    def __init__(self, references: References, after: Result, old: Outcome) -> None:
        assert after.view is not None
        self._view, self._old = after.view, old
        self._groups = [
            [result.view for result in repeats if result.view and result.view.succeeded]
            for repeats in (references.once, references.twice)
        ]
        self._whole = [view for group in self._groups for view in group]

    def harm(self, path: bytes, stuck: bool) -> Harm | None:
        if self._lost_line() is not None:
            return "data-loss"
        return "stuck" if stuck else "heals"

    def faults(self) -> Iterator[Objection]:
        if self.is_finished():
            return
        if not self._view.succeeded:
            yield Objection("data-loss", None, f"after the next run the view {ending(self._view)}")
        elif (line := self._lost_line()) is not None:
            observed = f'after the next run the view no longer shows "{shown(line[:120])}"'
            yield Objection("data-loss", None, observed)
        else:
            observed = "the next run succeeds, but the view is not that of one whole run or two"
            yield Objection("incomplete", None, observed)

    def is_finished(self) -> bool:
        view = self._view
        if not view.succeeded:
            return False
        if any(view.stdout_digest == whole.stdout_digest for whole in self._whole):
            return True
        varies = any(len({each.stdout_digest for each in group}) > 1 for group in self._groups)
        is_new = view.stdout_digest != self._old.stdout_digest
        return varies and is_new and bool(view.stdout) and self._lost_line() is None

    def differing(self) -> list[bytes]:
        return []

    def _lost_line(self) -> bytes | None:
        """One of the old read-out that whole runs keep."""
        kept = [set(view.stdout.splitlines()) for view in self._whole]
        shown_now = set(self._view.stdout.splitlines())
        lost = (line for line in self._old.stdout.splitlines() if line not in shown_now)
        return next((line for line in lost if all(line in lines for lines in kept)), None)


def _has_bytes(node: Inode | None) -> bool:
    return node is not None and node.kind is Kind.FILE and node.content.size > 0
