"""The ops of one run as a recording stores them, and back."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import get_args

import msgspec
from msgspec import Raw, Struct

from sideeye.formats.archive import decoded_member
from sideeye.formats.chunks import ChunkReader, ChunkTable, Damaged
from sideeye.formats.manifest import Count, Stored, StoredContent, StoredNode
from sideeye.formats.trees import TreeReader, is_plain_name, stored_node
from sideeye.model.content import BLOCK_SIZE, Block, Content, Extent
from sideeye.model.effects import Create, Effect, Write
from sideeye.model.op import Op, OpKind

_PLAIN_EFFECTS: dict[str, type[Effect]] = {
    effect.__name__: effect for effect in get_args(Effect) if effect not in (Create, Write)
}
"""These are stored with the model's own class and field names."""


class _StoredCreate(Stored, frozen=True):
    inode: Count
    node: StoredNode


class _StoredWrite(Stored, frozen=True):
    inode: Count
    offset: Count
    length: Count


class _StoredOp(Struct, array_like=True, gc=False):
    kind: OpKind
    path: bytes
    effects: tuple[tuple[str, Raw], ...]
    new_path: bytes | None
    errno: int
    syscall: str
    pid: int
    tid: int
    program: Count
    output_size: Count
    time_ns: int
    injected: bool


class StoredOps(Stored, frozen=True, kw_only=True):
    programs: tuple[tuple[bytes, ...], ...]
    """Each distinct argv."""
    written: StoredContent
    """The data of every write, end to end."""
    ops: tuple[_StoredOp, ...]


def stored_ops(ops: Sequence[Op], table: ChunkTable) -> StoredOps:
    programs: dict[tuple[bytes, ...], int] = {}
    stored = tuple(
        _StoredOp(
            op.kind,
            op.path,
            tuple(_stored_effect(effect, table) for effect in op.effects),
            op.new_path,
            op.errno,
            op.syscall,
            op.pid,
            op.tid,
            programs.setdefault(op.argv, len(programs)),
            op.output_size,
            op.time_ns,
            op.injected,
        )
        for op in ops
    )
    writes = [effect for op in ops for effect in op.effects if isinstance(effect, Write)]
    size = sum(write.length for write in writes)
    written = table.add(Content.from_blocks(size, enumerate(_end_to_end(writes))))
    return StoredOps(programs=tuple(programs), written=written, ops=stored)


def read_ops(stored: StoredOps, chunks: ChunkReader, trees: TreeReader) -> tuple[Op, ...]:
    if any(op.program >= len(stored.programs) for op in stored.ops):
        raise Damaged("an op names a program that is not listed")
    effects = _EffectReader(chunks.content(stored.written), trees)
    return tuple(
        Op(
            op.kind,
            op.path,
            tuple(effects.next(name, fields) for name, fields in op.effects),
            new_path=op.new_path,
            errno=op.errno,
            syscall=op.syscall,
            pid=op.pid,
            tid=op.tid,
            argv=stored.programs[op.program],
            output_size=op.output_size,
            time_ns=op.time_ns,
            injected=op.injected,
        )
        for op in stored.ops
    )


def _stored_effect(effect: Effect, table: ChunkTable) -> tuple[str, Raw]:
    fields: Struct = effect
    if isinstance(effect, Create):
        fields = _StoredCreate(effect.inode, stored_node(effect.node, table))
    elif isinstance(effect, Write):
        fields = _StoredWrite(effect.inode, effect.offset, effect.length)
    return type(effect).__name__, Raw(msgspec.json.encode(fields))


def _end_to_end(writes: Sequence[Write]) -> Iterator[Block]:
    extents: list[Extent] = []
    filled = 0
    for write in writes:
        done = 0
        while done < write.length:
            count = min(write.length - done, BLOCK_SIZE - filled)
            extents.append(Extent(filled, filled + count, write.source, write.source_offset + done))
            done, filled = done + count, filled + count
            if filled == BLOCK_SIZE:
                yield Block(tuple(extents))
                extents, filled = [], 0
    if extents:
        yield Block(tuple(extents))


class _EffectReader:
    """Reads effects in their order, since each write takes the next bytes of `written`."""

    def __init__(self, written: Content, trees: TreeReader) -> None:
        self._written = written
        self._trees = trees
        self._position = 0

    def next(self, name: str, fields: Raw) -> Effect:
        if name == "Create":
            create = decoded_member(fields, _StoredCreate, name)
            return Create(create.inode, self._trees.node(create.node))
        if name == "Write":
            write = decoded_member(fields, _StoredWrite, name)
            start, self._position = self._position, self._position + write.length
            if self._position > self._written.size:
                raise Damaged("a write has no data")
            return Write(write.inode, write.offset, write.length, self._written, start)
        if name not in _PLAIN_EFFECTS:
            raise Damaged(f"an op has the unknown effect {name}")
        effect = decoded_member(fields, _PLAIN_EFFECTS[name], name)
        for field in ("name", "new_name", "other_name"):
            if hasattr(effect, field) and not is_plain_name(getattr(effect, field)):
                raise Damaged("an op makes a name that points outside the state")
        return effect
