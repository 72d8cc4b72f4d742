"""One pass over a recording that makes its units, their needs, and what each sync forces."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Hashable, Iterable, Sequence

from sideeye.faults.power_loss.live_inode import LiveInode, blocks_of
from sideeye.faults.power_loss.rules import BLOCK_BYTES, Rules
from sideeye.faults.power_loss.units import (
    NEVER,
    Attr,
    Data,
    Entry,
    Grow,
    Name,
    Order,
    Trunc,
    Unit,
    UnitLog,
)
from sideeye.model import effects
from sideeye.model.effects import SyncScope
from sideeye.model.op import Op, OpKind
from sideeye.model.recording import Recording
from sideeye.model.tree import InodeId, Tree

_NameEffect = effects.Link | effects.Unlink | effects.Rename | effects.Exchange
_Change = tuple[Entry, InodeId | None]
_ALL_META = "all META"


def derive_units(recording: Recording, rules: Rules, strict: bool) -> UnitLog:
    deriver = _Deriver(recording.initial, rules, strict)
    for op in recording.ops:
        deriver.take(op)
    return deriver.finish()


class _Deriver:
    def __init__(self, initial: Tree, rules: Rules, strict: bool) -> None:
        self._initial, self._rules, self._strict = initial, rules, strict
        self._log = UnitLog(starts=[0])
        self._units = self._log.units
        self._point = 0
        self._live: dict[InodeId, LiveInode] = {}
        self._touched: set[InodeId] = set()
        self._synced: set[InodeId] = set()
        self._last_meta: list[int] = []
        self._last_directory_rename: list[int] = []
        self._grows_before_next_meta: list[int] = []
        self._sequences: dict[Hashable, list[int]] = {}

    def take(self, op: Op) -> None:
        self._point += 1
        self._log.starts.append(len(self._units))
        names: list[_NameEffect] = []
        for effect in op.effects:
            if isinstance(effect, effects.Create):
                self._live[effect.inode] = LiveInode(effect.node, new=True)
            elif isinstance(effect, _NameEffect):
                names.append(effect)
            else:
                if names:
                    self._rename_or_name(op, names)
                    names = []
                self._take_effect(effect)
        if names:
            self._rename_or_name(op, names)

    def finish(self) -> UnitLog:
        self._log.starts += [len(self._units)] * 2
        self._log.histories = {inode: live.history for inode, live in self._live.items()}
        for unit in self._units:
            if isinstance(unit, Order):
                unit.forced_at = max(self._units[need].forced_at for need in unit.needs)
        return self._log

    def _take_effect(self, effect: effects.Effect) -> None:
        match effect:
            case effects.Write() | effects.Punch():
                self._write(effect)
            case effects.Resize():
                self._resize(effect)
            case effects.SetAttributes() | effects.SetTimes():
                self._set_attributes(effect)
            case effects.Close():
                self._close(self._inode(effect.inode))
            case effects.Sync():
                self._note_sync()
                self._sync(effect)
            case effects.FailedSync():
                self._note_sync()
                self._drop_data(self._inode(effect.inode))

    def _inode(self, inode: InodeId) -> LiveInode:
        self._touched.add(inode)
        live = self._live.get(inode)
        if live is None:
            live = self._live[inode] = LiveInode(self._initial[inode], new=False)
        return live

    # Ordering

    def _add(self, unit: Unit, needs: Iterable[int], follows: Iterable[int] = ()) -> int:
        unit.point, unit.needs, unit.follows = self._point, tuple(needs), tuple(follows)
        self._units.append(unit)
        return len(self._units) - 1

    def _add_meta(self, unit: Unit, needs: list[int], follows: Iterable[int]) -> int:
        if self._rules.journal:
            needs = [*needs, *self._last_meta, *self._grows_before_next_meta]
            self._grows_before_next_meta = []
        number = self._add(unit, set(needs), follows)
        self._last_meta = [number]
        if self._rules.transactions:
            self._sequences.setdefault(_ALL_META, []).append(number)
        return number

    def _all_earlier(self, sequence: Hashable) -> list[int]:
        """At most one unit that stands for the whole sequence so far.

        Its last member will not do: once that is forced, it no longer pulls in the others.
        """
        members = self._sequences.get(sequence, [])
        if len(members) > 1:
            members[:] = [self._add(Order(), members)]
        return members[:]

    def _transaction(self, inode: InodeId) -> list[int]:
        if self._rules.transactions and inode not in self._synced:
            return self._all_earlier(_ALL_META)
        return []

    # Names

    def _rename_or_name(self, op: Op, names: Sequence[_NameEffect]) -> None:
        changes = [change for effect in names for change in _entry_changes(effect)]
        subjects = {inode for effect in names for inode in _subjects(effect)}
        directories = {directory for (directory, _), _ in changes}
        logged_apart = not self._synced.isdisjoint(subjects | directories)
        moves_directory = op.kind in (OpKind.RENAME, OpKind.EXCHANGE) and any(
            self._inode(inode).is_directory for inode in subjects
        )
        needs = [number for effect in names for number in self._removal_needs(op, effect)]
        if moves_directory:
            needs += self._last_directory_rename
        # A directory cannot have two names, so its rename has no halves.
        if self._rules.journal or moves_directory or not _crosses_directories(names):
            number = self._name(Name(changes=tuple(changes)), subjects, needs, logged_apart)
            if moves_directory:
                self._last_directory_rename = [number]
            return
        removal, addition = changes
        new = self._name(Name(changes=(addition,), half="new"), subjects, needs, logged_apart)
        old = self._name(Name(changes=(removal,), half="old"), subjects, [new], logged_apart)
        self._units[new].follows += (old,)

    def _removal_needs(self, op: Op, effect: _NameEffect) -> list[int]:
        """What must be on disk before the inode that loses its name may do so."""
        if isinstance(effect, effects.Unlink) and op.kind is not OpKind.RENAME:
            removed = self._inode(effect.inode)
        elif isinstance(effect, effects.Rename) and effect.replaced is not None:
            self._start_writeback(self._inode(effect.inode), self._point + 1)
            removed = self._inode(effect.replaced)
        else:
            return []
        stamps = removed.history.stamps if removed.is_directory else []
        return [number for number in stamps if isinstance(self._units[number], Name)]

    def _name(self, unit: Name, subjects: set[InodeId], needs: list[int], apart: bool) -> int:
        directories = {directory for (directory, _), _ in unit.changes}
        needs = needs + [
            n for entry, _ in unit.changes for n in self._log.entries.get(entry, [])[-1:]
        ]
        needs += [n for inode in subjects | directories for n in self._inode(inode).creation]
        own = [] if self._rules.journal else [("of", inode) for inode in sorted(subjects)]
        shared: list[Hashable] = []
        if not self._rules.journal and not self._rules.transactions:
            shared = [("in", directory) for directory in sorted(directories)]
        followed = own if apart else [*own, *shared, _ALL_META]
        number = self._add_meta(unit, needs, [n for s in followed for n in self._all_earlier(s)])
        for sequence in (*own, *shared):
            self._sequences.setdefault(sequence, []).append(number)
        for entry, _ in unit.changes:
            self._log.entries.setdefault(entry, []).append(number)
        for inode in directories:
            self._live[inode].history.stamps.append(number)
            self._live[inode].unsynced_entries.append(number)
        for inode in subjects:
            live = self._live[inode]
            live.history.names.append(number)
            live.unsynced_names.append(number)
            if inode in self._synced and not live.is_directory and not live.unsynced_data:
                unit.just_synced = True
        return number

    # Content and attributes

    def _write(self, effect: effects.Write | effects.Punch) -> None:
        live = self._inode(effect.inode)
        end = effect.offset + effect.length
        if isinstance(effect, effects.Punch):
            end = min(end, live.size)
            for block in live.blocks_with_data(blocks_of(effect.offset, end)):
                self._write_block(live, effect, block, end)
            return
        for block in blocks_of(effect.offset, end):
            self._write_block(live, effect, block, end)
            size = min(end, (block + 1) * BLOCK_BYTES)
            if size > live.size:
                live.size = size
                self._grow(live, effect.inode, size)

    def _write_block(
        self, live: LiveInode, effect: effects.Write | effects.Punch, block: int, end: int
    ) -> None:
        base = block * BLOCK_BYTES
        start, end = max(effect.offset, base), min(end, base + BLOCK_BYTES)
        versions = live.history.blocks.setdefault(block, [])
        previous = versions[-1] if versions else None
        follows = self._transaction(effect.inode)
        inherited = live.uncut_bytes(block, previous)
        write = effect if isinstance(effect, effects.Write) else None
        unit = Data(
            inode=effect.inode,
            block=block,
            start=start - base,
            end=end - base,
            source=write.source if write else None,
            source_offset=write.source_offset + start - effect.offset if write else 0,
            previous=previous,
            inherited=inherited,
            allocated_by=self._allocator(live, block, previous) if inherited else len(self._units),
        )
        number = self._add(unit, versions[-1:] + live.last_cut_below(end), follows)
        # The page still holds what a failed sync dropped, and is dirty again.
        while previous is not None and previous in self._log.dropped:
            self._log.dropped.remove(previous)
            previous = self._log.data(previous).previous
        versions.append(number)
        live.history.stamps.append(number)
        live.unsynced_data[block] = number

    def _allocator(self, live: LiveInode, block: int, previous: int | None) -> int | None:
        if previous is None:
            return None if live.began_with_data(block) else len(self._units)
        before = self._log.data(previous)
        freed = before.source is None and before.end - before.start == BLOCK_BYTES
        return len(self._units) if freed else before.allocated_by

    def _grow(self, live: LiveInode, inode: InodeId, size: int) -> None:
        block = (size - 1) // BLOCK_BYTES
        needs = [] if live.last_trunc is None else [live.last_trunc]
        if self._rules.journal:
            needs += self._last_meta
        if self._rules.size_waits_for_data and block in live.unsynced_data:
            needs.append(live.unsynced_data[block])
        number = self._add(Grow(inode=inode, size=size), needs, self._transaction(inode))
        live.history.sizes.append(number)
        live.history.stamps.append(number)
        live.unsynced_grows.setdefault(block, []).append(number)
        if self._rules.auto_da_alloc:
            live.delayed_grows.append(number)

    def _resize(self, effect: effects.Resize) -> None:
        live = self._inode(effect.inode)
        needs = [] if live.last_trunc is None else [live.last_trunc]
        unit = Trunc(inode=effect.inode, size=effect.size)
        number = live.last_trunc = self._add_meta(unit, needs, self._transaction(effect.inode))
        if effect.size < live.size:
            live.cut(number, effect.size)
        live.size = live.promised_size = effect.size
        live.emptied |= effect.size == 0
        live.history.sizes.append(number)
        live.history.stamps.append(number)

    def _set_attributes(self, effect: effects.SetAttributes | effects.SetTimes) -> None:
        history = self._inode(effect.inode).history
        old = self._units[history.attrs[-1]] if history.attrs else history.base
        values = {name: getattr(old, name) for name in ("mode", "uid", "gid", "xattrs", "atime_ns")}
        values["mtime_ns"] = None
        for name in values:
            if (value := getattr(effect, name, None)) is not None:
                values[name] = value
        unit = Attr(inode=effect.inode, **values)
        number = self._add_meta(unit, history.attrs[-1:], self._transaction(effect.inode))
        history.attrs.append(number)
        if unit.mtime_ns is not None:
            history.stamps.append(number)

    def _close(self, live: LiveInode) -> None:
        if live.emptied:
            live.emptied = False
            self._start_writeback(live, self._point)

    def _start_writeback(self, live: LiveInode, point: int) -> None:
        """auto_da_alloc: the blocks are allocated now, but nothing waits for their data."""
        for grow in live.delayed_grows:
            if isinstance(self._units[grow - 1], Data):
                self._log.writeback_at[grow - 1] = point
        self._grows_before_next_meta += live.delayed_grows
        live.delayed_grows = []

    # Syncs

    def _note_sync(self) -> None:
        if self._log.syncs[-1:] != [self._point]:
            self._log.syncs.append(self._point)

    def _force(self, numbers: Iterable[int]) -> None:
        pending = list(numbers)
        while pending:
            unit = self._units[pending.pop()]
            if unit.forced_at == NEVER:
                unit.forced_at = self._point
                pending += unit.needs

    def _sync(self, effect: effects.Sync) -> None:
        if effect.scope is SyncScope.EVERYTHING:
            for inode in self._touched:
                self._force_content(self._live[inode])
                self._force_names(self._live[inode], before=NEVER)
                self._force(self._live[inode].history.attrs[-1:])
            # A btrfs commit empties the log that synced inodes were kept in.
            self._touched, self._synced = set(), set()
            return
        live = self._inode(effect.inode)
        if live.is_directory:
            self._force(live.unsynced_entries)
            self._force(self._last_meta if self._rules.directory_sync_commits else ())
            live.unsynced_entries = []
        elif effect.end is None:
            self._force_content(live)
        else:
            self._force_range(live, effect.inode, effect.start, min(effect.end, live.size))
        whole = (
            effect.scope is SyncScope.FULL or self._rules.fdatasync_is_fsync or live.is_directory
        )
        if whole:
            self._force(live.history.attrs[-1:])
        if not self._strict:
            self._force(live.creation)
            self._force_names(live, before=NEVER if whole else max(live.history.sizes[-1:] or [0]))
        self._synced.add(effect.inode)

    def _force_names(self, live: LiveInode, before: int) -> None:
        count = bisect_left(live.unsynced_names, before)
        self._force(live.unsynced_names[:count])
        del live.unsynced_names[:count]

    def _force_content(self, live: LiveInode) -> None:
        self._force_blocks(live, {*live.unsynced_data, *live.unsynced_grows})
        live.promised_size = live.size

    def _force_range(self, live: LiveInode, inode: InodeId, start: int, end: int) -> None:
        blocks = blocks_of(start, end)
        if blocks and end > live.promised_size:
            # The range may fill a hole below an unsynced size. It must be readable all the same.
            grows = live.unsynced_grows.get(blocks[-1])
            if not grows or grows[-1] < (live.last_trunc or 0) or self._log.size(grows[-1]) < end:
                self._grow(live, inode, min(live.size, blocks.stop * BLOCK_BYTES))
                self._log.lesser_grows.add(len(self._units) - 1)
            live.promised_size = end
        if len(blocks) > len(live.unsynced_data) + len(live.unsynced_grows):
            dirty = {*live.unsynced_data, *live.unsynced_grows}
            self._force_blocks(live, [block for block in dirty if block in blocks])
        else:
            self._force_blocks(live, blocks)

    def _force_blocks(self, live: LiveInode, blocks: Iterable[int]) -> None:
        for block in blocks:
            self._force(live.unsynced_grows.pop(block, ()))
            if block in live.unsynced_data:
                self._force([live.unsynced_data.pop(block)])
        if live.last_trunc is not None:
            self._force([live.last_trunc])

    def _drop_data(self, live: LiveInode) -> None:
        """A failed sync marks the pages clean, so a later one has nothing to write."""
        for block, last in live.unsynced_data.items():
            number: int | None = last
            while number is not None and self._units[number].forced_at == NEVER:
                self._log.dropped.add(number)
                number = self._log.data(number).previous
            if self._rules.size_waits_for_data:
                live.unsynced_grows.pop(block, None)
        live.unsynced_data = {}


def _entry_changes(effect: _NameEffect) -> list[_Change]:
    entry = (effect.parent, effect.name)
    if isinstance(effect, effects.Link):
        return [(entry, effect.inode)]
    if isinstance(effect, effects.Unlink):
        return [(entry, None)]
    if isinstance(effect, effects.Rename):
        return [(entry, None), ((effect.new_parent, effect.new_name), effect.inode)]
    return [(entry, effect.other), ((effect.other_parent, effect.other_name), effect.inode)]


def _subjects(effect: _NameEffect) -> tuple[InodeId, ...]:
    return (effect.inode, effect.other) if isinstance(effect, effects.Exchange) else (effect.inode,)


def _crosses_directories(names: Sequence[_NameEffect]) -> bool:
    first = names[0]
    return (
        len(names) == 1 and isinstance(first, effects.Rename) and first.parent != first.new_parent
    )
