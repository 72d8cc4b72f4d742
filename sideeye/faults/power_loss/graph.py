"""Make a set of units legal: keeping a unit adds its needs, losing one drops its dependants."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from functools import cached_property

from sideeye.faults.power_loss.bits import Mask, Passed, mask_of
from sideeye.faults.power_loss.units import NEVER, Unit

_SEGMENT_OPS = 256
_FRONTIER_MAX = 32
_REMEMBERED_MAX = 1024

_Steps = tuple[tuple[int, int, int], ...]
"""Each is a unit, the last crash point at which it is reached, and its segment."""


class Graph:
    """Forced units are outside every answer: they cannot be lost, and they follow nothing."""

    def __init__(self, units: Sequence[Unit]) -> None:
        self._units = units
        self._forced = Passed(
            {n: unit.forced_at for n, unit in enumerate(units) if unit.forced_at != NEVER}
        )

    def forced(self, point: int) -> Mask:
        return self._forced.before(point)

    def with_needs(self, numbers: Iterable[int], point: int) -> Mask:
        return self._needs.reach(numbers, point, len(self._units))

    def with_dependants(self, numbers: Iterable[int], point: int, stop: int) -> Mask:
        return self._dependants.reach(numbers, point, stop)

    def independent_of(self, kinds: tuple[type[Unit], ...]) -> Passed:
        """At each point, the units that survive if all of some kinds are lost that can be.

        Syncs only ever force units and waive edges, so each unit has one moment at which it
        comes free.
        """
        free_at: dict[int, int] = {}
        for number, unit in enumerate(self._units):
            bound_until = NEVER
            if not isinstance(unit, kinds):
                # The one edge that leads forwards is between the halves of a rename.
                edges = (min(free_at.get(need, 0), until) for need, until in unit.edges())
                bound_until = max(edges, default=0)
            free_at[number] = min(bound_until, unit.forced_at)
        return Passed(free_at)

    @cached_property
    def _needs(self) -> _Walk:
        return _Walk(self._units, lambda number: self._units[number].edges(), max)

    @cached_property
    def _dependants(self) -> _Walk:
        reverse: dict[int, list[tuple[int, int]]] = {}
        for number, unit in enumerate(self._units):
            for need, until in unit.edges():
                reverse.setdefault(need, []).append((number, until))
        return _Walk(self._units, lambda number: reverse.pop(number, ()), min)


class _Walk:
    """Reachability in one direction, a segment of the log at a time.

    No edge leads back to a segment that was passed. Walks along one long chain soon have the same
    frontier, so what lies beyond a frontier is remembered and a walk costs a segment, not the log.
    """

    def __init__(
        self,
        units: Sequence[Unit],
        edges: Callable[[int], Iterable[tuple[int, int]]],
        nearest: Callable[[Iterable[int]], int],
    ) -> None:
        self._units, self._edges, self._nearest = units, edges, nearest
        self._steps: list[_Steps | None] = [None] * len(units)
        self._beyond: dict[frozenset[int], Mask] = {}
        self._valid_for = (0, 0)

    def reach(self, numbers: Iterable[int], point: int, stop: int) -> Mask:
        if self._valid_for != (point, stop) or len(self._beyond) > _REMEMBERED_MAX:
            self._beyond, self._valid_for = {}, (point, stop)
        waiting: dict[int, set[int]] = {}
        for number in numbers:
            unit = self._units[number]
            if number < stop and unit.forced_at >= point:
                waiting.setdefault(unit.point // _SEGMENT_OPS, set()).add(number)
        trail: list[tuple[frozenset[int] | None, set[int]]] = []
        reached = 0
        while waiting:
            frontier = _small_union(waiting)
            if frontier is not None and frontier in self._beyond:
                reached = self._beyond[frontier]
                break
            trail.append((frontier, self._cross(self._nearest(waiting), waiting, point, stop)))
        for frontier, found in reversed(trail):
            reached |= mask_of(found)
            if frontier is not None:
                self._beyond[frontier] = reached
        return reached

    def _cross(self, segment: int, waiting: dict[int, set[int]], point: int, stop: int) -> set[int]:
        found = waiting.pop(segment)
        pending, steps = list(found), self._steps
        for number in pending:
            if (onwards := steps[number]) is None:
                onwards = steps[number] = self._steps_from(number)
            for other, until, its_segment in onwards:
                if until < point or other >= stop or other in found:
                    continue
                if its_segment == segment:
                    found.add(other)
                    pending.append(other)
                else:
                    waiting.setdefault(its_segment, set()).add(other)
        return found

    def _steps_from(self, number: int) -> _Steps:
        units = self._units
        return tuple(
            (other, min(until, units[other].forced_at), units[other].point // _SEGMENT_OPS)
            for other, until in self._edges(number)
        )


def _small_union(waiting: dict[int, set[int]]) -> frozenset[int] | None:
    if len(waiting) > _FRONTIER_MAX or sum(map(len, waiting.values())) > _FRONTIER_MAX:
        return None
    return frozenset().union(*waiting.values())
