"""Lazy orders in which any beginning is a fair sample."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import TypeVar

T = TypeVar("T")


def in_rounds(groups: Iterable[Iterable[T]]) -> Iterator[T]:
    """One of each group, then another of each. A group is not touched before its first turn."""
    turn: Iterable[Iterator[T]] = map(iter, groups)
    while turn:
        alive = []
        for group in turn:
            for item in group:
                yield item
                alive.append(group)
                break
        turn = alive


def spread(count: int, favourite: int = 0) -> Iterator[int]:
    """Each index once: the favourite, the first, the last, then into ever smaller gaps."""
    leading = dict.fromkeys((favourite, 0, count - 1) if count > 0 else ())
    yield from leading
    stride = 1 << count.bit_length()
    while stride > 1:
        yield from (index for index in range(stride // 2, count, stride) if index not in leading)
        stride //= 2
