"""The unit log while it is being written, and the orders that cut across inodes."""

from __future__ import annotations

from collections.abc import Hashable, Iterable

from sideeye.faults.power_loss.live_inode import LiveInode
from sideeye.faults.power_loss.rules import Rules
from sideeye.faults.power_loss.units import Barrier, Data, Entry, Name, Unit, UnitLog
from sideeye.model.tree import InodeId, Tree

ALL_META = "all META"


class Ledger:
    def __init__(self, initial: Tree, rules: Rules) -> None:
        self.rules = rules
        self.log = UnitLog(starts=[0])
        self.units = self.log.units
        self.point = 0
        self.live: dict[InodeId, LiveInode] = {}
        self.touched: set[InodeId] = set()
        self.synced: set[InodeId] = set()
        self.listed: set[InodeId] = set()
        """Named in a synced directory, or moved out of one."""
        self.taken_along: set[InodeId] = set()
        """Logged as a side effect. All four sets start afresh at a sync(2)."""
        self.last_meta: list[int] = []
        self.last_directory_rename: list[int] = []
        self._initial = initial
        self._grows_before_next_meta: list[int] = []
        self._sequences: dict[Hashable, list[int]] = {}

    def inode(self, inode: InodeId) -> LiveInode:
        self.touched.add(inode)
        live = self.live.get(inode)
        if live is None:
            live = self.live[inode] = LiveInode(self._initial[inode], new=False)
        return live

    def holder(self, entry: Entry) -> InodeId | None:
        """What has the name now."""
        chain = self.log.entries.get(entry)
        if not chain:
            return self.inode(entry[0]).history.base.entries.get(entry[1])
        return dict(self.name(chain[-1]).changes)[entry]

    def name(self, number: int) -> Name:
        unit = self.units[number]
        assert isinstance(unit, Name)
        return unit

    def is_logged(self, inode: InodeId) -> bool:
        return inode in self.synced or inode in self.listed or inode in self.taken_along

    def add(self, unit: Unit, needs: Iterable[int], follows: Iterable[int] = ()) -> int:
        unit.point, unit.needs, unit.follows = self.point, tuple(needs), tuple(follows)
        self.units.append(unit)
        return len(self.units) - 1

    def add_meta(self, unit: Unit, needs: list[int], follows: Iterable[int]) -> int:
        if self.rules.journal:
            needs = [*needs, *self.last_meta, *self._grows_before_next_meta]
            self._grows_before_next_meta = []
        number = self.add(unit, set(needs), follows)
        self.last_meta = [number]
        if self.rules.transactions:
            self.extend(ALL_META, number)
        return number

    def extend(self, sequence: Hashable, number: int) -> None:
        self._sequences.setdefault(sequence, []).append(number)

    def all_earlier(self, *sequences: Hashable) -> list[int]:
        """For each sequence, at most one unit that stands for the whole of it so far.

        Its last member will not do: once that is forced, it no longer pulls in the others.
        """
        found = []
        for sequence in sequences:
            members = self._sequences.get(sequence, [])
            if len(members) > 1:
                members[:] = [self.add(Barrier(), members)]
            found += members
        return found

    def transaction(self, inode: InodeId) -> list[int]:
        """What a unit follows on btrfs, which logs a synced inode apart from the rest."""
        return [] if inode in self.synced else self.all_earlier(ALL_META)

    def start_writeback(self, live: LiveInode, point: int) -> None:
        """auto_da_alloc: the blocks are allocated now, but nothing waits for their data."""
        for grow in live.delayed_grows:
            before = self.units[grow - 1]
            if isinstance(before, Data) and before.point == self.units[grow].point:
                self.log.writeback_at[grow - 1] = point
        self._grows_before_next_meta += live.delayed_grows
        live.delayed_grows = []
