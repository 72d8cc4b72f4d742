"""Judge, group and confirm the worlds of one fault. Every pipeline goes through `examine`."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Iterator

from msgspec.structs import replace

from sideeye.engine.causes import Cause, Group, Judged, cause_of, folded
from sideeye.engine.confirm import confirm
from sideeye.engine.faults.model import FaultModel, Selection
from sideeye.engine.judging import Judging
from sideeye.engine.results import FINDINGS_MAX, Sweep, Way
from sideeye.judge.commands.controls import blindness
from sideeye.judge.panel import Judgement
from sideeye.model.caveat import Blind
from sideeye.model.refusal import Reason, Refusal
from sideeye.model.violation import severity
from sideeye.model.world import WorldId


def examine(
    model: FaultModel,
    select: Callable[[FaultModel], Selection],
    judging: Judging,
    *,
    known: Collection[Cause] = (),
    findings_max: int = FINDINGS_MAX,
    seeks_check: bool = False,
) -> Sweep:
    """`known` causes are not told again. `seeks_check` asks for `Sweep.first_by_check` too."""
    if refusal := _beyond_the_commands(model, judging):
        # Stores that were placed late mislead the file rules too.
        is_exact = not judging.order.recording.admits(Blind.STORES_DEFERRED)
        if not (judging.order.job.plan.builtin and (is_exact or judging.unjudgeable)):
            return _unjudgeable(model, refusal)
        judging = judging.by_rules_alone(refusal)
        model = type(model)(judging.order)
    order, options = judging.order, judging.order.job.options

    # Where a derived world cannot be trusted, or is not wanted, a real run takes its place.
    way = Way("live", model.why_live) if model.why_live else judging.way
    why_live = "--worlds live was given" if options.worlds == "live" else judging.misleading
    if why_live and (twin := model.live_twin()):
        model, way = twin, Way("live", why_live)
    sweep = Sweep(fault=model.name, way=way, order=order.number)

    selection, done = select(model), 0
    runs = _live_runs if model.why_live else _derived_runs
    for worlds in runs(model, selection.ids, judging):
        done += 1
        for judged in worlds:
            _tally(sweep, judged, keep_passed=options._timeline)
        total = selection.total
        order.job.progress(f"{model.name} worlds", min(sweep.worlds, total or sweep.worlds), total)
        if (options.fail_fast and sweep.failing) or any(map(_did_not_land, worlds)):
            break
    sweep.left_out = selection.left_out(done)
    if not (order.job.plan.builtin or sweep.failing or order.panel.rerun):
        sweep.doubts += filter(None, [blindness(order.panel.name, order.panel.rejected)])
    if model.why_live and not options.fail_fast:
        suspects = judging.settled(sweep.failing)
        sweep.failing = [judged for judged in suspects if judged.judgement.violations]
        sweep.unjudged += (judged for judged in suspects if judged.judgement.unjudged)
    # Without a total, the worlds came with the likeliest first, and stay so.
    if selection.total is not None:
        sweep.failing.sort(key=lambda judged: judged.id.point)

    groups = folded(order.recording, model.group(sweep.failing, judging.recorder.fixed_names))
    groups = [group for group in groups if cause_of(model.name, group) not in known]
    sweep.groups = len(groups)
    for group in sorted(groups, key=lambda group: severity(group.lead.harm))[:findings_max]:
        result = confirm(model, group, judging)
        if isinstance(result, Way):
            return replace(sweep, distrust=result)
        if isinstance(result, Refusal):
            sweep.doubts.append(result)
        elif cause_of(model.least_fault(result.world.id), group) not in known:
            sweep.confirmed.append(result)

    first = next((judged for judged in sweep.failing if judged.judgement.check_objects), None)
    leaders = [confirmed.group.members[0] for confirmed in sweep.confirmed]
    if seeks_check and first and leaders and not any(first is leader for leader in leaders):
        lead = next(violation for violation in first.judgement.violations if violation.by_command)
        result = confirm(model, Group(lead, [first]), judging)
        if isinstance(result, Way):
            return replace(sweep, distrust=result)
        sweep.first_by_check = None if isinstance(result, Refusal) else result
    return sweep


def _derived_runs(
    model: FaultModel, ids: Iterable[WorldId], judging: Judging
) -> Iterator[list[Judged]]:
    return ([judged] for judged in judging.derived(model, ids))


def _live_runs(
    model: FaultModel, ids: Iterable[WorldId], judging: Judging
) -> Iterator[list[Judged]]:
    seen = set()
    for worlds in judging.live(model, ids):
        kept = []
        for judged in worlds:
            # A live world holds a whole recording; keep one for each thing that goes wrong.
            harms = tuple(
                (v.rule, v.path, v.unknown_value, v.harm) for v in judged.judgement.violations
            )
            kept.append(judged if harms and harms not in seen else replace(judged, world=None))
            seen.add(harms)
        yield judging.settled(kept) if judging.order.job.options.fail_fast else kept


def _tally(sweep: Sweep, judged: Judged, *, keep_passed: bool) -> None:
    judgement = judged.judgement
    sweep.worlds += 1
    if judgement.violations:
        sweep.failing.append(judged)
    elif judgement.unjudged:
        sweep.unjudged.append(judged)
    elif keep_passed:
        sweep.passed_points.add(judged.id.point)
    for answer in judgement.answers.given.values():
        sweep.output_capped |= answer.capped
        sweep.differing.update(answer.differing)
    if judged.fault_hidden:
        sweep.faults_hidden.append(judged.id)


def _did_not_land(judged: Judged) -> bool:
    """The operation does not repeat its order, so later runs would fare no better."""
    refusal = judged.judgement.unjudged
    return refusal is not None and refusal.reason is Reason.KILL_DID_NOT_LAND


def _beyond_the_commands(model: FaultModel, judging: Judging) -> Refusal | None:
    """Why the view and the check can judge none of this fault's worlds, if so."""
    why = judging.misleading
    if judging.unjudgeable or not why or model.why_live or model.live_twin():
        return judging.unjudgeable
    return Refusal(
        Reason.WORLDS_UNJUDGED,
        f"{model.name} worlds exist only as derived ones, and those cannot be trusted: {why}",
        "move all that the check depends on into the state, for example through env",
    )


def _unjudgeable(model: FaultModel, refusal: Refusal) -> Sweep:
    way = Way("live", refusal.message)
    unjudged = [Judged(WorldId(model.order.recording.end), Judgement(unjudged=refusal))]
    return Sweep(fault=model.name, way=way, order=model.order.number, unjudged=unjudged)
