"""Sort failing worlds by cause. Each group becomes one finding."""

from __future__ import annotations

from collections.abc import Hashable, Sequence

from msgspec import Struct

from sideeye.judge.panel import Judgement
from sideeye.model.define import Fault
from sideeye.model.recording import Recording
from sideeye.model.violation import Rule, Violation
from sideeye.model.world import World, WorldId

_DAMAGE_RULES = (Rule.MISSING, Rule.HYBRID, Rule.REWRITTEN)
_FILES_THAT_MAKE_A_PATTERN = 4


class Judged(Struct, frozen=True):
    id: WorldId
    judgement: Judgement
    narrow: bool = False
    world: World | None = None
    """A live one, which cannot be derived again. It never leaves its process."""
    fault_hidden: bool = False
    """The operation exited as if all were well, over the old state, and nothing claims success."""


class Cause(Struct, frozen=True):
    """What makes two findings the same one."""

    fault: Fault
    subject: Hashable


class Group(Struct):
    lead: Violation
    """What the finding is about; its worlds may have further violations."""
    members: list[Judged]
    other_paths: list[bytes] = []
    """Further files that the same calls harm in the same way."""


def subject_of(violation: Violation) -> Hashable:
    """Equal for violations that tell of the same harm."""
    if violation.rule in _DAMAGE_RULES:
        return violation.path, violation.harm
    path = violation.path if violation.rule is Rule.LOST else None
    return violation.rule, violation.still_old, path, violation.harm


def cause_of(fault: Fault, group: Group) -> Cause:
    return Cause(fault, subject_of(group.lead))


def folded(recording: Recording, groups: list[Group]) -> list[Group]:
    """Many files that one program damages with the same calls show one mistake, made in a loop."""
    calls: dict[bytes, dict[Hashable, None]] = {}
    for op in recording.ops if len(groups) >= _FILES_THAT_MAKE_A_PATTERN else ():
        for path in op.paths:
            calls.setdefault(path, {})[op.kind, op.argv[:1]] = None
    alike: dict[Hashable, list[Group]] = {}
    for group in groups:
        if group.lead.rule in _DAMAGE_RULES and group.lead.path in calls:
            key = (group.lead.rule, group.lead.harm, *calls[group.lead.path])
            alike.setdefault(key, []).append(group)
    for first, *others in alike.values():
        for other in others if len(others) + 1 >= _FILES_THAT_MAKE_A_PATTERN else ():
            first.members += other.members
            first.other_paths.append(other.lead.path or b"")
            other.members = []
    return [group for group in groups if group.members]


def by_harm(failing: Sequence[Judged]) -> list[Group]:
    groups: dict[Hashable, Group] = {}
    for judged in sorted(failing, key=lambda judged: judged.narrow):
        lead = judged.judgement.violations[0]
        key = (subject_of(lead), judged.judgement.claimed and lead.rule is Rule.CHECKER)
        groups.setdefault(key, Group(lead, [])).members.append(judged)
    return sorted(groups.values(), key=lambda group: group.lead.breaks_claim)


def by_window(recording: Recording, failing: Sequence[Judged], fixed: set[bytes]) -> list[Group]:
    """A world starts a window when it has a harm that the world before it did not have."""
    groups: dict[Hashable, Group] = {}
    open_windows: dict[Hashable, Group] = {}
    last_point = -1
    for judged in failing:
        point, violations = judged.id.point, judged.judgement.violations
        if point > last_point + 1:
            open_windows = {}
        worst = [v for v in violations if v.harm == violations[0].harm]
        by_path = [v for v in worst if v.path is not None]
        harms = {subject_of(v): v for v in reversed(by_path or worst)}
        fresh = [v for subject, v in harms.items() if subject not in open_windows]
        if fresh:
            lead = fresh[-1]
            key = subject_of(lead), _opening_call(recording, point, fixed) if not by_path else None
            group = groups.setdefault(key, Group(lead, []))
        else:
            group = open_windows[subject_of(violations[0])]
        group.members.append(judged)
        open_windows = {s: open_windows.get(s, group) for s in map(subject_of, worst)}
        last_point = point
    return list(groups.values())


def _opening_call(recording: Recording, point: int, fixed: set[bytes]) -> Hashable:
    """A check names no path, so its windows are told apart by the call that opens them."""
    if point == 1:
        return None
    op = recording.ops[point - 2]
    name = op.paths[-1].rpartition(b"/")[2]
    return op.kind, name.translate(None, b"0123456789") if name in fixed else None
