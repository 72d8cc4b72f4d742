"""The seven families of worlds, as groups of candidates that are counted but not listed.

A call or unit can be lost at a run of crash points: from the first after it to the sync that
forces it. A candidate is a way to lose it, at one of those points.

The *linear* candidates are at most six for each call: the forced units alone at every crash point,
and each way to keep or lose a whole call at the last point that can lose it.
"""

from __future__ import annotations

from bisect import bisect_left, bisect_right
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from itertools import accumulate
from typing import NamedTuple

from sideeye.faults.power_loss.rounds import in_rounds, spread
from sideeye.faults.power_loss.rules import SECTOR_BYTES
from sideeye.faults.power_loss.signature import output_marks, signature
from sideeye.faults.power_loss.space import Cut, Space, Stripped
from sideeye.faults.power_loss.units import NEVER, Barrier, Data, Grow, InodeUnit, Name
from sideeye.model.recording import Recording
from sideeye.model.tree import InodeId

FAMILIES = (
    "forced only",
    "prefixes without data",
    "prefixes",
    "prefixes minus one call",
    "forced plus one call",
    "single units",
    "torn blocks",
)


class Candidate(NamedTuple):
    family: int
    point: int
    variant: int
    lane: str
    """The kind of unit in question: losing a NAME may take much along, and DATA next to nothing."""
    subject: int
    """The unit that it is about, or the first unit of the call."""
    detail: int = 0


Group = Iterator[Candidate]


class _Subject(NamedTuple):
    """A call or a unit, with the indexes of the first and last crash point that can lose it."""

    number: int
    first: int
    last: int
    kind: Hashable
    lane: str


