"""Judge a case's saved crashed state with today's view and check. The operation is not run."""

from __future__ import annotations

import os
from contextlib import ExitStack
from tempfile import TemporaryDirectory

from msgspec.structs import replace

from sideeye.engine.cases import replay_line
from sideeye.engine.conclusion import failed
from sideeye.engine.findings import invariant, subject
from sideeye.engine.order import Order, initial_controls
from sideeye.engine.recovery import Recovery
from sideeye.engine.run import Notes, Run, running
from sideeye.engine.setup import require_cwd
from sideeye.formats.saved import Opened
from sideeye.judge.judges import Judgement
from sideeye.model.case import Case, SavedStates
from sideeye.model.command import Launch, Outcome
from sideeye.model.define import Define
from sideeye.model.finding import Finding
from sideeye.model.options import Options
from sideeye.model.recording import Recording
from sideeye.model.refusal import Reason, Refused, refuse
from sideeye.model.report import Report, Verdict
from sideeye.model.text import decoded, listed, shown
from sideeye.process.program import locate


def replay_stored(
    opened: Opened, path: str, define: Define, options: Options, notes: Notes, *, is_saved: bool
) -> Report:
    """`is_saved`: the define is the case's own, whose paths may be those of another machine."""
    states, saved = _whole_states(opened, path)
    with ExitStack() as stack:
        places = (os.path.dirname(define.state), define.cwd or ".")
        if is_saved and not all(map(os.path.isdir, places)):
            define = _moved(define, stack.enter_context(TemporaryDirectory(prefix="sideeye-")))
            notes.warn("the case's directories are not here, so temporary ones stood in for them")
        run = stack.enter_context(running(define, options, notes))
        require_cwd(run)
        for launch in run.commands.launches if is_saved else ():
            _require_startable(launch)
        return _judge_stored(run, opened.case, states, saved, path)


def _moved(define: Define, directory: str) -> Define:
    """A state below the cwd stays below it, so that relative paths in commands still hold."""
    below = os.path.relpath(define.state, define.cwd or "/")
    if below == "." or below.split("/")[0] == "..":
        state = os.path.join(directory, "state")
        return replace(define, state=state, cwd=state if below == "." else directory)
    return replace(define, state=os.path.join(directory, below), cwd=directory)


def _require_startable(launch: Launch) -> None:
    try:
        locate(launch)
    except Refused as refused:
        step = f"a case does not hold its {launch.role}; name yours with --config FILE"
        raise Refused(replace(refused.refusal, next_step=step)) from None


def _judge_stored(run: Run, case: Case, states: SavedStates, saved: Finding, path: str) -> Report:
    if not run.plan.builtin and not run.commands.launches:
        message = "builtin is false and there is no check or view, so nothing judges the state"
        raise refuse(Reason.NOTHING_COULD_FAIL, message, "pass a config that declares one")
    run.initial = states.initial
    ends = Recording(
        state=run.state,
        initial=states.initial,
        ops=(),
        final=states.final,
        outcome=Outcome(exit_code=run.plan.define.expected_status, stdout=states.final_output),
    )
    order = Order(run, 1, ends, initial_controls(run))
    judgement = _judge(order, states, lossy=case.fault != "crash")
    run.notes.untested("the operation as it is today: only the saved crashed state was judged")
    run.notes.set(
        explored=1,
        crash_points=case.ops_total,
        violations=int(bool(judgement.violations)),
        oracle="not run: nothing was recorded",
        l0="applied to the saved state" if run.plan.builtin else "off",
        checker=f"{run.commands.name} judged the saved state"
        if run.commands.launches
        else "none declared",
        case=decoded(path),
    )
    if judgement.unjudged:
        raise Refused(judgement.unjudged)
    if not judgement.violations:
        return replace(run.notes.report(), verdict=Verdict.PASS, exit_code=Verdict.PASS.exit_code)
    lead = judgement.violations[0]
    finding = replace(
        saved,
        invariant=invariant(judgement),
        subject=subject(lead),
        observed=lead.observed,
        violation=lead.rule.value,
        check_output=next((v.output for v in judgement.violations if v.output), None),
        confirmation="stored",
        confirmation_detail="on the saved crashed state",
        recovery=Recovery(run, states.final).attempt(states.crashed),
        case=decoded(path),
        replay=replay_line(run, path, "--stored"),
        evidence=None,
        hint=None,
    )
    return failed(run.notes.report(), [finding], finding if judgement.commands_object else None)


def _judge(order: Order, states: SavedStates, *, lossy: bool) -> Judgement:
    run = order.run

    def once() -> Judgement:
        answers = order.ask(states.crashed, states.output)
        # Only what was printed last tells that the saved final tree is the one that was claimed.
        at_claim = states.final if lossy and states.output == states.final_output else None
        return order.judges.judge(
            states.crashed, answers, claimed=states.success_claimed, at_claim=at_claim
        )

    first = once()
    if not first.commands_object and not first.unjudged:
        return first
    again = once()
    if first.commands_object and not again.violations and not again.unjudged:
        raise refuse(
            Reason.CHECKER_NOT_REPEATABLE,
            f"{run.commands.name} rejected the saved state, then accepted it when asked again",
            "make it depend on the state alone: no clock, chance, or files kept between its runs",
        )
    return again


def _whole_states(opened: Opened, path: str) -> tuple[SavedStates, Finding]:
    if opened.omissions:
        raise refuse(
            Reason.STATE_INCOMPLETE,
            f"{shown(path)} left out {listed(omission.path for omission in opened.omissions)}, "
            "and an incomplete state is never judged",
            "ask for a bundle made with a larger budget, or replay without --stored",
        )
    states, evidence = opened.states, opened.evidence
    if states is None or evidence is None or evidence.finding is None:
        raise refuse(
            Reason.STATE_INCOMPLETE,
            f"no crashed state is saved beside {shown(path)}",
            "use the case in its work directory, or a bundle made there with `sideeye bundle`",
        )
    return states, evidence.finding
