"""Make sure of a failing world before it is reported."""

from __future__ import annotations

from typing import Literal

from msgspec import Struct
from msgspec.structs import replace

from sideeye.engine.groups import Group, subject_of
from sideeye.engine.live import Judged, Scene, judge_live, judge_scene, settle_doubts
from sideeye.engine.order import Order
from sideeye.engine.recorder import record_once
from sideeye.engine.ways import Distrust, Judging, Way
from sideeye.judge.controls import not_repeated
from sideeye.judge.file_rules import changed_values
from sideeye.judge.judges import COMMAND_RULES, Judgement
from sideeye.model.define import Fault
from sideeye.model.refusal import Reason, Refusal, Refused
from sideeye.model.text import shown
from sideeye.model.world import World, WorldId
from sideeye.record.notes import STORES_DEFERRED

Confirmation = Literal["real_kill", "live_run", "judged_again", "model", "stored"]
_LIVE_RETRIES = 3


class Confirmed(Struct, kw_only=True):
    order: Order
    fault: Fault
    group: Group
    scene: Scene
    judgement: Judgement
    confirmation: Confirmation
    detail: str
    is_live: bool = False


def confirm(judging: Judging, fault: Fault, group: Group, *, is_live: bool) -> Confirmed | Refusal:
    """Raises Distrust when a more careful way of judging might settle the matter."""
    order = judging.order
    found = _live_scene(judging, group) if is_live else _derived_scene(judging, fault, group)
    if isinstance(found, Refusal):
        return found
    scene, judgement = found
    confirmation: Confirmation = "model"
    detail = "worked out from the recorded calls"
    if is_live:
        confirmation = "real_kill" if fault == "crash" else "live_run"
        detail = "by really killing the program there" if fault == "crash" else "in a real run"
    elif judgement.commands_object:
        confirmation, detail = "judged_again", "by judging that state again, alone at the real path"
    if fault == "crash" and not is_live:
        if obstacle := _real_kill(judging, scene.world, judgement):
            if STORES_DEFERRED in order.recording.not_tested:
                return _needs_a_real_kill(scene.world.id, obstacle)
            detail += f"; not by a real kill, because {obstacle}"
        else:
            confirmation, detail = "real_kill", "by really killing the program there"
    leading = sorted(judgement.violations, key=lambda v: subject_of(v) != subject_of(group.lead))
    return Confirmed(
        order=order,
        fault=fault,
        group=group,
        scene=scene,
        judgement=replace(judgement, violations=tuple(leading)),
        confirmation=confirmation,
        detail=detail,
        is_live=is_live,
    )


def _derived_scene(
    judging: Judging, fault: Fault, group: Group
) -> tuple[Scene, Judgement] | Refusal:
    order, first = judging.order, group.members[0]
    scene = Scene(order.recording, order.world(first.id))
    judgement = _judged_again(judging, scene, first.judgement, is_live=False)
    if fault == "power-loss" and not isinstance(judgement, Refusal):
        order.run.progress("shrinking")

        def fails_alike(world: World) -> bool:
            subjects = map(subject_of, order.judge_here(world).violations)
            return world.narrow <= first.narrow and subject_of(group.lead) in subjects

        smallest = order.world(order.power_loss.shrink(first.id, fails_alike))
        if smallest.id != first.id:
            scene = Scene(order.recording, smallest)
            judgement = _judged_again(judging, scene, order.judge_here(smallest), is_live=False)
    return judgement if isinstance(judgement, Refusal) else (scene, judgement)


def _live_scene(judging: Judging, group: Group) -> tuple[Scene, Judgement] | Refusal:
    order, first = judging.order, group.members[0]
    found = first if first.scene else _run_again(judging, first.id)
    found = found or next((member for member in group.members if member.scene), None)
    if found is None or found.scene is None:
        if judging.ran_live_in_workers:
            raise Distrust(Way("serial", "a live run ended differently in a worker"))
        return Refusal(
            Reason.KILL_DID_NOT_LAND,
            f"a fault at call {first.id.point} failed once ({group.lead.observed})"
            f", but not in {_LIVE_RETRIES} further runs",
            "pin what varies between runs: threads, a hash seed, the clock",
        )
    judgement = found.judgement
    if not judgement.commands_object:
        return found.scene, judgement
    # What that run left outside the state is gone, so only a new run can be judged again.
    if judging.recorder.outside_changes or judging.derived_worlds_mislead:
        if found is first and not _run_again(judging, first.id):
            return _wavers(order, first.id)
        return found.scene, judgement
    again = _judged_again(judging, found.scene, judgement, is_live=True)
    return again if isinstance(again, Refusal) else (found.scene, again)


