"""Order a batch of worlds so that neighbours differ little.

Building, comparing and showing a world all cost what differs from the one before. Worlds keep
prefixes, give or take a call, so three counts of units tell nearly where each lies.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import groupby
from math import isqrt
from typing import NamedTuple, TypeVar

from sideeye.faults.power_loss.space import Space, Survivors

T = TypeVar("T")


class Place(NamedTuple):
    forced: int
    content: int
    """Unforced DATA and GROW."""
    meta: int


def place_of(space: Space, survivors: Survivors) -> Place:
    forced = space.graph.forced(survivors.point)
    free = survivors.kept & ~forced
    content = (free & space.content_units).bit_count()
    return Place(forced.bit_count(), content, free.bit_count() - content)


def route(stops: Sequence[tuple[Place, T]]) -> Iterator[T]:
    """Cut the first two counts into strips, and go up one strip and down the next. Stops at one
    place keep their order, or its reverse."""
    width = max((max(place) for place, _ in stops), default=0) // (isqrt(len(stops)) + 1) + 1

    def strip(stop: tuple[Place, T]) -> tuple[int, int]:
        row, column = stop[0].forced // width, stop[0].content // width
        return row, -column if row % 2 else column

    for turn, (_, within) in enumerate(groupby(sorted(stops, key=strip), strip)):
        ordered = [item for _, item in sorted(within, key=lambda stop: stop[0].meta)]
        yield from reversed(ordered) if turn % 2 else ordered
