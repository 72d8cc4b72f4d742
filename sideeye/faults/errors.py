"""Full disks and I/O errors: which calls to fail in a live run, and what a failed sync leaves."""

from __future__ import annotations

import errno
from typing import Literal

from sideeye.faults.allocation import Allocation
from sideeye.faults.power_loss.bits import mask_of
from sideeye.faults.power_loss.rules import BLOCK_BYTES, RULES
from sideeye.faults.power_loss.space import Space
from sideeye.model.define import Filesystem
from sideeye.model.effects import Atomic, Create, FailedSync, Reserve, Write
from sideeye.model.op import Op, OpKind
from sideeye.model.recording import Injection, Recording
from sideeye.model.tree import Tree

_MAKE_AN_INODE = frozenset({OpKind.OPEN, OpKind.MKDIR, OpKind.SYMLINK, OpKind.MKNOD, OpKind.BIND})


def injections(
    recording: Recording, fault: Literal["disk-full", "io-error"], filesystem: Filesystem
) -> list[Injection]:
    """For each call that can fail so: from then on and once, each whole and after a short write."""
    full = fault == "disk-full"
    plans, disk = [], Allocation(recording.initial, RULES[filesystem])
    for point, op in enumerate(recording.ops, 1):
        if op.errno == 0:
            plans += [
                Injection(
                    point=point,
                    errno=errno.ENOSPC if full else errno.EIO,
                    lasting=lasting,
                    short_bytes=short_bytes,
                    overwrites_need_space=full and RULES[filesystem].overwrites_need_space,
                )
                for short_bytes in (_full_disk_lengths(op, disk) if full else _eio_lengths(op))
                for lasting in (True, False)
            ]
        if full:
            disk.take(op)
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
    return [0] if write is None or _is_atomic(op) else _up_to_a_block_bound(write)


def _full_disk_lengths(op: Op, disk: Allocation) -> list[int]:
    if op.kind is OpKind.FALLOCATE:
        reserved = [effect for effect in op.effects if isinstance(effect, Reserve)]
        return [] if reserved and disk.is_reserved(reserved[0]) else [0]
    if op.kind in _MAKE_AN_INODE:
        return [0] if any(isinstance(effect, Create) for effect in op.effects) else []
    if op.kind in (OpKind.RENAME, OpKind.LINK):
        return [0] if disk.name_needs_space(op) else []
    write = _write_of(op)
    if write is None or (start := disk.first_byte_needing_space(op)) is None:
        return []
    if _is_atomic(op):
        return [0]
    return _up_to_a_block_bound(write) if start == write.offset else [start - write.offset]


def _is_atomic(op: Op) -> bool:
    """Such a write never falls short."""
    return any(isinstance(effect, Atomic) for effect in op.effects)


def _write_of(op: Op) -> Write | None:
    writes = [effect for effect in op.effects if isinstance(effect, Write) and effect.length]
    return writes[0] if writes and op.kind is OpKind.WRITE else None


def _up_to_a_block_bound(write: Write) -> list[int]:
    to_bound = BLOCK_BYTES - write.offset % BLOCK_BYTES
    return [0, to_bound] if to_bound < write.length else [0]
