"""Which reads to fail, and with what."""

from __future__ import annotations

import errno
from collections.abc import Sequence

from sideeye.model.op import READ_KINDS, Op, OpKind

LIKE_READS_MAX = 8


def errors_of(op: Op) -> tuple[int, ...]:
    """Only an open needs a descriptor, and only an open asks for permission to read."""
    if op.kind is OpKind.OPEN_READ:
        return errno.EIO, errno.EMFILE, errno.EACCES
    return (errno.EIO,) if op.kind in READ_KINDS else ()


def thinned(ops: Sequence[Op], points: Sequence[int]) -> list[int]:
    """Of the calls of one kind on one path: the first, the last, and an even spread between."""
    alike: dict[tuple[OpKind, bytes], list[int]] = {}
    for point in points:
        alike.setdefault((ops[point - 1].kind, ops[point - 1].path), []).append(point)
    steps = LIKE_READS_MAX - 1
    return sorted(
        {run[n * (len(run) - 1) // steps] for run in alike.values() for n in range(steps + 1)}
    )
