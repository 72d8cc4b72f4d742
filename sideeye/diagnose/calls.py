"""An op as a report shows it."""

from __future__ import annotations

import errno

from sideeye.model.effects import Create, Effect, Punch, Resize, SetAttributes, Write
from sideeye.model.finding import Call
from sideeye.model.op import Op, OpKind
from sideeye.model.text import counted, decoded


def describe_call(point: int, op: Op) -> Call:
    return Call(
        point=point,
        op=op.kind.value,
        path=decoded(op.path) or ".",
        new_path=None if op.new_path is None else decoded(op.new_path) or ".",
        detail=_detail(op),
        error=error_name(op.errno) if op.errno else None,
        pid=op.pid,
        tid=op.tid,
    )


def error_name(number: int) -> str:
    return errno.errorcode.get(number, f"errno {number}")


def _detail(op: Op) -> str:
    if op.kind in (OpKind.FSYNC, OpKind.SYNC):
        return op.syscall if op.syscall != op.kind.value else ""
    if writes := [effect for effect in op.effects if isinstance(effect, Write)]:
        size = counted(sum(write.length for write in writes), "byte")
        where = f"at {writes[0].offset:,}" if len(writes) == 1 else f"in {len(writes):,} places"
        return f"{size} {where}" + (", cut short" if op.injected else "")
    if op.kind is OpKind.WRITE and not op.errno:
        return "0 bytes"
    return next(filter(None, (_effect_detail(op.kind, effect) for effect in op.effects)), "")


def _effect_detail(kind: OpKind, effect: Effect) -> str:
    match effect:
        case Create() if kind is OpKind.OPEN:
            return "creates"
        case Create(node=node) if kind is OpKind.SYMLINK:
            return f"to {decoded(node.content.read())}"
        case Resize(size=size):
            return "truncates" if kind is OpKind.OPEN else f"to {counted(size, 'byte')}"
        case Punch(offset=offset, length=length):
            return f"zeroes {counted(length, 'byte')} at {offset:,}"
        case SetAttributes(mode=int(mode)) if kind is OpKind.CHMOD:
            return f"to {mode:04o}"
    return ""
