"""Make a set of units legal: keeping a unit adds its needs, losing one drops its dependants."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Callable, Iterable, Sequence
from functools import cached_property

from sideeye.faults.power_loss.bits import Mask, mask_of
from sideeye.faults.power_loss.units import NEVER, Unit

_SEGMENT_OPS = 256
_FRONTIER_MAX = 32
_REMEMBERED_MAX = 1024


class Graph:
    """Forced units are outside every answer: they cannot be lost, and they follow nothing."""

    def __init__(self, units: Sequence[Unit]) -> None:
        self._units = units
        forced = [number for number, unit in enumerate(units) if unit.forced_at != NEVER]
        self._by_forcing = sorted(forced, key=self._forced_at)
        self._forced_count, self._forced = 0, 0
        self._needs = _Walk(units, self._needs_of, max)
        self._dependants = _Walk(units, self._dependants_of, min)

    def forced(self, point: int) -> Mask:
        count = bisect_left(self._by_forcing, point, key=self._forced_at)
        if count != self._forced_count:
            low, high = sorted((count, self._forced_count))
            self._forced ^= mask_of(self._by_forcing[low:high])
            self._forced_count = count
        return self._forced

    def with_needs(self, numbers: Iterable[int], point: int) -> Mask:
        return self._needs.reach(numbers, point, len(self._units))

    def with_dependants(self, numbers: Iterable[int], point: int, stop: int) -> Mask:
        return self._dependants.reach(numbers, point, stop)

    def _forced_at(self, number: int) -> int:
        return self._units[number].forced_at

    def _needs_of(self, number: int, point: int) -> Iterable[int]:
        return self._units[number].bound_to(point)

    def _dependants_of(self, number: int, point: int) -> Iterable[int]:
        needed_by, followed_by = self._reverse_edges
        yield from needed_by.get(number, ())
        yield from (n for n in followed_by.get(number, ()) if number in self._needs_of(n, point))

    @cached_property
    def _reverse_edges(self) -> tuple[dict[int, list[int]], dict[int, list[int]]]:
        needed_by: dict[int, list[int]] = {}
        followed_by: dict[int, list[int]] = {}
        for number, unit in enumerate(self._units):
            for need in unit.needs + unit.follows_own:
                needed_by.setdefault(need, []).append(number)
            for need in unit.follows + unit.follows_elsewhere:
                followed_by.setdefault(need, []).append(number)
        return needed_by, followed_by


class _Walk:
    """Reachability in one direction, a segment of the log at a time.

    No edge leads back to a segment that was passed. Walks along one long chain soon have the same
    frontier, so what lies beyond a frontier is remembered and a walk costs a segment, not the log.
    """

    def __init__(
        self,
        units: Sequence[Unit],
        edges: Callable[[int, int], Iterable[int]],
        nearest: Callable[[Iterable[int]], int],
    ) -> None:
        self._units, self._edges, self._nearest = units, edges, nearest
        self._beyond: dict[frozenset[int], Mask] = {}
        self._valid_for = (0, 0)

    def reach(self, numbers: Iterable[int], point: int, stop: int) -> Mask:
        if self._valid_for != (point, stop) or len(self._beyond) > _REMEMBERED_MAX:
            self._beyond, self._valid_for = {}, (point, stop)
        waiting: dict[int, set[int]] = {}
        self._queue(numbers, waiting, point, stop)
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

    def _queue(
        self, numbers: Iterable[int], waiting: dict[int, set[int]], point: int, stop: int
    ) -> None:
        for number in numbers:
            unit = self._units[number]
            if number < stop and unit.forced_at >= point:
                waiting.setdefault(unit.point // _SEGMENT_OPS, set()).add(number)

    def _cross(self, segment: int, waiting: dict[int, set[int]], point: int, stop: int) -> set[int]:
        found: set[int] = set()
        while fresh := waiting.pop(segment, found) - found:
            found |= fresh
            for number in fresh:
                self._queue(self._edges(number, point), waiting, point, stop)
        return found


def _small_union(waiting: dict[int, set[int]]) -> frozenset[int] | None:
    if len(waiting) > _FRONTIER_MAX or sum(map(len, waiting.values())) > _FRONTIER_MAX:
        return None
    return frozenset().union(*waiting.values())
