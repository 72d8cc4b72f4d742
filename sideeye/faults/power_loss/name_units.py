"""NAME units: the directory entries that one call changes."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Sequence

from sideeye.faults.power_loss.ledger import ALL_META, Ledger
from sideeye.faults.power_loss.passed_names import before_passing_stays
from sideeye.faults.power_loss.tree_log import log_old_directories, take_along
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
    left = [directory for (directory, _), holder in changes if holder is None]
    logged = any(map(ledger.is_logged, (*subjects, *left)))
    holders = [ledger.holder(entry) for entry, _ in changes]
    first, moves = len(ledger.units), kind in (OpKind.RENAME, OpKind.EXCHANGE)
    if moves and any(ledger.inode(inode).is_directory for inode in subjects):
        # Always one unit, since a directory cannot have two names.
        number = _add(ledger, whole, needs + ledger.last_directory_rename, apart)
        ledger.last_directory_rename = [number]
    elif ledger.rules.journal or len(effects) > 1:
        _add(ledger, whole, needs, apart)
    elif isinstance(effects[0], Rename):
        _add_logged_rename(ledger, effects[0], whole, apart)
    elif isinstance(effects[0], Unlink):
        _add_removal(ledger, whole, needs, apart)
        if _leaves_the_log(ledger, effects[0].inode):
            whole.follows_own = ()
    else:
        _add(ledger, whole, needs, apart)
    across = len({directory for (directory, _), _ in changes}) > 1 and kind is OpKind.RENAME
    for (entry, new), old in zip(changes, holders, strict=True):
        removed = old not in subjects or len(changes) == 1 or across
        _change_holder(ledger, entry, old, new, removed)
    if logged and not ledger.rules.journal:
        _log_as_made(ledger, first, whole)


def _change_holder(
    ledger: Ledger, entry: Entry, old: InodeId | None, new: InodeId | None, removed: bool
) -> None:
    if new is not None:
        ledger.inode(new).name_count += 1
    if old is None:
        return
    live, (directory, name) = ledger.inode(old), entry
    live.name_count -= 1
    if removed and not (live.new or live.is_directory):
        ledger.live[directory].displaced.setdefault(name, old)


def _log_as_made(ledger: Ledger, first: int, whole: Name) -> None:
    """A call on a logged inode, or one that takes a name from a logged directory."""
    for unit in ledger.units[first:]:
        unit.directory_logged_at = ledger.point
    for entry, holder in whole.changes:
        # Replaying a name unlinks whatever had it, so that removal waits for nothing elsewhere.
        chain = ledger.log.entries[entry]
        if holder is not None and (earlier := bisect_left(chain, first)):
            freed = ledger.units[chain[earlier - 1]]
            freed.directory_logged_at = min(freed.directory_logged_at, ledger.point)
    for inode in {holder for _, holder in whole.changes if holder is not None}:
        live = ledger.live[inode]
        if not ledger.synced.isdisjoint(directory for directory, _ in live.history.base.links):
            ledger.listed.add(inode)
        take_along(ledger, inode)
        log_old_directories(ledger, inode)


def _add_logged_rename(ledger: Ledger, rename: Rename, whole: Name, apart: bool) -> None:
    removal, addition = whole.changes
    if rename.replaced is not None and _strikes_out(ledger, rename, rename.replaced):
        struck = Name(changes=((addition[0], None),), subjects=(rename.replaced,), part="replaced")
        _add(ledger, struck, [], apart=True)
        if _leaves_the_log(ledger, rename.replaced):
            struck.follows_own = ()
    if rename.parent == rename.new_parent:
        _add_removal(ledger, whole, [], apart)
        return
    new = _add(ledger, Name(changes=(addition,), subjects=whole.subjects, part="new"), [], apart)
    old_half = Name(changes=(removal,), subjects=whole.subjects, part="old")
    ledger.units[new].follows_elsewhere += (_add_removal(ledger, old_half, [new], apart),)


def _strikes_out(ledger: Ledger, rename: Rename, replaced: InodeId) -> bool:
    """btrfs strikes a logged file's name out without logging the file that takes its place.

    That shows if the name was only ever in the log, or the file stays there under another.
    """
    live, moved = ledger.inode(replaced), ledger.inode(rename.inode).history
    # The sync of a file that has not changed may log nothing.
    changed = moved.names or moved.stamps or moved.attrs
    if ledger.is_logged(rename.parent) or (changed and ledger.is_logged(rename.inode)):
        return False
    return ledger.is_logged(replaced) and (bool(live.history.names) or live.name_count > 1)


def _leaves_the_log(ledger: Ledger, inode: InodeId) -> bool:
    """A file that was logged for a new name is struck out with it, and keeps its old names."""
    by_name_only = inode in ledger.listed and inode not in ledger.synced
    return by_name_only and ledger.live[inode].name_count == 1 and not ledger.live[inode].new


def _add_removal(ledger: Ledger, unit: Name, needs: list[int], apart: bool) -> int:
    """The log has only a file's last names. A file that it displaced on its way is then back."""
    (entry, _), *others = unit.changes
    displaced = ledger.inode(entry[0]).displaced.get(entry[1])
    if displaced is None or displaced in unit.subjects:
        return _add(ledger, unit, needs, apart)
    unit.changes = ((entry, displaced), *others)
    number = _add(ledger, unit, needs, apart)
    again = Name(changes=((entry, None),), subjects=(displaced,), part="displaced")
    removal = _add(ledger, again, [], apart=False)
    if not any(map(ledger.is_logged, unit.subjects)):
        unit.follows += (removal,)
    return number