def _run_again(judging: Judging, id: WorldId) -> Judged | None:
    for _ in range(_LIVE_RETRIES):
        worlds = judge_live(judging.order, replace(id, evicted=False))
        for judged in settle_doubts(judging.order, judging.recorder, worlds, confirming=True):
            if judged.id == id and judged.judgement.violations:
                return judged
    return None


def _judged_again(
    judging: Judging, scene: Scene, first: Judgement, *, is_live: bool
) -> Judgement | Refusal:
    order, run = judging.order, judging.order.run
    if not first.commands_object:
        return first
    answers = order.ask(scene.world.tree, scene.output)
    again = judge_scene(order, scene, answers) if is_live else order.judge(scene.world, answers)
    if not again.commands_object:
        if judging.ran_live_in_workers if is_live else judging.derived_way.name != "serial":
            raise Distrust(
                Way("serial", f"{run.commands.name} answered differently when run alone")
            )
        refusal = _wavers(order, scene.world.id)
    elif (drift := _drift_of_controls(judging)) is None:
        return first
    else:
        refusal = drift
    by_rules = tuple(v for v in first.violations if v.rule not in COMMAND_RULES)
    return replace(first, violations=by_rules) if by_rules else refusal


def _drift_of_controls(judging: Judging) -> Refusal | None:
    """The controls ran back to back, which hides a clock or a ctime in an answer."""
    order, recording = judging.order, judging.order.recording
    if judging.derived_worlds_mislead:
        return None
    for tree, output, then in (
        (recording.initial, b"", order.judges.old),
        (recording.final, recording.outcome.stdout, order.judges.new),
    ):
        for role, now in order.ask(tree, output).given.items():
            if refusal := not_repeated(role, then.given[role], now):
                return refusal
    return None


def _wavers(order: Order, id: WorldId) -> Refusal:
    return Refusal(
        Reason.CHECKER_NOT_REPEATABLE,
        f"{order.run.commands.name} rejected the world at call {id.point}, "
        "then accepted it when asked again",
        "make it depend on the state alone: no clock, chance, or files kept between its runs",
    )


def _needs_a_real_kill(id: WorldId, obstacle: str) -> Refusal:
    return Refusal(
        Reason.KILL_DID_NOT_LAND,
        f"the world at call {id.point} fails, but stores to a large mapping were placed late in "
        f"it, and no real kill could confirm it, because {obstacle}",
        "use a smaller mapping, or make the operation repeat its order",
    )


def _real_kill(judging: Judging, world: World, derived: Judgement) -> str | None:
    """None if SIGKILL at that point fails too; otherwise why that says nothing."""
    order, id = judging.order, world.id
    if order.run.options.recording is not None:
        return "the recording was made in another run"
    order.run.progress("confirming with a real kill")
    try:
        (live,) = settle_doubts(order, judging.recorder, judge_live(order, id), confirming=True)
    except Refused as refused:
        if refused.refusal.reason in (Reason.PARENT_EXITED, Reason.STORE_CORRUPTED):
            raise
        return f"the live run was refused: {shown(refused.refusal.message)}"
    if live.judgement.violations:
        return None
    if live.judgement.unjudged is None:
        assert live.scene is not None
        if _runs_differed(order, world, derived, live.scene):
            return "the live run wrote or printed something else"
        raise Distrust(Way("live", f"a real kill before call {id.point} contradicted a failure"))
    if live.judgement.unjudged.reason is Reason.KILL_DID_NOT_LAND:
        return "the order of its calls did not repeat"
    return shown(live.judgement.unjudged.message)


def _runs_differed(order: Order, world: World, derived: Judgement, live: Scene) -> bool:
    """Whether a sound live world differs from a failing derived one by more than being real."""
    if STORES_DEFERRED in order.recording.not_tested:
        return False
    if any(violation.rule not in COMMAND_RULES for violation in derived.violations):
        return True  # The file rules read nothing but what was recorded.
    if live.output == order.output(world) and not changed_values(world.tree, live.world.tree):
        return False
    # If the live world stays sound when it is rebuilt as a derived one is, rebuilding does no harm.
    record_once(order.run)
    return not judge_scene(order, live, order.ask(live.world.tree, live.output)).commands_object