class Families:
    def __init__(self, space: Space, claim_size: int | None) -> None:
        self._space, self._log = space, space.log
        recording = space.recording
        self._points = sorted({*self._log.syncs, *_last_of_each_output(recording), recording.end})
        self._claim = len(self._points) - 1
        """The index of the first crash point at which success may have been claimed."""
        if claim_size is not None:
            first = bisect_left(self._points, claim_size, key=recording.output_size_at)
            self._claim = min(self._claim, first)
        numbered: dict[Hashable, int] = {}
        self._signatures = [
            numbered.setdefault((signature(op), mark), len(numbered))
            for op, mark in zip(recording.ops, output_marks(recording), strict=True)
        ]
        self._gone_at = _removals_forced_at(space)
        self._calls: list[_Subject] = []
        self._units: list[_Subject] = []
        for point in range(1, recording.end):
            self._add_call(point)
        self.sizes = [0] * len(FAMILIES)
        """How many candidates each family has. Many give the same world."""
        with_meta, with_size = self._leaving_something_without_data()
        self._whole_calls = {
            (1, 0): with_meta,
            (1, 1): with_size,
            (2, 0): self._calls,
            (3, 1): self._calls,
            (4, 0): self._calls,
        }
        """By family and variant, the subjects of the candidates that are about one whole call."""
        self._last_point = {call.number: self._points[call.last] for call in self._calls}
        self._half_overwrites, single_units = self._single_units()
        self._groups: list[Iterable[Group]] = [
            self._forced_only(),
            *(self._each(*which, calls) for which, calls in self._whole_calls.items()),
            self._minus_one_call(),
            single_units,
            self._tears(),
        ]

    def candidates(self) -> Iterator[Candidate]:
        """Every candidate, one per group in rounds. Call it once.

        A half-done overwrite destroys the old value without giving the new one, which few
        programs survive by luck. Those get every third turn.
        """
        rest = in_rounds(in_rounds(self._groups))
        return in_rounds([rest, rest, in_rounds(self._half_overwrites)])

    def linear(self) -> Iterator[Iterable[Candidate]]:
        """Those of `candidates` that are linear, in several lists."""
        yield (Candidate(0, point, 0, "", 0) for point in self._points)
        for (family, variant), calls in self._whole_calls.items():
            yield [
                Candidate(family, self._points[call.last], variant, call.lane, call.number)
                for call in calls
            ]

    def is_linear(self, candidate: Candidate) -> bool:
        family, point, variant, _, number, _ = candidate
        whole_call = (family, variant) in self._whole_calls
        return family == 0 or (whole_call and point == self._last_point[number])

    def cut(self, candidate: Candidate) -> Cut:
        family, point, variant, _, number, detail = candidate
        if family == 0:
            return Cut()
        call_start, call_stop = self._call_range(number)
        if family == 1:
            stripped: Stripped = "data" if variant else "data and sizes"
            return Cut(stop=call_stop, stripped=stripped)
        if family == 2:
            return Cut(stop=call_stop)
        if family == 3 and variant:
            return Cut(((call_start, call_stop),), stop=self._log.issued(point))
        if family == 3:
            return Cut((self._call_range(detail),), stop=call_stop)
        if family == 4:
            return Cut(held=((call_start, call_stop),))
        unit = ((number, number + 1),)
        if family == 6:
            # With its GROW, where the model allows that, or a torn append would be invisible.
            grows = number + 1 < call_stop and isinstance(self._log.units[number + 1], Grow)
            return Cut(unit, (number, detail, variant % 2 == 0), stop=number + 1 + grows)
        if variant == 0:
            return Cut(stop=number + 1)
        if variant == 1:
            return Cut(unit, stop=self._log.issued(point))
        if variant == 2:
            return Cut(held=unit)
        return Cut(((call_start, number),), stop=call_stop)

    def _call_range(self, number: int) -> tuple[int, int]:
        point = self._log.units[number].point
        return self._log.starts[point], self._log.starts[point + 1]

    def _add_call(self, point: int) -> None:
        numbers = self._log.of_call(point)
        if not numbers:
            return
        # Only a synchronous write is under way at its own point.
        first = bisect_left(self._points, point + (self._log.issued(point) <= numbers[0]))
        last, kind = first, self._signatures[point - 1]
        for number in numbers:
            unit = self._log.units[number]
            settled_at = unit.forced_at
            if isinstance(unit, InodeUnit):
                settled_at = min(settled_at, max(point, self._gone_at.get(unit.inode, NEVER)))
            until = min(bisect_left(self._points, settled_at, first), len(self._points) - 1)
            self._units.append(_Subject(number, first, until, kind, type(unit).__name__))
            last = max(last, until)
        self._calls.append(self._units[-len(numbers)]._replace(last=last))

    def _forced_only(self) -> Iterable[Group]:
        self.sizes[0] = len(self._points)
        groups: dict[Hashable, list[int]] = {}
        for index, point in enumerate(self._points):
            kind = (*self._signatures[point - 1 : point], index >= self._claim)
            groups.setdefault(kind, []).append(point)
        return map(_forced_only_group, groups.values())

    def _leaving_something_without_data(self) -> tuple[list[_Subject], list[_Subject]]:
        """A prefix that ends in a call of which nothing would be left is the one before it."""
        with_meta, with_size = [], []
        for call in self._calls:
            kinds = set(map(type, self._log.units[slice(*self._call_range(call.number))]))
            if kinds - {Data, Barrier}:
                with_size.append(call)
            if kinds - {Data, Barrier, Grow}:
                with_meta.append(call)
        return with_meta, with_size

    def _single_units(self) -> tuple[Iterable[Group], Iterable[Group]]:
        """The half-done overwrites, and the rest. What would only repeat a whole call's candidate
        is left out."""
        overwrites: dict[int, list[_Subject]] = {0: [], 3: []}
        others: dict[int, list[_Subject]] = {0: [], 1: [], 2: [], 3: []}
        for subject in self._units:
            unit = self._log.units[subject.number]
            start, stop = self._call_range(subject.number)
            if stop - start == 1:
                continue
            others[1].append(subject)
            if isinstance(unit, Name):
                continue
            others[2].append(subject)
            halves = overwrites if self._overwrites_blocks(start, stop) else others
            if subject.number + 1 < stop:
                halves[0].append(subject)
            if isinstance(unit, Data) and subject.number > start:
                halves[3].append(subject)
        return (
            in_rounds([self._each(5, *each) for each in overwrites.items()]),
            in_rounds([self._each(5, *each) for each in others.items()]),
        )

    def _overwrites_blocks(self, start: int, stop: int) -> bool:
        """Whether a call's last two units are blocks, and the last had data before."""
        before, last = self._log.units[max(start, stop - 2)], self._log.units[stop - 1]
        return isinstance(before, Data) and isinstance(last, Data) and last.allocated_by != stop - 1

    def _tears(self) -> Iterable[Group]:
        by_bound: list[list[_Subject]] = [[], [], []]
        for subject in self._units:
            if self._space.can_tear(self._points[subject.last], subject.number):
                allocator = self._log.data(subject.number).allocated_by
                placed_at = 0 if allocator is None else self._log.units[allocator].forced_at
                first = max(subject.first, bisect_right(self._points, placed_at))
                for subjects in by_bound[: len(self._tear_bounds(subject.number))]:
                    subjects.append(subject._replace(first=first))
        return in_rounds(
            [
                self._each(6, variant, by_bound[variant // 2], self._nth_bound(variant // 2))
                for variant in range(6)
            ]
        )

    def _tear_bounds(self, number: int) -> list[int]:
        unit = self._log.data(number)
        bounds = range((unit.start // SECTOR_BYTES + 1) * SECTOR_BYTES, unit.end, SECTOR_BYTES)
        return sorted({bounds[0], bounds[len(bounds) // 2], bounds[-1]}) if bounds else []

    def _nth_bound(self, index: int) -> Callable[[int], int]:
        return lambda number: self._tear_bounds(number)[index]

    def _each(
        self,
        family: int,
        variant: int,
        subjects: Sequence[_Subject],
        detail: Callable[[int], int] = lambda _: 0,
    ) -> Iterable[Group]:
        """One candidate for each subject at each crash point that can lose it."""
        groups: dict[Hashable, list[_Subject]] = {}
        for subject in subjects:
            self.sizes[family] += subject.last - subject.first + 1
            kind = (
                subject.kind,
                subject.lane,
                subject.last >= self._claim,
                self._is_exposed_by_output(subject),
            )
            groups.setdefault(kind, []).append(subject)

        def at_its_points(subject: _Subject) -> Group:
            for point in self._points_between(subject.first, subject.last):
                yield Candidate(
                    family, point, variant, subject.lane, subject.number, detail(subject.number)
                )

        return (in_rounds(map(at_its_points, self._by_promise(group))) for group in groups.values())

    def _is_exposed_by_output(self, subject: _Subject) -> bool:
        """Something is printed while it can still be lost, as by an early acknowledgement."""
        printed = self._space.recording.output_size_at
        return printed(self._points[subject.last]) > printed(self._log.units[subject.number].point)

    def _minus_one_call(self) -> Iterable[Group]:
        changes = [0] * (len(self._points) + 1)
        positions: dict[Hashable, list[int]] = {}
        for position, call in enumerate(self._calls):
            changes[call.first] += 1
            changes[call.last + 1] -= 1
            positions.setdefault(call.kind, []).append(position)
        self.sizes[3] += sum(count * (count - 1) // 2 for count in accumulate(changes))
        firsts = [call.first for call in self._calls]

        def overtakers(lost: _Subject) -> range:
            """The positions of the later calls that are made while this one can be lost."""
            after = bisect_right(self._calls, lost.number, key=lambda call: call.number)
            return range(after, bisect_right(firsts, lost.last))

        def pairs(lost: _Subject, among: list[int]) -> Iterator[Group]:
            span = overtakers(lost)
            low = bisect_left(among, span.start)
            for index in spread(bisect_left(among, span.stop) - low):
                kept = self._calls[among[low + index]]
                yield _pair_group(
                    lost, kept, self._points_between(kept.first, min(kept.last, lost.last))
                )

        def group(lost_calls: list[_Subject], among: list[int]) -> Group:
            return in_rounds(in_rounds(pairs(lost, among)) for lost in self._by_promise(lost_calls))

        def groups(own: list[int]) -> Iterator[Group]:
            lost_calls, seen, scanned = [self._calls[position] for position in own], set(), 0
            for span in map(overtakers, lost_calls):
                for position in range(max(span.start, scanned), span.stop):
                    if (kind := self._calls[position].kind) not in seen:
                        seen.add(kind)
                        yield group(lost_calls, positions[kind])
                scanned = max(scanned, span.stop)

        return in_rounds(map(groups, positions.values()))

    def _by_promise(self, subjects: Sequence[_Subject]) -> Iterator[_Subject]:
        """The one that stays losable longest, so that most is lost; the first, last and rest."""

        def exposure(index: int) -> int:
            return self._log.starts[self._points[subjects[index].last]] - subjects[index].number

        for index in spread(len(subjects), max(range(len(subjects)), key=exposure)):
            yield subjects[index]

    def _points_between(self, first: int, last: int) -> Iterator[int]:
        """The last comes first: there the most has been promised."""
        return (self._points[last - back] for back in spread(last - first + 1))


def _last_of_each_output(recording: Recording) -> Iterator[int]:
    """The last crash point at which each amount of output stands. Later output may take a promise
    back, so the next sync does not stand in for it."""
    for point in range(1, recording.end):
        if 0 < recording.output_size_at(point) < recording.output_size_at(point + 1):
            yield point


def _removals_forced_at(space: Space) -> dict[InodeId, int]:
    """The sync after which an inode has a name in no world, so that its units no longer matter.

    Otherwise a journal's unsynced chown would stay losable through every later transaction.
    """
    log, final, gone_at = space.log, space.recording.final, dict[InodeId, int]()
    for entry, chain in log.entries.items():
        holder = log.histories[entry[0]].base.entries.get(entry[1])
        for number in chain:
            unit = log.units[number]
            assert isinstance(unit, Name)
            if holder is not None and not final[holder].links:
                gone_at[holder] = max(gone_at.get(holder, 0), unit.forced_at)
            holder = dict(unit.changes)[entry]
    return gone_at


def _forced_only_group(points: list[int]) -> Group:
    return (Candidate(0, points[index], 0, "", 0) for index in spread(len(points)))


def _pair_group(lost: _Subject, kept: _Subject, points: Iterable[int]) -> Group:
    return (Candidate(3, point, 0, lost.lane, kept.number, lost.number) for point in points)
