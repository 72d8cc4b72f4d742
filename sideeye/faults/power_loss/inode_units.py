"""DATA, GROW, TRUNC and ATTR units: what one call changes in one inode."""

from __future__ import annotations

from sideeye.faults.power_loss.ledger import Ledger
from sideeye.faults.power_loss.live_inode import LiveInode, blocks_of
from sideeye.faults.power_loss.rules import BLOCK_BYTES
from sideeye.faults.power_loss.units import Attr, Data, Grow, Trunc
from sideeye.model.effects import Punch, Resize, SetAttributes, SetTimes, Write
from sideeye.model.tree import InodeId

NO_BLOCK = -1
"""Stands for the block of a GROW that only a sync of the whole file forces."""
_INLINE_BYTES_MAX = 2048
"""btrfs keeps a file this small in its metadata, where a truncation is exact."""


def add_write(ledger: Ledger, write: Write) -> None:
    live, end = ledger.inode(write.inode), write.offset + write.length
    old_size, older_data = live.size, live.oldest_unsynced
    if (
        old_size % BLOCK_BYTES
        and write.length
        and write.offset // BLOCK_BYTES > old_size // BLOCK_BYTES
    ):
        _round_up(ledger, write.inode)
    for block in blocks_of(write.offset, end):
        number = _add_data(ledger, write, block, end)
        size = min(end, (block + 1) * BLOCK_BYTES)
        if size > live.size:
            live.size = size
            add_grow(ledger, write.inode, size, block, number)
    if ledger.rules.copy_on_write and write.length:
        _carry_size(ledger, write, live.size > old_size, older_data)


def add_atomic_write(ledger: Ledger, write: Write) -> None:
    """Needs only point backwards, so the first DATA decides for all: it needs what any of them
    does, and the others need it."""
    live, end = ledger.inode(write.inode), write.offset + write.length
    blocks = blocks_of(write.offset, end)
    first, *others = (_add_data(ledger, write, block, end) for block in blocks)
    leader = ledger.log.data(first)
    leader.whole_with = first
    leader.needs += tuple(need for number in others for need in ledger.units[number].needs)
    for unit in map(ledger.log.data, others):
        unit.whole_with, unit.needs = first, (first,)
    live.history.atomic.setdefault(blocks[0], set()).update(blocks)
    if end > live.size:
        live.size = end
        add_grow(ledger, write.inode, end, blocks[-1], first)


