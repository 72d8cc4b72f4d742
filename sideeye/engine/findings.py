"""Turn confirmed failures into findings: the calls, the files, the cause and the cure."""

from __future__ import annotations

import errno
import os
from collections import Counter
from collections.abc import Iterable, Sequence

from msgspec.structs import replace

from sideeye.diagnose.calls import describe_call
from sideeye.diagnose.consequence import consequences
from sideeye.diagnose.diagnosis import Diagnoser
from sideeye.engine.confirm import Confirmed
from sideeye.engine.order import Order
from sideeye.judge.answers import words_of
from sideeye.judge.judges import COMMAND_RULES, Judgement
from sideeye.model.effects import Write
from sideeye.model.finding import (
    Boundary,
    Call,
    CallSite,
    Consequence,
    Finding,
    InjectedError,
    PowerCut,
)
from sideeye.model.landmark import END, START, absolute, neighbours
from sideeye.model.op import Op, OpKind
from sideeye.model.recording import Recording
from sideeye.model.text import decoded, listed, pasteable, shown
from sideeye.model.violation import Rule, Violation
from sideeye.model.world import LostCall

_CALLS_BEFORE, _CALLS_AFTER = 5, 3
_CALLS_LISTED_MAX = 50
_NO_SUBJECT = "(named by the checker, not by path)"
_HAS_JOURNAL = (
    "If the program repairs this from {names} when it next starts, as databases do, judge it by "
    "its own read-out instead: add --view with a command that prints the data."
)
_MAY_RECOVER = (
    "The check accepts every world, so the program may recover from this by itself. If it does, "
    "judge it by its own read-out: declare a view, or set builtin = false."
)


def describe(confirmed: Confirmed, *, check_accepts_all: bool = False) -> Finding:
    order, world, judgement = confirmed.order, confirmed.scene.world, confirmed.judgement
    recording, point = _calls_of(confirmed)
    lead, lost = judgement.violations[0], lost_calls(confirmed)
    after, before = neighbours(recording.ops, point)
    points = [member.id.point for member in confirmed.group.members] + [world.id.point]
    consequence, truncated = consequences(
        order.recording.initial,
        order.recording.final,
        world.tree,
        is_scratch=order.plan.is_scratch,
        first=[v.path for v in judgement.violations if v.path is not None],
    )
    diagnoser = Diagnoser(recording, is_scratch=order.plan.is_scratch, marker=order.plan.marker)
    # A killed run numbers its new inodes its own way; the recorded ops speak of the derived tree.
    diagnosed = order.world(world.id) if confirmed.is_live and not world.id.injection else world
    nearby = range(max(1, point - _CALLS_BEFORE), min(recording.end, point + _CALLS_AFTER))
    return Finding(
        crash_point=point,
        after=boundary(order.run.state, after, START),
        before=boundary(order.run.state, before, END),
        invariant=invariant(judgement),
        subject=subject(lead),
        observed=lead.observed,
        fault=confirmed.fault,
        violation=lead.rule.value,
        window=(min(points), max(points)),
        worlds=len(confirmed.group.members),
        order=order.number,
        confirmation=confirmed.confirmation,
        confirmation_detail=confirmed.detail,
        calls=_calls(order, recording, nearby, lost),
        consequence=consequence,
        consequence_truncated=truncated,
        success_claimed=judgement.claimed,
        check_output=next((v.output for v in judgement.violations if v.output), None),
        diagnosis=diagnoser.diagnose(
            diagnosed,
            judgement.violations,
            fault=confirmed.fault,
            claimed=judgement.claimed,
            lost=lost,
            expected_final=order.recording.final,
        ),
        hint=_hint(confirmed, consequence, check_accepts_all),
        power_cut=_power_cut(confirmed, lost) if confirmed.fault == "power-loss" else None,
        injected=_injected(confirmed),
    )


def _hint(
    confirmed: Confirmed, consequence: Iterable[Consequence], check_accepts_all: bool
) -> str | None:
    hints = []
    if others := confirmed.group.other_paths:
        hints.append(f"The same calls do the same to {listed(others)}.")
    if source := _unsynced_arrival(confirmed):
        hints.append(
            f"{shown(source)} is written outside the state: fsync it before it is moved in."
        )
    if confirmed.judgement.violations[0].rule is not Rule.NOT_DURABLE:
        journals = [c.path for c in consequence if c.crashed and not (c.before or c.completed)]
        if check_accepts_all:
            hints.append(_MAY_RECOVER)
        elif journals and not confirmed.order.run.commands.launches:
            hints.append(_HAS_JOURNAL.format(names=listed(journals, 2)))
    return " ".join(hints) or None


def _unsynced_arrival(confirmed: Confirmed) -> bytes | None:
    """Calls outside the state are no ops, so the search for a sync cannot place one there."""
    ops = (confirmed.order.recording.ops[call.point - 1] for call in lost_calls(confirmed))
    arrivals = (op for op in ops if op.path.startswith(b"/"))
    return next((op.path for op in arrivals if any(isinstance(e, Write) for e in op.effects)), None)


def lost_calls(confirmed: Confirmed) -> tuple[LostCall, ...]:
    id = confirmed.scene.world.id
    return confirmed.order.power_loss.lost_calls(id) if id.loss is not None else ()


