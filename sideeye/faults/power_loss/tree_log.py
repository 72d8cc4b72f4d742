"""What btrfs puts in its log besides what a sync promises.

The log holds inodes as they are now, not the calls that made them so. Once an inode is in it, each
new name of that inode is logged as it is made, and the next sync of anything writes the log out.
"""

from __future__ import annotations

from itertools import islice

from sideeye.faults.power_loss.ledger import Ledger
from sideeye.faults.power_loss.units import Grow, Name
from sideeye.model.tree import InodeId


def log_units(ledger: Ledger, numbers: list[int]) -> None:
    while numbers:
        unit = ledger.units[numbers.pop()]
        unit.logged_at = min(unit.logged_at, ledger.point)


def log_synced_entries(ledger: Ledger, entries: list[int]) -> None:
    """The inode of each new entry is logged too, and new directories in depth."""
    while entries:
        number = entries.pop()
        for inode in ledger.name(number).subjects:
            live = ledger.live[inode]
            if live.new and inode not in ledger.listed:
                entries += live.unsynced_entries
            log_units(ledger, live.unlogged_meta)
            ledger.listed.add(inode)
            _log_bare_size(ledger, inode)


def log_old_directories(ledger: Ledger, inode: InodeId) -> None:
    """A logged inode whose names changed takes along the directories that it began in."""
    live = ledger.live[inode]
    if ledger.rules.journal or not live.history.names:
        return
    pending = [directory for directory, _ in live.history.base.links]
    while pending:
        ledger.taken_along.add(directory := pending.pop())
        entries = ledger.inode(directory).unlogged_entries
        while entries:
            unit = ledger.name(entries.pop())
            unit.directory_logged_at = min(unit.directory_logged_at, ledger.point)
            for subject in unit.subjects:
                if ledger.live[subject].new and ledger.live[subject].is_directory:
                    pending.append(subject)
                take_along(ledger, subject)


def take_along(ledger: Ledger, inode: InodeId) -> None:
    ledger.taken_along.add(inode)
    live = ledger.live[inode]
    for unit in map(ledger.units.__getitem__, live.unlisted_meta):
        if isinstance(unit, Name):
            unit.directory_logged_at = min(unit.directory_logged_at, ledger.point)
        else:
            unit.logged_at = min(unit.logged_at, ledger.point)
    live.unlisted_meta = []
    _log_bare_size(ledger, inode)


def _log_bare_size(ledger: Ledger, inode: InodeId) -> None:
    """An inode that is logged for its name keeps its old blocks, but not beyond its new size."""
    live, log = ledger.live[inode], ledger.log
    if ledger.rules.journal or live.unsynced_cut is None:
        return
    cut, old_size = live.unsynced_cut
    last = live.history.sizes[-1]
    if live.size < old_size and last not in log.bare_sizes:
        names = (n for n in reversed(live.history.names) if ledger.name(n).part != "old")
        number = ledger.add(Grow(inode=inode, size=live.size), islice(names, 1))
        log.bare_sizes[number] = cut
        live.history.sizes.append(number)
