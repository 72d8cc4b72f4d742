"""Sets of unit numbers as the bits of an int: 100,000 units take 12 KB and a microsecond."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterator

Mask = int
Ranges = tuple[tuple[int, int], ...]

_RUN = re.compile("1+")


def below(stop: int) -> Mask:
    return (1 << stop) - 1


def between(start: int, stop: int) -> Mask:
    return below(stop - start) << start


def lowest(mask: Mask) -> int:
    return (mask & -mask).bit_length() - 1


def mask_of(numbers: Collection[int]) -> Mask:
    if not numbers:
        return 0
    low = min(numbers)
    digits = bytearray(b"0" * (max(numbers) - low + 1))
    for number in numbers:
        digits[number - low] = 0x31
    return int(digits[::-1], 2) << low


def runs(mask: Mask) -> Iterator[tuple[int, int]]:
    """Half-open ranges, in order."""
    if mask:
        low = lowest(mask)
        for run in _RUN.finditer(bin(mask >> low)[:1:-1]):
            yield low + run.start(), low + run.end()


def members(mask: Mask) -> Iterator[int]:
    for start, stop in runs(mask):
        yield from range(start, stop)