def _carry_size(ledger: Ledger, write: Write, grew: bool, older_data: int | None) -> None:
    """btrfs takes the size from memory whenever any write to the file finishes."""
    live, log = ledger.live[write.inode], ledger.log
    if grew:
        live.last_growth = live.history.sizes[-1]
        if older_data is not None or live.padded:
            log.early_grows.append(add_grow(ledger, write.inode, live.size, NO_BLOCK, older_data))
    else:
        live.last_overwrite = live.unsynced_data[write.offset // BLOCK_BYTES]
    if live.last_growth is not None and live.last_overwrite not in (None, older_data):
        carried = add_grow(ledger, write.inode, live.size, NO_BLOCK, live.last_overwrite)
        log.carried_grows[carried] = live.last_growth
        live.last_growth = None


def add_punch(ledger: Ledger, punch: Punch) -> list[int]:
    live = ledger.inode(punch.inode)
    end = min(punch.offset + punch.length, live.size)
    blocks = live.blocks_with_data(blocks_of(punch.offset, end))
    return [_add_data(ledger, punch, block, end) for block in blocks]


def add_grow(ledger: Ledger, inode: InodeId, size: int, block: int, data: int | None) -> int:
    """`data` is the DATA whose arrival on disk would record the size."""
    live, rules = ledger.live[inode], ledger.rules
    needs = live.last_trunc + (ledger.last_meta if rules.journal else [])
    if rules.size_waits_for_data and data is not None:
        needs.append(data)
    number = ledger.add(Grow(inode=inode, size=size), needs, ledger.transaction(inode))
    live.history.sizes.append(number)
    live.history.stamps.append(number)
    live.unsynced_grows.setdefault(block, []).append(number)
    live.unlogged_content.append(number)
    if rules.auto_da_alloc:
        live.delayed_grows.append(number)
    return number


def add_resize(ledger: Ledger, resize: Resize) -> None:
    live, size, rules = ledger.inode(resize.inode), resize.size, ledger.rules
    needs, shrinks = live.last_trunc[:], size < live.size
    # The rest of the last block is zeroed in the page cache, and written like any other data.
    inline = live.size <= _INLINE_BYTES_MAX
    has_tail = shrinks and not (rules.copy_on_write and inline)
    cuts_from = -(-size // BLOCK_BYTES) * BLOCK_BYTES if has_tail else size
    tail = Punch(resize.inode, size, cuts_from - size)
    if size > live.size:
        needs += live.zeroed_tail if rules.journal or live.cut_inline else []
        live.padded |= live.size % BLOCK_BYTES > 0
    elif has_tail and not rules.copy_on_write:
        was_clean = size // BLOCK_BYTES not in live.unsynced_data
        live.zeroed_tail, live.cut_inline = add_punch(ledger, tail), inline
        ledger.log.zeroed_tails += live.zeroed_tail
        if rules.orders_zeroed_tail and was_clean:
            needs += live.zeroed_tail
    unit = Trunc(inode=resize.inode, size=size, cuts_from=cuts_from)
    number = ledger.add_meta(unit, needs, ledger.transaction(resize.inode))
    live.history.sizes.append(number)
    live.history.stamps.append(number)
    live.unlogged_content.append(number)
    if shrinks:
        live.cut(number, cuts_from)
    if has_tail and rules.copy_on_write:
        live.zeroed_tail = add_punch(ledger, tail)
        for data in live.zeroed_tail:
            ledger.units[data].needs += (number,)
    live.last_trunc, live.last_growth, live.last_overwrite = [number], None, None
    live.size = live.promised_size = size


def add_attributes(ledger: Ledger, effect: SetAttributes | SetTimes) -> None:
    live = ledger.inode(effect.inode)
    history = live.history
    old = ledger.units[history.attrs[-1]] if history.attrs else history.base
    values = {name: getattr(old, name) for name in ("mode", "uid", "gid", "xattrs", "atime_ns")}
    values["mtime_ns"] = None
    for name in values:
        if (value := getattr(effect, name, None)) is not None:
            values[name] = value
    unit = Attr(inode=effect.inode, **values)
    number = ledger.add_meta(unit, history.attrs[-1:], ledger.transaction(effect.inode))
    history.attrs.append(number)
    live.unlogged_meta.append(number)
    live.unlisted_meta.append(number)
    if unit.mtime_ns is not None:
        history.stamps.append(number)


def _round_up(ledger: Ledger, inode: InodeId) -> None:
    """After a write beyond the last block, writing that block back records a size at its end.

    ext4 does so only for a block that it has yet to allocate.
    """
    live, rules = ledger.live[inode], ledger.rules
    block = live.size // BLOCK_BYTES
    data = live.unsynced_data.get(block)
    if not rules.copy_on_write and (data is not None or not rules.auto_da_alloc):
        add_grow(ledger, inode, (block + 1) * BLOCK_BYTES, NO_BLOCK, data)


def _add_data(ledger: Ledger, effect: Write | Punch, block: int, end: int) -> int:
    live, base = ledger.live[effect.inode], block * BLOCK_BYTES
    start, end = max(effect.offset, base), min(end, base + BLOCK_BYTES)
    versions = live.history.blocks.setdefault(block, [])
    previous = versions[-1] if versions else None
    follows = ledger.transaction(effect.inode)
    inherited = live.uncut_bytes(block, previous)
    write = effect if isinstance(effect, Write) else None
    unit = Data(
        inode=effect.inode,
        block=block,
        start=start - base,
        end=end - base,
        source=write.source if write else None,
        source_offset=write.source_offset + start - effect.offset if write else 0,
        previous=previous,
        inherited=inherited,
        allocated_by=_allocator(ledger, live, block, previous) if inherited else len(ledger.units),
    )
    number = ledger.add(unit, versions[-1:] + live.last_cut_below(end), follows)
    # The page still holds what a failed sync dropped, and is dirty again.
    while previous is not None and previous in ledger.log.dropped:
        ledger.log.dropped.remove(previous)
        previous = ledger.log.data(previous).previous
    versions.append(number)
    live.history.stamps.append(number)
    live.unsynced_data[block] = number
    live.unlogged_content.append(number)
    if live.oldest_unsynced is None:
        live.oldest_unsynced = number
    return number


def _allocator(ledger: Ledger, live: LiveInode, block: int, previous: int | None) -> int | None:
    """For the DATA that is about to be added."""
    if previous is None:
        return None if live.began_with_data(block) else len(ledger.units)
    before = ledger.log.data(previous)
    freed = before.source is None and before.end - before.start == BLOCK_BYTES
    return len(ledger.units) if freed else before.allocated_by
