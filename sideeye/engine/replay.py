"""Replay a case: find its world in a fresh recording, or take the saved one, and judge it."""

from __future__ import annotations

import os
from contextlib import closing

from msgspec.structs import replace

from sideeye.engine.cases import replay_line
from sideeye.engine.conclusion import failed, passed
from sideeye.engine.confirm import confirm
from sideeye.engine.explain import explain
from sideeye.engine.explore import explore_set_up
from sideeye.engine.groups import Group
from sideeye.engine.live import Judged, judge_live, settle_doubts
from sideeye.engine.order import Derivation, Order, initial_controls, new_order
from sideeye.engine.recorder import RECORDINGS_BEFORE_A_PASS, Recorder, consult_strace
from sideeye.engine.run import Notes, Run, reported, running
from sideeye.engine.setup import set_up
from sideeye.engine.ways import Distrust, Judging, Way
from sideeye.formats.saved import Opened, open_saved
from sideeye.judge.reach import require_something_to_fail
from sideeye.model.case import Case
from sideeye.model.command import Command
from sideeye.model.define import AnyPath, Define
from sideeye.model.landmark import absolute, find_point, neighbours, prefix_hash
from sideeye.model.op import LEGACY_KINDS
from sideeye.model.options import Options
from sideeye.model.recording import Recording
from sideeye.model.refusal import Reason, Refusal, Refused, refuse
from sideeye.model.report import Report
from sideeye.model.text import counted, decoded, shown
from sideeye.model.world import WorldId


def replay(
    case: AnyPath,
    options: Options | None = None,
    *,
    define: Define | None = None,
    or_explore: bool = False,
    stored: bool = False,
    fresh_state: bool = False,
    recovery: Command | None = None,
    recovery_check: Command | None = None,
) -> Report:
    """Judge the one world of a saved case or bundle. Like `explore`, it prints nothing.

    `define` takes the place of the saved one. If the case's crash point is gone, `or_explore`
    explores in full instead of refusing. `stored` judges the saved crashed state and does not
    run the operation. `fresh_state` empties the state before setup.
    """
    given = options or Options()

    def pipeline(notes: Notes) -> Report:
        with open_saved(case, given.limits) as opened:
            saved, path = opened.case, os.path.abspath(case)
            chosen = _define(saved, define, or_explore)
            if recovery is not None or recovery_check is not None:
                chosen = replace(chosen, recovery=recovery, recovery_check=recovery_check)
            denied = replace(given, deny=tuple(dict.fromkeys((*saved.deny, *given.deny))))
            if stored:
                from sideeye.engine.stored import replay_stored

                return replay_stored(opened, path, chosen, denied, notes, is_saved=define is None)
            with running(chosen, denied, notes) as run:
                set_up(run, fresh_state=fresh_state)
                return _replay_set_up(run, opened, path, or_explore)

    return reported(pipeline)


def _define(case: Case, given: Define | None, or_explore: bool) -> Define:
    if given is None:
        if case.has_functions:
            raise refuse(
                Reason.DEFINE_INVALID,
                "this case was made with Python functions, which a case cannot hold",
                "run the test that made it, or call sideeye.replay(case, define=...)",
            )
        return case.define
    if case.fault == "crash" and not or_explore:
        return given
    # The case's world exists only under the case's fault and filesystem.
    faults = (given.fault,) if isinstance(given.fault, str) else tuple(given.fault)
    given = replace(given, fault=(*faults, case.fault))
    if case.fault == "crash":
        return given
    return replace(given, filesystem=case.define.filesystem, strict=case.define.strict)


def _replay_set_up(run: Run, opened: Opened, path: str, or_explore: bool) -> Report:
    case, recorder, old = opened.case, Recorder(run), initial_controls(run)
    id = None
    while id is None and _worth_another_recording(run, recorder):
        recording, _ = recorder.record()
        id = _find_world(run, case, recording)
    if id is None:
        if not or_explore:
            raise Refused(_no_longer_applies(case, recording, recorder))
        run.notes.warn("the case's crash point is gone, so every world was explored instead")
        return explore_set_up(run)
    _warn_of_other_paths(run, case, recording, id.point)
    order = new_order(run, 1, recording, old, must_be_able_to_fail=False)
    if run.options.oracle:
        consult_strace(run, recorder, [recording])
    run.notes.set(explored=2, orders_explored=1)
    run.notes.untested("every world but the case's own; `sideeye explore` judges them all")
    try:
        forced = Way("live", "the case was found by a real kill") if case.live else None
        return _judge(order, recorder, forced, opened, id, path)
    except Distrust as distrust:
        return _judge(order, recorder, distrust.way, opened, id, path)


