"""Say what a world lost in terms of calls, and find that world again in another recording.

A part is a label and a run of the call's units with that label, such as `data 0-2`.
"""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby

from sideeye.faults.power_loss.bits import between, mask_of, members, runs
from sideeye.faults.power_loss.file_bytes import Tear
from sideeye.faults.power_loss.rules import BLOCK_BYTES, SECTOR_BYTES
from sideeye.faults.power_loss.space import Space, Survivors
from sideeye.faults.power_loss.units import Attr, Data, Grow, Name, Trunc, UnitLog
from sideeye.model.text import counted, listed
from sideeye.model.world import LostCall

_LABELS = {Name: "name", Trunc: "truncation", Attr: "attributes", Data: "data", Grow: "size"}
_NAME_PARTS = {
    "": "the name",
    "replaced": "the removal of the replaced file",
    "displaced": "the removal of the file that had the name before",
    "new": "the new name",
    "old": "the removal of the old name",
}
_RUN = re.compile(r"([a-z]+) (\d{1,9})-(\d{1,9})")
_TEAR = re.compile(r"data (\d{1,9}) torn (after|before) (\d{1,4})")
_RETURN = "return"
"""A synchronous write at the crash point that is all on disk. One that left nothing is not
listed: it might as well not have begun."""


def lost_calls(space: Space, survivors: Survivors) -> tuple[LostCall, ...]:
    log, calls = space.log, []
    for point, numbers in groupby(members(space.lost(survivors)), lambda n: log.units[n].point):
        lost = set(numbers)
        tear = survivors.tear if survivors.tear and survivors.tear[0] in lost else None
        if tear or len(lost) < len(log.of_call(point)):
            calls.append(LostCall(point, tuple(_parts(log, point, lost, tear))))
        elif point < survivors.point:
            calls.append(LostCall(point))
    own = space.issued(survivors.point) >> log.starts[survivors.point]
    if own and survivors.kept >> log.starts[survivors.point] == own:
        calls.append(LostCall(survivors.point, (_RETURN,)))
    return tuple(calls)


def find(space: Space, point: int, calls: Sequence[LostCall]) -> Survivors | None:
    """None if this recording has no such units, or if one of them can no longer be lost."""
    log = space.log
    if not 1 <= point <= space.recording.end or any(not 1 <= c.point <= point for c in calls):
        return None
    lost: list[int] = []
    tear = None
    for call in calls:
        parsed = _parse(log, call)
        if parsed is None:
            return None
        lost += parsed[0]
        tear = parsed[1] or tear
    mask = mask_of(lost)
    if mask & ~space.issued(point) or mask & space.graph.forced(point):
        return None
    if all(call.point != point for call in calls):
        mask |= space.issued(point) & between(log.starts[point], log.starts[point + 1])
    survivors = space.losing(point, mask, tear)
    return survivors if space.holds_tear(survivors) else None


def describe(log: UnitLog, call: LostCall) -> str:
    parsed = _parse(log, call)
    if parsed is None or not call.parts:
        return "all of it"
    numbers, tear = parsed
    numbers = [number for number in numbers if not tear or number != tear[0]]
    # A bare size goes with the name that it was logged for, and is worth a word only alone.
    units = [log.units[n] for n in numbers if n not in log.bare_sizes]
    if numbers and not units:
        return "the shorter size that is logged with the name"
    data = [unit for unit in units if isinstance(unit, Data)]
    phrases = []
    if data:
        whole = len(data) == len(_labelled(log, call.point)["data"])
        phrases.append("its data" if whole else f"{listed(_byte_ranges(data), most=3)} of its data")
    if tear is not None:
        offset = log.data(tear[0]).block * BLOCK_BYTES + tear[1]
        phrases.append(
            f"the sectors {'from' if tear[2] else 'before'} byte {offset:,} of one block"
        )
    for unit in units:
        if isinstance(unit, Name):
            phrases.append(_NAME_PARTS[unit.part])
        elif isinstance(unit, Attr | Trunc):
            phrases.append("the new attributes" if isinstance(unit, Attr) else "the change of size")
    if sizes := [unit.size for unit in units if isinstance(unit, Grow)]:
        phrases.append(f"the new size, so the file did not grow to {counted(max(sizes), 'byte')}")
    return " and ".join(dict.fromkeys(phrases)) or "only its return"


def _byte_ranges(data: Iterable[Data]) -> list[str]:
    spans: list[list[int]] = []
    for unit in data:
        start, end = unit.block * BLOCK_BYTES + unit.start, unit.block * BLOCK_BYTES + unit.end
        if spans and spans[-1][1] == start:
            spans[-1][1] = end
        else:
            spans.append([start, end])
    return [f"{counted(end - start, 'byte')} at {start:,}" for start, end in spans]


def _labelled(log: UnitLog, point: int) -> dict[str, list[int]]:
    labelled: dict[str, list[int]] = {}
    for number in log.of_call(point):
        labelled.setdefault(_LABELS[type(log.units[number])], []).append(number)
    return labelled


def _parts(log: UnitLog, point: int, lost: set[int], tear: Tear | None) -> Iterator[str]:
    labelled = _labelled(log, point)
    if tear is not None:
        number, bound, first_side_new = tear
        lost = lost - {number}
        side = "after" if first_side_new else "before"
        yield f"data {labelled['data'].index(number)} torn {side} {bound}"
    for label, numbers in labelled.items():
        indexes = mask_of([index for index, number in enumerate(numbers) if number in lost])
        yield from (f"{label} {start}-{stop - 1}" for start, stop in runs(indexes))


def _parse(log: UnitLog, call: LostCall) -> tuple[list[int], Tear | None] | None:
    """The parts come from a case file, so they may be anything."""
    if not 1 <= call.point < len(log.starts) - 1 or not log.of_call(call.point):
        return None
    if not call.parts:
        return log.of_call(call.point), None
    labelled, lost, tear = _labelled(log, call.point), [], None
    for part in call.parts:
        if (run := _RUN.fullmatch(part)) and int(run[2]) < len(labelled.get(run[1], ())):
            lost += labelled[run[1]][int(run[2]) : int(run[3]) + 1]
        elif (torn := _TEAR.fullmatch(part)) and int(torn[1]) < len(labelled.get("data", ())):
            if int(torn[3]) not in range(SECTOR_BYTES, BLOCK_BYTES, SECTOR_BYTES):
                return None
            tear = (labelled["data"][int(torn[1])], int(torn[3]), torn[2] == "after")
            lost.append(tear[0])
        elif part != _RETURN:
            return None
    return lost, tear
