"""Give the ops that were read their lasting data, and the mtimes that can still be learned."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import suppress

from msgspec.structs import replace

from sideeye.model.content import Source
from sideeye.model.effects import Effect, Exchange, Link, Punch, Rename, Resize, Unlink, Write
from sideeye.model.op import Op
from sideeye.model.tree import InodeId, Tree


def finished_ops(
    ops: list[Op], initial: Tree, draft: Source, lasting: Source, state: str
) -> tuple[tuple[Op, ...], Tree]:
    """The ops, reading from `lasting` instead of `draft`, and the tree that they lead to."""

    def rebound(effect: Effect) -> Effect:
        is_draft = isinstance(effect, Write) and effect.source is draft
        return replace(effect, source=lasting) if is_draft else effect

    ops = [replace(op, effects=tuple(map(rebound, op.effects))) for op in ops]
    final = _applied(ops, initial)
    for index, time_ns in _real_times(ops, final, os.fsencode(state)):
        ops[index] = replace(ops[index], time_ns=time_ns)
    return tuple(ops), _applied(ops, initial)


def _applied(ops: list[Op], tree: Tree) -> Tree:
    for op in ops:
        tree = op.apply(tree)
    return tree


def _real_times(ops: list[Op], final: Tree, state: bytes) -> Iterator[tuple[int, int]]:
    """A file still has the mtime that the last call to stamp it gave. Indexes such as git's hold
    on to that value."""
    last = {inode: index for index, op in enumerate(ops) for inode in _stamped(op)}
    for inode, index in last.items():
        if final[inode].stamped and (paths := final.paths(inode)):
            with suppress(OSError):
                yield index, os.lstat(state + b"/" + paths[0]).st_mtime_ns


def _stamped(op: Op) -> Iterator[InodeId]:
    for effect in op.effects:
        if isinstance(effect, Write | Punch | Resize):
            yield effect.inode
        elif isinstance(effect, Link | Unlink | Rename | Exchange):
            yield effect.parent
