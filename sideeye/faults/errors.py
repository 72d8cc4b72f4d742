"""Full disks and I/O errors: which calls to fail in a live run, and what a failed sync leaves."""

from __future__ import annotations

import errno
from typing import Literal

from sideeye.faults.power_loss.bits import mask_of
from sideeye.faults.power_loss.live_inode import blocks_of
from sideeye.faults.power_loss.rules import BLOCK_BYTES, RULES
from sideeye.faults.power_loss.space import Space
from sideeye.faults.power_loss.units import extents_within
from sideeye.model.content import Content
from sideeye.model.define import Filesystem
from sideeye.model.effects import Create, FailedSync, Write
from sideeye.model.op import Op, OpKind
from sideeye.model.recording import Injection, Recording
from sideeye.model.tree import Tree

# A rename, link, unlink or fsync was seen to work on a full disk.
_MAKE_AN_INODE = frozenset({OpKind.OPEN, OpKind.MKDIR, OpKind.SYMLINK, OpKind.MKNOD, OpKind.BIND})


def injections(
    recording: Recording, fault: Literal["disk-full", "io-error"], filesystem: Filesystem
) -> list[Injection]:
    """For each call that can fail so: from then on and once, each whole and after a short write."""
    full = fault == "disk-full"
    overwrites_need_space = full and RULES[filesystem].overwrites_need_space
    plans, tree = [], recording.initial
    for point, op in enumerate(recording.ops, 1):
        if op.errno == 0:
            placed = (
                _full_disk_lengths(op, tree, overwrites_need_space) if full else _eio_lengths(op)
            )
            plans += [
                Injection(
                    point=point,
                    errno=errno.ENOSPC if full else errno.EIO,
                    lasting=lasting,
                    short_bytes=short_bytes,
                    overwrites_need_space=overwrites_need_space,
                )
                for short_bytes in placed
                for lasting in (True, False)
            ]
        if full and not overwrites_need_space:
            tree = op.apply(tree)
    return plans


def evicted_tree(live: Recording, filesystem: Filesystem = "posix") -> Tree | None:
    """The final tree once the kernel has forgotten the data that failed syncs dropped."""
    if not any(isinstance(effect, FailedSync) for op in live.ops for effect in op.effects):
        return None
    space = Space(live, filesystem, strict=False)
    if not space.log.dropped:
        return None
    return space.trees.tree(space.losing(live.end, mask_of(space.log.dropped)).kept)


def _eio_lengths(op: Op) -> list[int]:
    """How many bytes the call may place before it fails; none at all if it cannot fail."""
    # A store is no call, and sync(2) has no way to report an error.
    if op.kind is OpKind.STORE or op.syscall == "sync":
        return []
    write = _write_of(op)
    return [0] if write is None else _up_to_a_block_bound(write)


def _full_disk_lengths(op: Op, tree: Tree, overwrites_need_space: bool) -> list[int]:
    if op.kind is OpKind.FALLOCATE:
        return [0]
    if op.kind in _MAKE_AN_INODE:
        return [0] if any(isinstance(effect, Create) for effect in op.effects) else []
    write = _write_of(op)
    if write is None:
        return []
    if overwrites_need_space:
        return _up_to_a_block_bound(write)
    content, end = tree[write.inode].content, write.offset + write.length
    block = next((b for b in blocks_of(write.offset, end) if not _is_allocated(content, b)), None)
    if block is not None and block * BLOCK_BYTES > write.offset and write.offset < content.size:
        return [block * BLOCK_BYTES - write.offset]
    return _up_to_a_block_bound(write) if block is not None or end > content.size else []


def _write_of(op: Op) -> Write | None:
    writes = [effect for effect in op.effects if isinstance(effect, Write) and effect.length]
    return writes[0] if writes and op.kind is OpKind.WRITE else None


def _up_to_a_block_bound(write: Write) -> list[int]:
    to_bound = BLOCK_BYTES - write.offset % BLOCK_BYTES
    return [0, to_bound] if to_bound < write.length else [0]


def _is_allocated(content: Content, block: int) -> bool:
    return any(extents_within(content, block * BLOCK_BYTES, (block + 1) * BLOCK_BYTES))