def subject(violation: Violation) -> str:
    return _NO_SUBJECT if violation.path is None else decoded(violation.path)


def invariant(judgement: Judgement) -> str:
    rules = {violation.rule for violation in judgement.violations}
    if rules - {Rule.NOT_DURABLE, *COMMAND_RULES}:
        name, level = "built-in atomicity", "L0"
    elif Rule.NOT_DURABLE in rules:
        name, level = "the post-success invariant", "L1"
    else:
        return "the checker (L2)"
    return f"{name}, and the checker" if judgement.commands_object else f"{name} ({level})"


def boundary(state: str, op: Op | None, otherwise: str) -> Boundary:
    return Boundary(op=op.kind.value if op else otherwise, path=decoded(absolute(state, op)))


def with_sites(order: Order, findings: Sequence[Finding]) -> list[Finding]:
    """Add source lines, from a run of their own that no verdict depends on."""
    from sideeye.record.source_lines.locate import call_sites

    run, ops = order.run, order.recording.ops
    points = {p for finding in findings for p in _guilty_points(finding) if 1 <= p <= len(ops)}
    run.progress("finding source lines")
    run.site.show(run.initial, stable_order=True)
    seen, sites = call_sites(
        run.launch("operation"),
        run.site,
        run.initial,
        run.store,
        points=points,
        timeout_s=max(30.0, 20 * order.recording.outcome.seconds),
        limits=run.limits,
        deny=run.options.deny,
        on_arrival=run.custody.note_arrival,
    )
    lined_up = _lined_up(ops, seen)
    for point in points:
        if point not in sites or point not in lined_up:
            sites[point] = CallSite(program=pasteable(map(os.fsdecode, ops[point - 1].argv)))
    return [_placed(finding, sites) for finding in findings]


def _lined_up(ops: Sequence[Op], seen: Sequence[tuple[OpKind, bytes]]) -> set[int]:
    """The points at which another run made the same call, with as many like it before."""
    common = {op.path for op in ops} & {path for _, path in seen}
    ahead: Counter[tuple[OpKind, bytes | None]] = Counter()
    points = set()
    for point, (op, (kind, path)) in enumerate(zip(ops, seen, strict=False), 1):
        ours = op.kind, op.path if op.path in common else None
        theirs = kind, path if path in common else None
        ahead[ours] += 1
        ahead[theirs] -= 1
        if ours == theirs and not ahead[ours]:
            points.add(point)
    return points


def _guilty_points(finding: Finding) -> list[int]:
    point = finding.crash_point
    lost = finding.power_cut.lost[:3] if finding.power_cut else ()
    return [point - 1, point, *(call.point for call in lost)]


def _placed(finding: Finding, sites: dict[int, CallSite]) -> Finding:
    guilty = _guilty_points(finding)

    def placed(calls: Iterable[Call]) -> tuple[Call, ...]:
        return tuple(
            replace(call, site=sites.get(call.point, call.site)) if call.point in guilty else call
            for call in calls
        )

    cut = finding.power_cut and replace(finding.power_cut, lost=placed(finding.power_cut.lost))
    return replace(finding, calls=placed(finding.calls), power_cut=cut)


def _calls_of(confirmed: Confirmed) -> tuple[Recording, int]:
    """The run whose calls the finding shows, and the fault's point in it."""
    id, live = confirmed.scene.world.id, confirmed.scene.recording
    if id.injection is None:
        return confirmed.order.recording, id.point
    return live, next((at for at, op in enumerate(live.ops, 1) if op.injected), id.point)


def _calls(
    order: Order, recording: Recording, points: Iterable[int], lost: Sequence[LostCall]
) -> tuple[Call, ...]:
    losses = {call.point: call for call in lost}
    calls = []
    for point in points:
        call = describe_call(point, recording.ops[point - 1])
        if point in losses:
            call = replace(call, lost=order.power_loss.describe(losses[point]))
        calls.append(call)
    return tuple(calls)


def _power_cut(confirmed: Confirmed, lost: Sequence[LostCall]) -> PowerCut:
    order, world = confirmed.order, confirmed.scene.world
    recording, lost_points = order.recording, {call.point for call in lost}
    later = range(min(lost_points, default=world.id.point), world.id.point)
    survived = [p for p in later if p not in lost_points and recording.ops[p - 1].effects]
    return PowerCut(
        filesystem=order.plan.define.filesystem,
        lost=_calls(order, recording, sorted(lost_points)[:_CALLS_LISTED_MAX], lost),
        survived=_calls(order, recording, survived[:_CALLS_LISTED_MAX], ()),
        narrow=world.narrow,
        fix=(),
        fix_outcome="not_searched" if lost else "no_sync_helps",
    )


def _injected(confirmed: Confirmed) -> InjectedError | None:
    id, outcome = confirmed.scene.world.id, confirmed.scene.recording.outcome
    if id.injection is None:
        return None
    return InjectedError(
        error=errno.errorcode[id.injection.errno],
        lasting=id.injection.lasting,
        short_bytes=id.injection.short_bytes,
        evicted=id.evicted,
        exit_code=outcome.exit_code,
        signal=outcome.signal,
        operation_output=words_of(outcome),
    )
