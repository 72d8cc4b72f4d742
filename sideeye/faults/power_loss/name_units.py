"""NAME units: the directory entries that one call changes."""

from __future__ import annotations

from collections.abc import Sequence

from sideeye.faults.power_loss.ledger import ALL_META, Ledger
from sideeye.faults.power_loss.units import Entry, Name
from sideeye.model.effects import Exchange, Link, Rename, Unlink
from sideeye.model.op import OpKind
from sideeye.model.tree import InodeId

NameEffect = Link | Unlink | Rename | Exchange


def add_names(ledger: Ledger, kind: OpKind, effects: Sequence[NameEffect]) -> None:
    changes = tuple(change for effect in effects for change in _entry_changes(effect))
    subjects = tuple(dict.fromkeys(inode for effect in effects for inode in _subjects(effect)))
    involved = {*subjects, *(directory for (directory, _), _ in changes)}
    apart = not (ledger.synced.isdisjoint(involved) and ledger.listed.isdisjoint(subjects))
    needs = [number for effect in effects for number in _prepare_removal(ledger, kind, effect)]
    whole = Name(changes=changes, subjects=subjects)
    moves = kind in (OpKind.RENAME, OpKind.EXCHANGE)
    if moves and any(ledger.inode(inode).is_directory for inode in subjects):
        # Always one unit, since a directory cannot have two names.
        number = _add(ledger, whole, needs + ledger.last_directory_rename, apart)
        ledger.last_directory_rename = [number]
    elif not ledger.rules.journal and len(effects) == 1 and isinstance(effects[0], Rename):
        _add_logged_rename(ledger, effects[0], whole, apart)
    else:
        _add(ledger, whole, needs, apart)


def _add_logged_rename(ledger: Ledger, rename: Rename, whole: Name, apart: bool) -> None:
    removal, addition = whole.changes
    if not apart and rename.replaced in ledger.synced and ledger.live[rename.replaced].new:
        # The replaced file was only ever in the log. btrfs strikes it out without logging the
        # file that takes its place.
        struck = Name(changes=((addition[0], None),), subjects=(rename.replaced,), part="replaced")
        _add(ledger, struck, [], apart=True)
    if rename.parent == rename.new_parent:
        _add(ledger, whole, [], apart)
        return
    new = _add(ledger, Name(changes=(addition,), subjects=whole.subjects, part="new"), [], apart)
    old = _add(ledger, Name(changes=(removal,), subjects=whole.subjects, part="old"), [new], apart)
    ledger.units[new].follows += (old,)


def _prepare_removal(ledger: Ledger, kind: OpKind, effect: NameEffect) -> list[int]:
    """What must be on disk before a removed or replaced inode may lose its name."""
    if isinstance(effect, Unlink) and kind is not OpKind.RENAME:
        removed = ledger.inode(effect.inode)
    elif isinstance(effect, Rename) and effect.replaced is not None:
        ledger.start_writeback(ledger.inode(effect.inode), ledger.point + 1)
        removed = ledger.inode(effect.replaced)
    else:
        return []
    stamps = removed.history.stamps if removed.is_directory else []
    return [number for number in stamps if isinstance(ledger.units[number], Name)]


def _add(ledger: Ledger, unit: Name, needs: list[int], apart: bool) -> int:
    rules, entries = ledger.rules, ledger.log.entries
    directories = sorted({directory for (directory, _), _ in unit.changes})
    needs = needs + [n for entry, _ in unit.changes for n in entries.get(entry, [])[-1:]]
    needs += [n for inode in (*unit.subjects, *directories) for n in ledger.inode(inode).creation]
    own = [] if rules.journal else [("of", inode) for inode in unit.subjects]
    shared = [] if rules.journal or rules.transactions else [("in", d) for d in directories]
    unit.follows_own = tuple(ledger.all_earlier(*own))
    number = ledger.add_meta(unit, needs, [] if apart else ledger.all_earlier(*shared, ALL_META))
    for sequence in (*own, *shared):
        ledger.extend(sequence, number)
    for entry, _ in unit.changes:
        entries.setdefault(entry, []).append(number)
    for inode in directories:
        ledger.live[inode].history.stamps.append(number)
        ledger.live[inode].unsynced_entries.append(number)
    for inode in unit.subjects:
        live = ledger.live[inode]
        live.history.names.append(number)
        live.unsynced_names.append(number)
        live.unlogged_meta.append(number)
        if inode in ledger.synced and not live.is_directory and not live.unsynced_data:
            unit.just_synced = True
    return number


def _entry_changes(effect: NameEffect) -> list[tuple[Entry, InodeId | None]]:
    entry = (effect.parent, effect.name)
    if isinstance(effect, Link):
        return [(entry, effect.inode)]
    if isinstance(effect, Unlink):
        return [(entry, None)]
    if isinstance(effect, Rename):
        return [(entry, None), ((effect.new_parent, effect.new_name), effect.inode)]
    return [(entry, effect.other), ((effect.other_parent, effect.other_name), effect.inode)]


def _subjects(effect: NameEffect) -> tuple[InodeId, ...]:
    return (effect.inode, effect.other) if isinstance(effect, Exchange) else (effect.inode,)
