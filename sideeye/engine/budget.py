"""Which worlds to judge when not all can be: a shard's share, a number of them, or a time."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from copy import copy
from itertools import takewhile
from typing import TypeVar

from sideeye.engine.deadline import Deadline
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

    def __init__(
        self,
        options: Options,
        faults: Sequence[str],
        position: int,
        orders: int,
        deadline: Deadline | None = None,
        *,
        more_follows: bool = False,
    ) -> None:
        """If `more_follows` for this order, it gets half of the order's time."""
        self._shard = options.shard or (1, 1)
        self._faults = faults
        self.aim: Callable[[WorldId], bool] | None = None
        """Which worlds of the fault in hand are wanted at all. The others are not skipped ones."""
        self.worlds = options.max_worlds and len(range(position, options.max_worlds, orders))
        self._deadline = deadline or Deadline()
        self._until = self._deadline.share_of_the_rest((orders - position) * (1 + more_follows))

    def of_second_run(self, used: int) -> Budget:
        """What is left after so many worlds. A second run is not divided among shards."""
        budget = copy(self)
        budget._shard, budget._faults = (1, 1), ()
        budget.worlds = self.worlds and max(1, self.worlds - used)
        return budget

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
        if self._until == math.inf:
            return items, len(items)
        return self.in_time(fault, coarse_to_fine(items)), len(items)

    def in_time(self, fault: str, items: Iterable[Item]) -> Iterator[Item]:
        """Stop at this fault's share of the time that is left."""
        deadline, faults = self._deadline, self._faults
        if self._until == math.inf:
            yield from items
            return
        sharing = len(faults) - faults.index(fault) if fault in faults else 1
        until = deadline.share_of_the_rest(sharing, self._until)
        yield from takewhile(lambda _: deadline.wants_worlds(until), items)
