"""Save a finding as a case, and say how to replay it."""

from __future__ import annotations

import os
import shutil
import sys
from collections.abc import Iterator

from msgspec.structs import asdict, replace

from sideeye.engine.explain.finding import describe
from sideeye.engine.faults.model import FaultModel
from sideeye.engine.job import Job
from sideeye.engine.report import not_tested
from sideeye.engine.results import Confirmed, Results
from sideeye.engine.second_run import SecondOrder
from sideeye.formats.saved import Earlier, remove_case, save_finding
from sideeye.model.case import Case, SavedStates
from sideeye.model.evidence import ExhibitName
from sideeye.model.finding import Finding
from sideeye.model.landmark import END, START, absolute, landmark, neighbours, prefix_hash
from sideeye.model.options import Limits, Options
from sideeye.model.refusal import Reason, Refused
from sideeye.model.text import decoded, pasteable
from sideeye.model.world import World


class Cases:
    """The cases of one run. The first of each cause is saved at once, and completed at the end."""

    def __init__(self, work: str, results: Results) -> None:
        self._work, self._results = work, results
        self._early: dict[str | None, tuple[World, str]] = {}

    def save_early(self, confirmed: Confirmed) -> None:
        if confirmed.group.lead.cause.id in self._early:
            return
        finding = _save(confirmed, describe(confirmed), self._work, self._results)
        if finding.case is not None:
            name = os.path.basename(finding.case)
            self._early[finding.id] = confirmed.world, os.path.join(self._work, "cases", name)
            confirmed.model.order.job.progress("found", found=finding.observed, case=finding.case)

    def save(
        self, confirmed: Confirmed, finding: Finding, exhibit: ExhibitName = "earliest"
    ) -> Finding:
        confirmed.model.order.job.progress("saving cases")
        key = finding.id if confirmed.standing == "fails" else None
        world, path = self._early.pop(key, (None, None))
        earlier = path and Earlier(path, is_same_world=world is confirmed.world)
        return _save(confirmed, finding, self._work, self._results, exhibit, earlier or None)

    def withdraw_the_rest(self) -> None:
        """Those that no finding took over: their failure did not hold up, or joined another."""
        for _, path in self._early.values():
            remove_case(path)


def _save(
    confirmed: Confirmed,
    finding: Finding,
    work: str,
    results: Results,
    exhibit: ExhibitName = "earliest",
    earlier: Earlier | None = None,
) -> Finding:
    order, world = confirmed.model.order, confirmed.world
    job = order.first.model.order.job if isinstance(order, SecondOrder) else order.job
    recording = order.recording
    states = SavedStates(
        initial=recording.initial,
        final=confirmed.model.expected(world),
        crashed=world.tree,
        output=world.output,
        final_output=recording.outcome.stdout,
        success_claimed=confirmed.judgement.claimed,
    )
    try:
        saved = save_finding(
            work,
            _case(confirmed),
            finding,
            states,
            crash_points=len(recording.ops),
            checker_configured=bool(order.panel.checks),
            caveats=not_tested(results),
            replay=lambda path: replay_line(job, work, path),
            exhibit=exhibit,
            earlier=earlier,
        )
    except Refused as refused:
        if refused.refusal.reason is not Reason.ENVIRONMENT:
            raise
        results.warnings.append(f"{refused.refusal.message}; {refused.refusal.next_step}")
        return finding
    return replace(
        finding,
        case=decoded(saved.case),
        evidence=decoded(saved.evidence),
        replay=replay_line(job, work, saved.case),
    )


def replay_line(job: Job, work: str, case: str, *flags: str) -> str:
    if job.plan.has_functions:
        return "-"
    return pasteable([*_own_command(), "replay", case, *flags, *_flags_needed(job, work)])


def _case(confirmed: Confirmed) -> Case:
    order, rule = confirmed.model.order, confirmed.judgement.violations[0].rule.value
    case = _case_of(confirmed.model, confirmed.world, rule)
    if not isinstance(order, SecondOrder):
        return case
    first = _case_of(order.first.model, order.first.world, rule)
    return replace(case, define=first.define, first=first, second_run=order.of)


def _case_of(model: FaultModel, world: World, rule: str) -> Case:
    job, ops, id = model.order.job, model.order.recording.ops, world.id
    after, before = neighbours(ops, id.point)
    case = Case(
        define=replace(job.plan.define, state=job.state),
        has_functions=job.plan.has_functions,
        fault=model.name,
        point=id.point,
        ops_total=len(ops),
        prefix_hash=prefix_hash(ops[: id.point]),
        after_class=after.kind.value if after else START,
        after_path=absolute(job.state, after),
        before_class=before.kind.value if before else END,
        before_path=absolute(job.state, before),
        violation=rule,
        landmark=landmark(ops, id.point),
        deny=tuple(job.options.deny),
    )
    return model.in_case(case, world)


def _own_command() -> list[str]:
    """`sideeye` if that finds this installation; a virtual environment may not be on PATH."""
    script = os.path.join(os.path.dirname(sys.executable), "sideeye")
    started_as = os.path.abspath(sys.argv[0]) if sys.argv else ""
    if os.path.basename(started_as) == "sideeye":
        script = started_as
    if not os.path.isfile(script) or not os.access(script, os.X_OK):
        return [sys.executable, "-m", "sideeye"]
    on_path = shutil.which("sideeye")
    return ["sideeye" if on_path and os.path.samefile(on_path, script) else script]


def _flags_needed(job: Job, work: str) -> Iterator[str]:
    options, defaults = job.options, asdict(Limits())
    if options.recorder != "ptrace":
        yield from ("--recorder", options.recorder)
    if options.work is not None:
        yield from ("--work", work)
    for name, value in asdict(options.limits).items():
        if value != defaults[name]:
            yield from ("--limit", f"{name}={value}")
    for name in ("setup_timeout_s", "operation_timeout_s", "check_timeout_s", "world_timeout_s"):
        if (seconds := getattr(options, name)) != getattr(Options(), name):
            yield from (
                f"--{name.removesuffix('_s').replace('_', '-')}",
                f"{seconds:f}".rstrip("0").rstrip("."),
            )
    if job.fresh_state:
        yield "--fresh-state"
    recovery = [job.plan.programs.get(key) for key in ("recovery", "recovery_check")]
    words = [program for program in recovery if isinstance(program, tuple)]
    if len(words) == 2 and not any(" " in word for program in words for word in program):
        yield from ("--recovery", " ".join(words[0]), "--recovery-check", " ".join(words[1]))
