"""Judge a case's saved crashed state with today's view and check. The operation is not run."""

from __future__ import annotations

from msgspec.structs import replace

from sideeye.engine.cases import replay_line
from sideeye.engine.conclusion import failed
from sideeye.engine.findings import invariant, subject
from sideeye.engine.order import Order, initial_controls
from sideeye.engine.recovery import Recovery
from sideeye.engine.run import Run
from sideeye.engine.setup import require_cwd
from sideeye.formats.saved import Opened
from sideeye.judge.judges import Judgement
from sideeye.model.case import SavedStates
from sideeye.model.command import Outcome
from sideeye.model.finding import Finding
from sideeye.model.recording import Recording
from sideeye.model.refusal import Reason, Refused, refuse
from sideeye.model.report import Report, Verdict
from sideeye.model.text import decoded, listed, shown


def judge_stored(run: Run, opened: Opened, path: str) -> Report:
    states, saved = _whole_states(opened, path)
    if not run.plan.builtin and not run.commands.launches:
        message = "builtin is false and there is no check or view, so nothing judges the state"
        raise refuse(Reason.NOTHING_COULD_FAIL, message, "pass a config that declares one")
    require_cwd(run)
    run.initial = states.initial
    ends = Recording(
        state=run.state,
        initial=states.initial,
        ops=(),
        final=states.final,
        outcome=Outcome(exit_code=run.plan.define.expected_status, stdout=states.final_output),
    )
    order = Order(run, 1, ends, initial_controls(run))
    judgement = _judge(order, states, lossy=opened.case.fault != "crash")
    run.notes.untested("the operation as it is today: only the saved crashed state was judged")
    run.notes.set(
        explored=1,
        crash_points=opened.case.ops_total,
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
