"""A name that one file only passed through before another took it.

When btrfs logs the second file, it looks for the name's holder in the last commit. If the first
file had arrived by then, its departure is logged too. If not, nothing of its stay is. So the
taking needs *either* the departure *or* the loss of the arrival, which no edge can say. The edge
is waived instead, and `Space` mends each set that keeps both ends without the middle.
"""

from __future__ import annotations

from sideeye.faults.power_loss.ledger import Ledger
from sideeye.faults.power_loss.units import NEVER, Entry, Name, Stay
from sideeye.model.tree import InodeId

_STAYS_MAX = 4


def before_passing_stays(ledger: Ledger, unit: Name, entry: Entry) -> tuple[list[int], list[Stay]]:
    """The NAME on `entry` that `unit` needs in any case, and the stays since that one."""
    chain, stays = ledger.log.entries.get(entry, []), list[Stay]()
    count = len(chain)
    if not ledger.rules.journal and _arriving_file(ledger, unit, entry) is not None:
        while count and len(stays) < _STAYS_MAX:
            left = dict(ledger.name(chain[count - 1]).changes)[entry] is None
            if count - 1 - left < 0:
                break
            arrival = ledger.name(chain[count - 1 - left])
            visitor = _arriving_file(ledger, arrival, entry)
            if visitor is None or arrival.forced_at != NEVER or _is_in_the_log(ledger, visitor):
                break
            stays.append(Stay(chain[count - 1 - left], chain[count - 1] if left else None))
            count -= 1 + left
    return chain[count - 1 : count] if count else [], stays


def _arriving_file(ledger: Ledger, unit: Name, entry: Entry) -> InodeId | None:
    holder = dict(unit.changes)[entry]
    is_alone = unit.subjects == (holder,)
    return (
        holder
        if holder is not None and is_alone and not ledger.inode(holder).is_directory
        else None
    )


def _is_in_the_log(ledger: Ledger, inode: InodeId) -> bool:
    """The sync of a file that had not changed logs nothing."""
    history = ledger.inode(inode).history
    firsts = history.names[:1] + history.stamps[:1] + history.attrs[:1]
    return any(ledger.units[number].logged_at != NEVER for number in firsts)
