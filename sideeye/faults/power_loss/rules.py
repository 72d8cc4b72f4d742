"""The four filesystem models, as the few rules in which they differ."""

from __future__ import annotations

from msgspec import Struct

from sideeye.model.define import Filesystem

BLOCK_BYTES = 4096
SECTOR_BYTES = 512


class Rules(Struct, frozen=True, kw_only=True):
    journal: bool = False
    """META and GROW need all earlier META. Without one, names are logged directory by directory:
    a rename between two directories has two halves."""
    size_waits_for_data: bool = False
    auto_da_alloc: bool = False
    directory_sync_commits: bool = False
    transactions: bool = False
    """Every unit follows all earlier META."""
    fdatasync_is_fsync: bool = False
    copy_on_write: bool = False
    """No block is overwritten in place, so none tears. Finishing any write commits the size."""
    overwrites_need_space: bool = False
    range_sync_misses_size: bool = False
    """Syncing a range of a block that is already on disk does not write the inode."""
    orders_zeroed_tail: bool = False
    """A truncation is not committed before the zeros that it puts in its last block."""
    writes_whole: bool = False
    """No real cut has left part of a write, or lost data that the sync of another range or a
    replacing rename had sent off. Nothing promises that, so such worlds are only narrow."""


RULES: dict[Filesystem, Rules] = {
    "posix": Rules(overwrites_need_space=True, range_sync_misses_size=True),
    "ext4": Rules(
        journal=True,
        auto_da_alloc=True,
        directory_sync_commits=True,
        range_sync_misses_size=True,
        orders_zeroed_tail=True,
    ),
    "xfs": Rules(journal=True, size_waits_for_data=True),
    "btrfs": Rules(
        size_waits_for_data=True,
        transactions=True,
        fdatasync_is_fsync=True,
        copy_on_write=True,
        writes_whole=True,
        overwrites_need_space=True,
    ),
}
