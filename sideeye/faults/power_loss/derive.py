"""One pass over a recording that makes its units, their needs, and what each sync forces."""

from __future__ import annotations

from msgspec.structs import replace

from sideeye.faults.power_loss import inode_units, syncs
from sideeye.faults.power_loss.ledger import Ledger
from sideeye.faults.power_loss.live_inode import LiveInode
from sideeye.faults.power_loss.name_units import NameEffect, add_names
from sideeye.faults.power_loss.rules import Rules
from sideeye.faults.power_loss.units import Barrier, UnitLog
from sideeye.model import effects
from sideeye.model.op import Op
from sideeye.model.recording import Recording


def derive_units(recording: Recording, rules: Rules, strict: bool) -> UnitLog:
    ledger = Ledger(recording.initial, rules)
    log = ledger.log
    for op in recording.ops:
        ledger.point += 1
        log.starts.append(len(log.units))
        _take_op(ledger, op, strict)
    log.starts += [len(log.units)] * 2
    log.histories = {inode: live.history for inode, live in ledger.live.items()}
    for unit in log.units:
        if isinstance(unit, Barrier):
            unit.forced_at = max(log.units[need].forced_at for need in unit.needs)
    return log


def _take_op(ledger: Ledger, op: Op, strict: bool) -> None:
    """A directory that is moved in from outside arrives as many links, which are one unit."""
    changes = []
    for effect in op.effects:
        if isinstance(effect, effects.Create):
            ledger.live[effect.inode] = LiveInode(effect.node, new=True)
        else:
            changes.append(effect)
    if any(isinstance(change, effects.Atomic) for change in changes):
        # A large write is recorded in pieces, whose data lies end to end.
        pieces = [change for change in changes if isinstance(change, effects.Write)]
        changes = [change for change in changes if not isinstance(change, effects.Write)]
        if length := sum(piece.length for piece in pieces):
            inode_units.add_atomic_write(ledger, replace(pieces[0], length=length))
    names = [change for change in changes if isinstance(change, NameEffect)]
    for change in changes:
        if not isinstance(change, NameEffect):
            _take_effect(ledger, op, change, strict)
        elif change is names[-1]:
            add_names(ledger, op.kind, names)
    if any(isinstance(effect, effects.Sync | effects.FailedSync) for effect in changes):
        ledger.log.syncs.append(ledger.point)


def _take_effect(ledger: Ledger, op: Op, effect: effects.Effect, strict: bool) -> None:
    match effect:
        case effects.Write():
            inode_units.add_write(ledger, effect)
        case effects.Punch():
            inode_units.add_punch(ledger, effect)
        case effects.Resize():
            inode_units.add_resize(ledger, effect)
            # After truncate(2) the next close may be a reader's, which is not recorded.
            ledger.live[effect.inode].emptied |= effect.size == 0 and op.syscall != "truncate"
        case effects.SetAttributes() | effects.SetTimes():
            inode_units.add_attributes(ledger, effect)
        case effects.Sync():
            syncs.apply_sync(ledger, effect, strict)
        case effects.FailedSync():
            syncs.drop_data(ledger, effect.inode)
        case effects.Close() if (live := ledger.inode(effect.inode)).emptied:
            live.emptied = False
            ledger.start_writeback(live, ledger.point)
