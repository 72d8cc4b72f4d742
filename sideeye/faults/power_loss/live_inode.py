"""What the kernel holds for one inode while the recorded run goes on."""

from __future__ import annotations

from bisect import bisect_left, bisect_right
from collections.abc import Iterable

from sideeye.faults.power_loss.rules import BLOCK_BYTES
from sideeye.faults.power_loss.units import History, extents_within
from sideeye.model.tree import Inode, InodeId, Kind


class LiveInode:
    def __init__(self, base: Inode, *, new: bool) -> None:
        self.history = History(base)
        self.is_directory = base.kind is Kind.DIRECTORY
        self.new = new
        self.name_count = len(base.links)
        self.size = base.content.size
        self.promised_size = self.size
        """The least size that the next sync of any range leaves on disk."""
        self.last_trunc: list[int] = []
        self.last_synced_size = 0
        """The number of the last GROW or TRUNC that a sync of this file forced."""
        self.emptied = False
        """Truncated to zero and not closed since."""
        self.unsynced_data: dict[int, int] = {}
        """The last DATA by block."""
        self.unsynced_grows: dict[int, list[int]] = {}
        self.oldest_unsynced: int | None = None
        """The first DATA since the file was last synced or cut."""
        self.zeroed_tail: list[int] = []
        self.cut_inline = False
        """The file was tiny when that tail was zeroed."""
        self.padded = False
        """A truncation upwards has dirtied what was the last block."""
        self.last_growth: int | None = None
        """The last unsynced GROW, until an overwrite carries it."""
        self.last_overwrite: int | None = None
        self.unsynced_cut: tuple[int, int] | None = None
        """The first TRUNC to shorten the file since it was last synced, and the size before it."""
        self.unlogged_meta: list[int] = []
        self.unlisted_meta: list[int] = []
        """Its NAMEs and ATTRs since a directory's logging last took it along."""
        self.unlogged_content: list[int] = []
        self.unsynced_names: list[int] = []
        self.unsynced_entries: list[int] = []
        self.unlogged_entries: list[int] = []
        self.displaced: dict[bytes, InodeId] = {}
        """By name, the files that it began with and has lost since it was last synced."""
        self.delayed_grows: list[int] = []
        """GROWs whose blocks auto_da_alloc has not been asked to allocate."""
        # The cuts that no later cut went below: both lists ascend.
        self._cut_units: list[int] = []
        self._cut_sizes: list[int] = []

    @property
    def creation(self) -> list[int]:
        return self.history.names[:1] if self.new else []

    def cut(self, number: int, size: int) -> None:
        kept = bisect_left(self._cut_sizes, size)
        self._cut_units[kept:], self._cut_sizes[kept:] = [number], [size]
        self.history.cuts.append(number)
        self.unsynced_cut = self.unsynced_cut or (number, self.size)
        self.oldest_unsynced = None

    def last_cut_below(self, offset: int) -> list[int]:
        count = bisect_left(self._cut_sizes, offset)
        return self._cut_units[count - 1 : count]

    def uncut_bytes(self, block: int, since: int | None) -> int:
        """How much of a block has outlived the truncations after unit `since`."""
        index = 0 if since is None else bisect_right(self._cut_units, since)
        if index == len(self._cut_sizes):
            return BLOCK_BYTES
        return max(0, min(BLOCK_BYTES, self._cut_sizes[index] - block * BLOCK_BYTES))

    def began_with_data(self, block: int) -> bool:
        start = block * BLOCK_BYTES
        return any(extents_within(self.history.base.content, start, start + BLOCK_BYTES))

    def blocks_with_data(self, blocks: range) -> Iterable[int]:
        """A hole may be punched over terabytes that hold nothing."""
        written = self.history.blocks
        if len(blocks) <= BLOCK_BYTES:
            return [block for block in blocks if block in written or self.began_with_data(block)]
        found = set(written)
        for extent in self.history.base.content.extents():
            found.update(blocks_of(extent.start, extent.end))
        return sorted(block for block in found if block in blocks)


def blocks_of(start: int, end: int) -> range:
    return range(start // BLOCK_BYTES, -(-end // BLOCK_BYTES)) if start < end else range(0)
