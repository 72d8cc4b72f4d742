"""Describe a crash point by the ops before it, and find it again in a fresh recording."""

from __future__ import annotations

import os
from collections.abc import Iterable, Sequence
from hashlib import sha256

from sideeye.model.case import Case, Landmark
from sideeye.model.op import LEGACY_KINDS, Op
from sideeye.model.order import SYNC_KINDS, is_ordered, is_unknown, named_paths
from sideeye.model.recording import Recording

START, END = "(start)", "(end)"
_PATHS_MAX = 200
_FNV_BASIS, _FNV_PRIME = 0xCBF29CE484222325, 0x100000001B3


def prefix_hash(ops: Iterable[Op]) -> str:
    """FNV-1a over the ops' names, each followed by 0x1f."""
    value = _FNV_BASIS
    for op in ops:
        for byte in op.kind.encode() + b"\x1f":
            value = (value ^ byte) * _FNV_PRIME & 0xFFFFFFFFFFFFFFFF
    return f"{value:016x}"


def neighbours(ops: Sequence[Op], point: int) -> tuple[Op | None, Op | None]:
    """The op that completed last, and the one that never ran."""
    return ops[point - 2] if point > 1 else None, ops[point - 1] if point <= len(ops) else None


def absolute(state: str, op: Op | None) -> str:
    return "" if op is None else os.path.join(state, os.fsdecode(op.path)).rstrip("/")


def landmark(ops: Sequence[Op], point: int) -> Landmark:
    steady = [at for at, op in enumerate(ops[: point - 1], 1) if _is_steady(op)]
    return Landmark(
        steady_ops=len(steady),
        ops_since=point - 1 - (steady[-1] if steady else 0),
        shape=_shape(ops[at - 1] for at in steady),
        paths=tuple(map(os.fsdecode, _paths_up_to(ops, point))),
    )


def find_point(case: Case, recording: Recording) -> int | None:
    if case.landmark is None:
        return _find_legacy_point(case, recording.ops)
    mark, ops = case.landmark, recording.ops
    steady = [0, *(at for at, op in enumerate(ops, 1) if _is_steady(op)), recording.end]
    if mark.steady_ops > len(steady) - 2 or mark.steady_ops < 0:
        return None
    if _shape(ops[at - 1] for at in steady[1 : mark.steady_ops + 1]) != mark.shape:
        return None
    first, last = steady[mark.steady_ops] + 1, steady[mark.steady_ops + 1]
    named = named_paths(ops)

    def is_path(now: bytes, then: bytes) -> bool:
        return now == then or is_unknown(then, recording.initial, named)

    def is_op(op: Op | None, kind: str, path: str) -> bool:
        if op is None or op.kind.value != kind:
            return op is None and kind in (START, END)
        then = os.fsencode(path).removeprefix(os.fsencode(case.define.state))
        return is_path(op.path.lstrip(b"/"), then.lstrip(b"/"))

    def leads_there(point: int) -> bool:
        after, before = neighbours(ops, point)
        if (
            point == first
            and not mark.ops_since
            and not is_op(after, case.after_class, case.after_path)
        ):
            return False
        return is_op(before, case.before_class, case.before_path) and all(
            map(is_path, _paths_up_to(ops, point), map(os.fsencode, mark.paths))
        )

    nearest = sorted(range(first, last + 1), key=lambda at: abs(at - first - mark.ops_since))
    return next(filter(leads_there, nearest), None)


def _paths_up_to(ops: Sequence[Op], point: int) -> list[bytes]:
    """Those inside the state: another checkout has other outside paths."""
    leading = (*filter(_is_steady, ops[: point - 1]), *ops[point - 1 : point])
    paths = dict.fromkeys(path for op in leading for path in op.paths if not path.startswith(b"/"))
    return list(paths)[-_PATHS_MAX:]


def _find_legacy_point(case: Case, ops: Sequence[Op]) -> int | None:
    points = [at for at, op in enumerate(ops, 1) if op.kind in LEGACY_KINDS]
    counted = [ops[at - 1] for at in points]
    if len(counted) != case.ops_total or not 1 <= case.point <= len(counted) + 1:
        return None
    after, before = neighbours(counted, case.point)
    classes = (after.kind.value if after else START, before.kind.value if before else END)
    if classes != (case.after_class, case.before_class):
        return None
    if prefix_hash(counted[: case.point]) != case.prefix_hash:
        return None
    return points[case.point - 1] if before else len(ops) + 1


def _is_steady(op: Op) -> bool:
    return is_ordered(op) and op.kind not in SYNC_KINDS


def _shape(ops: Iterable[Op]) -> str:
    numbers: dict[bytes, int] = {}
    digest = sha256()
    for op in ops:
        paths = [numbers.setdefault(path, len(numbers)) for path in op.paths]
        digest.update(b"%b%a" % (op.kind.encode(), paths))
    return digest.hexdigest()[:16]
