"""Which worlds to judge when not all can be: a shard's share, a number of them, or a time."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import takewhile
from typing import TypeVar

from sideeye.model.options import Options
from sideeye.model.world import WorldId

Item = TypeVar("Item")
_FIRST_PASS = 8


def spread(items: Sequence[Item], most: int) -> Sequence[Item]:
    """At most `most`, from the middles of equal stretches."""
    if len(items) <= most:
        return items
    return [items[(2 * n + 1) * len(items) // (2 * most)] for n in range(most)]


def coarse_to_fine(items: Sequence[Item]) -> Iterator[Item]:
    """All items, in passes over the whole that grow denser, so that any start is well spread."""
    stride = 1
    while len(items) > stride * _FIRST_PASS:
        stride *= 2
    yield from items[::stride]
    while stride > 1:
        yield from items[stride // 2 :: stride]
        stride //= 2


class Budget:
    """One order's part of --max-worlds, for each fault, and of --time-budget, for all of them."""

    def __init__(self, options: Options, faults: Sequence[str], position: int, orders: int) -> None:
        self._shard = options.shard or (1, 1)
        self._faults = faults
        self.aim: Callable[[WorldId], bool] | None = None
        """Which worlds of the fault in hand are wanted at all. The others are not skipped ones."""
        self.worlds = options.max_worlds and len(range(position, options.max_worlds, orders))
        self._seconds_left = options.time_budget_s and options.time_budget_s / orders

    def share(self, items: Sequence[Item]) -> Sequence[Item]:
        """This shard's stretch."""
        index, count = self._shard
        return items[(index - 1) * len(items) // count : index * len(items) // count]

    def is_ours(self, position: int) -> bool:
        """For worlds whose number is not known beforehand."""
        index, count = self._shard
        return position % count == index - 1

    def choose(self, fault: str, items: Sequence[Item]) -> tuple[Iterable[Item], int]:
        """The items to judge, and how many they are if time allows."""
        if self.worlds is not None:
            items = spread(items, self.worlds)
        if self._seconds_left is None:
            return items, len(items)
        return self.in_time(fault, coarse_to_fine(items)), len(items)

    def in_time(self, fault: str, items: Iterable[Item]) -> Iterator[Item]:
        """Stop at this fault's share of the time that is left."""
        if self._seconds_left is None:
            yield from items
            return
        started = time.monotonic()
        share_s = self._seconds_left / (len(self._faults) - self._faults.index(fault))
        try:
            yield from takewhile(lambda _: time.monotonic() - started < share_s, items)
        finally:
            self._seconds_left -= time.monotonic() - started