def _worth_another_recording(run: Run, recorder: Recorder) -> bool:
    if run.options.recordings is not None:
        return recorder.count < run.options.recordings
    if not recorder.wants_more(settled=False) and recorder.distinct_orders == 1:
        return False
    return recorder.count < 4 * RECORDINGS_BEFORE_A_PASS and not recorder.is_out_of_time


def _find_world(run: Run, case: Case, recording: Recording) -> WorldId | None:
    point = find_point(case, recording)
    if point is None:
        return None
    if case.injection is not None:
        return WorldId(point, injection=replace(case.injection, point=point), evicted=case.evicted)
    if case.fault != "power-loss":
        return WorldId(point)
    # Lost calls are named by number, so here even failed calls and syncs must be as they were.
    if point != case.point or prefix_hash(recording.ops[:point]) != case.prefix_hash:
        return None
    return Derivation(run.plan, recording).power_loss.find(point, case.lost)


def _judge(
    order: Order, recorder: Recorder, forced: Way | None, opened: Opened, id: WorldId, path: str
) -> Report:
    run, fault = order.run, opened.case.fault
    with closing(Judging(order, recorder, forced, alone=True)) as judging:
        is_live = id.injection is not None or (fault == "crash" and judging.way.name == "live")
        way = judging.way if fault == "crash" else judging.derived_way
        run.notes.set(way="live" if is_live else way.name, way_reason=way.reason)
        if fault == "power-loss" and (reason := judging.derived_worlds_mislead):
            raise refuse(Reason.WORLDS_UNJUDGED, reason, "move what the check needs into the state")
        judged = _judge_once(judging, id, is_live)
        if run.commands.launches:
            text = f"{run.commands.name} passed the controls and judged the case's world"
            run.notes.set(checker=text, checker_worlds=2)
        if judged.judgement.unjudged:
            raise Refused(judged.judgement.unjudged)
        if not judged.judgement.violations:
            _warn_if_nothing_could_fail(order)
            return replace(passed(run), case=decoded(path))
        group = Group(judged.judgement.violations[0], [judged])
        confirmed = confirm(judging, fault, group, is_live=is_live)
    if isinstance(confirmed, Refusal):
        raise Refused(confirmed)
    (finding,) = explain([confirmed])
    finding = replace(finding, case=decoded(path), replay=replay_line(run, path))
    run.notes.set(violations=1)
    by_check = finding if confirmed.judgement.commands_object else None
    return failed(run.notes.report(), [finding], by_check)


def _judge_once(judging: Judging, id: WorldId, is_live: bool) -> Judged:
    order = judging.order
    if not is_live:
        world = order.world(id)
        answers = order.ask_alone(world)
        answers = order.ask_alone(world) if answers.timed_out else answers
        return Judged(id, order.judge(world, answers), world.narrow)
    worlds = settle_doubts(order, judging.recorder, judge_live(order, replace(id, evicted=False)))
    worlds.sort(key=lambda j: (not j.judgement.violations, not j.judgement.unjudged, j.id != id))
    return worlds[0]


def _warn_if_nothing_could_fail(order: Order) -> None:
    try:
        require_something_to_fail(order.plan, order.recording, order.judges.rules, order.claim_size)
    except Refused as refused:
        order.run.notes.warn(f"nothing could have failed in this run: {refused.refusal.message}")


def _warn_of_other_paths(run: Run, case: Case, recording: Recording, point: int) -> None:
    _, before = neighbours(recording.ops, point)
    now = absolute(os.fspath(case.define.state), before)
    if case.landmark is None and now != case.before_path:
        run.notes.warn(f"the case's call was on {shown(case.before_path)}; now it is {shown(now)}")


def _no_longer_applies(case: Case, recording: Recording, recorder: Recorder) -> Refusal:
    def call(kind: str, path: str) -> str:
        return f"{kind} {shown(os.path.relpath(path, case.define.state))}" if path else kind

    ops = [op for op in recording.ops if case.landmark or op.kind in LEGACY_KINDS]
    message = (
        f"the case's world lies between {call(case.after_class, case.after_path)} and "
        f"{call(case.before_class, case.before_path)}, at call {case.point} of {case.ops_total}; "
        f"{counted(recorder.count, 'fresh recording')} of {counted(len(ops), 'call')} "
        "did not lead there"
    )
    step = "if the program was fixed, add --or-explore to judge all of its worlds"
    if recorder.distinct_orders > 1:
        step += "; its order varies, so --stored can judge the saved crashed state instead"
    return Refusal(Reason.CASE_NO_LONGER_APPLIES, message, step)
