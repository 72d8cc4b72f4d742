"""What a sync forces, what it may take along, and what a failed one drops."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Iterable

from sideeye.faults.power_loss.inode_units import NO_BLOCK, add_grow
from sideeye.faults.power_loss.ledger import Ledger
from sideeye.faults.power_loss.live_inode import LiveInode, blocks_of
from sideeye.faults.power_loss.rules import BLOCK_BYTES
from sideeye.faults.power_loss.tree_log import log_old_directories, log_synced_entries, log_units
from sideeye.faults.power_loss.units import NEVER
from sideeye.model.effects import Sync, SyncScope
from sideeye.model.tree import InodeId


def apply_sync(ledger: Ledger, sync: Sync, strict: bool) -> None:
    if sync.scope is SyncScope.EVERYTHING:
        _sync_everything(ledger)
        return
    live = ledger.inode(sync.inode)
    if live.is_directory:
        _sync_entries(ledger, live)
    elif sync.end is None:
        _sync_content(ledger, live)
    else:
        _sync_range(ledger, sync.inode, sync.start, min(sync.end, live.size))
        if ledger.rules.writes_whole:
            ledger.log.sent_by_range_sync |= dict.fromkeys(live.unlogged_content, ledger.point)
    whole = sync.scope is SyncScope.FULL or ledger.rules.fdatasync_is_fsync or live.is_directory
    if whole:
        _force(ledger, live.history.attrs[-1:])
    if not strict:
        _force(ledger, live.creation)
        _force_names(ledger, live, before=NEVER if whole else live.last_synced_size)
    log_units(ledger, live.unlogged_meta)
    log_units(ledger, live.unlogged_content)
    live.unsynced_cut = None
    log_old_directories(ledger, sync.inode)
    ledger.synced.add(sync.inode)


def drop_data(ledger: Ledger, inode: InodeId) -> None:
    """A failed sync marks the pages clean, so a later one has nothing to write."""
    live = ledger.inode(inode)
    for last in live.unsynced_data.values():
        number: int | None = last
        while number is not None and ledger.units[number].forced_at == NEVER:
            ledger.log.dropped.add(number)
            number = ledger.log.data(number).previous
    live.padded, live.last_growth, live.last_overwrite = False, None, None
    if ledger.rules.size_waits_for_data:
        live.unsynced_grows = {}
    live.unsynced_data, live.oldest_unsynced, live.zeroed_tail = {}, None, []


def _sync_everything(ledger: Ledger) -> None:
    for inode in ledger.touched:
        live = ledger.live[inode]
        _sync_content(ledger, live)
        _force_names(ledger, live, before=NEVER)
        _force(ledger, live.history.attrs[-1:])
        live.unsynced_cut, live.displaced = None, {}
    # A btrfs commit empties the log that synced inodes were kept in.
    ledger.touched, ledger.synced, ledger.listed, ledger.taken_along = set(), set(), set(), set()


def _sync_entries(ledger: Ledger, directory: LiveInode) -> None:
    _force(ledger, directory.unsynced_entries)
    if ledger.rules.directory_sync_commits:
        _force(ledger, ledger.last_meta)
    entries, directory.unsynced_entries = directory.unsynced_entries, []
    directory.displaced = {}
    log_synced_entries(ledger, entries)


def _sync_content(ledger: Ledger, live: LiveInode) -> None:
    _force_blocks(ledger, live, {*live.unsynced_data, *live.unsynced_grows})
    live.promised_size, live.oldest_unsynced = live.size, None
    live.padded, live.last_growth, live.last_overwrite = False, None, None


def _sync_range(ledger: Ledger, inode: InodeId, start: int, end: int) -> None:
    live, blocks = ledger.live[inode], blocks_of(start, end)
    if ledger.rules.copy_on_write:
        # After a truncation, btrfs syncs the whole file for any range.
        _force(ledger, live.zeroed_tail)
    if blocks and end > live.promised_size:
        _cover(ledger, inode, end)
    if len(blocks) > len(live.unsynced_data) + len(live.unsynced_grows):
        dirty = {*live.unsynced_data, *live.unsynced_grows}
        _force_blocks(ledger, live, [block for block in dirty if block in blocks])
    else:
        _force_blocks(ledger, live, blocks)


def _cover(ledger: Ledger, inode: InodeId, end: int) -> None:
    """A range below an unsynced size has no GROW of its own, yet writing it back makes one."""
    live, log, block = ledger.live[inode], ledger.log, (end - 1) // BLOCK_BYTES
    grows, data = live.unsynced_grows.get(block), live.unsynced_data.get(block)
    if not grows or grows[-1:] < live.last_trunc or log.size(grows[-1]) < end:
        placed = data is not None and log.data(data).allocated_by != data
        missed = placed and ledger.rules.range_sync_misses_size
        size = min(live.size, (block + 1) * BLOCK_BYTES)
        log.lesser_grows.add(add_grow(ledger, inode, size, NO_BLOCK if missed else block, data))
        if missed:
            return
    live.promised_size = end


def _force_blocks(ledger: Ledger, live: LiveInode, blocks: Iterable[int]) -> None:
    sizes = live.last_trunc[:]
    for block in blocks:
        sizes += live.unsynced_grows.pop(block, ())
        if block in live.unsynced_data:
            _force(ledger, [live.unsynced_data.pop(block)])
    _force(ledger, sizes)
    live.last_synced_size = max([live.last_synced_size, *sizes])
    if not live.unsynced_data:
        live.oldest_unsynced = None


def _force_names(ledger: Ledger, live: LiveInode, before: int) -> None:
    count = bisect_left(live.unsynced_names, before)
    _force(ledger, live.unsynced_names[:count])
    del live.unsynced_names[:count]


def _force(ledger: Ledger, numbers: Iterable[int]) -> None:
    pending = list(numbers)
    while pending:
        unit = ledger.units[pending.pop()]
        if unit.forced_at == NEVER:
            unit.forced_at = ledger.point
            pending += unit.needs