def _prepare_removal(ledger: Ledger, kind: OpKind, effect: NameEffect) -> list[int]:
    """What must be on disk before a removed or replaced inode may lose its name."""
    if isinstance(effect, Unlink) and kind is not OpKind.RENAME:
        removed = ledger.inode(effect.inode)
    elif kind is OpKind.RENAME and (replaced := _replaced_by(ledger, effect)) is not None:
        ledger.start_writeback(ledger.inode(effect.inode), ledger.point + 1)
        if ledger.rules.writes_whole:
            ledger.log.sent_by_rename.update(ledger.inode(effect.inode).unlogged_content)
            ledger.log.sending_renames.add(ledger.point)
        removed = ledger.inode(replaced)
    else:
        return []
    stamps = removed.history.stamps if removed.is_directory else []
    return [number for number in stamps if isinstance(ledger.units[number], Name)]


def _replaced_by(ledger: Ledger, effect: NameEffect) -> InodeId | None:
    """A rename from outside the state is a Link."""
    if isinstance(effect, Link):
        return ledger.holder((effect.parent, effect.name))
    return effect.replaced if isinstance(effect, Rename) else None


def _add(ledger: Ledger, unit: Name, needs: list[int], apart: bool) -> int:
    rules, entries = ledger.rules, ledger.log.entries
    directories = sorted({directory for (directory, _), _ in unit.changes})
    earlier = {entry: before_passing_stays(ledger, unit, entry) for entry, _ in unit.changes}
    needs = needs + [number for needed, _ in earlier.values() for number in needed]
    needs += [n for inode in (*unit.subjects, *directories) for n in ledger.inode(inode).creation]
    own = [] if rules.journal else [("of", inode) for inode in unit.subjects]
    shared = [] if rules.journal else [("in", directory) for directory in directories]
    unit.follows_own = tuple(ledger.all_earlier(*own))
    unit.follows_elsewhere = () if apart else tuple(ledger.all_earlier(ALL_META))
    number = ledger.add_meta(unit, needs, [] if apart else ledger.all_earlier(*shared))
    for entry, (_, stays) in earlier.items():
        if stays:
            unit.follows += (entries[entry][-1],)
            ledger.log.passed_over[number, entry] = stays
    if not apart:
        ledger.log.in_commit_order.append(number)
    for sequence in (*own, *shared):
        ledger.extend(sequence, number)
    for entry, _ in unit.changes:
        entries.setdefault(entry, []).append(number)
    for inode in directories:
        live = ledger.live[inode]
        for numbers in (live.history.stamps, live.unsynced_entries, live.unlogged_entries):
            numbers.append(number)
    for inode in unit.subjects:
        live = ledger.live[inode]
        live.history.names.append(number)
        for numbers in (live.unsynced_names, live.unlogged_meta, live.unlisted_meta):
            numbers.append(number)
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
