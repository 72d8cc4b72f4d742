"""Save a finding as a case, and say how to replay it."""

from __future__ import annotations

import os
import shutil
import sys
from collections.abc import Iterator

from msgspec.structs import asdict, replace

from sideeye.engine.confirm import Confirmed
from sideeye.engine.findings import lost_calls
from sideeye.engine.run import Run
from sideeye.model.case import Case, SavedStates
from sideeye.model.evidence import ExhibitName
from sideeye.model.finding import Finding
from sideeye.model.landmark import END, START, absolute, landmark, neighbours, prefix_hash
from sideeye.model.options import Limits, Options
from sideeye.model.refusal import Reason, Refused
from sideeye.model.text import decoded, pasteable


def save(confirmed: Confirmed, finding: Finding, exhibit: ExhibitName = "earliest") -> Finding:
    from sideeye.formats.saved import save_finding

    run, recording, scene = confirmed.order.run, confirmed.order.recording, confirmed.scene
    states = SavedStates(
        initial=recording.initial,
        final=recording.final,
        crashed=scene.world.tree,
        output=scene.output,
        final_output=recording.outcome.stdout,
        success_claimed=confirmed.judgement.claimed,
    )
    try:
        saved = save_finding(
            run.custody.work,
            _case(confirmed),
            finding,
            states,
            crash_points=len(recording.ops),
            checker_configured=bool(run.commands.launches),
            caveats=run.notes.not_tested,
            replay=lambda path: replay_line(run, path),
            exhibit=exhibit,
        )
    except Refused as refused:
        if refused.refusal.reason is not Reason.ENVIRONMENT:
            raise
        run.notes.warn(f"{refused.refusal.message}; {refused.refusal.next_step}")
        return finding
    return replace(
        finding,
        case=decoded(saved.case),
        evidence=decoded(saved.evidence),
        replay=replay_line(run, saved.case),
    )


def replay_line(run: Run, case: str, *flags: str) -> str:
    if run.plan.has_functions:
        return "-"
    return pasteable([*_own_command(), "replay", case, *flags, *_flags_needed(run)])


def _case(confirmed: Confirmed) -> Case:
    run, ops = confirmed.order.run, confirmed.order.recording.ops
    id = confirmed.scene.world.id
    after, before = neighbours(ops, id.point)
    return Case(
        define=replace(run.plan.define, state=run.state),
        has_functions=run.plan.has_functions,
        fault=confirmed.fault,
        point=id.point,
        ops_total=len(ops),
        prefix_hash=prefix_hash(ops[: id.point]),
        after_class=after.kind.value if after else START,
        after_path=absolute(run.state, after),
        before_class=before.kind.value if before else END,
        before_path=absolute(run.state, before),
        violation=confirmed.judgement.violations[0].rule.value,
        landmark=landmark(ops, id.point),
        lost=lost_calls(confirmed),
        injection=id.injection,
        evicted=id.evicted,
        deny=tuple(run.options.deny),
        live=confirmed.is_live and confirmed.fault == "crash",
    )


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


def _flags_needed(run: Run) -> Iterator[str]:
    options, defaults = run.options, asdict(Limits())
    if options.recorder != "ptrace":
        yield from ("--recorder", options.recorder)
    if options.work is not None:
        yield from ("--work", run.custody.work)
    for name, value in asdict(options.limits).items():
        if value != defaults[name]:
            yield from ("--limit", f"{name}={value}")
    for name in ("setup_timeout_s", "operation_timeout_s", "check_timeout_s", "world_timeout_s"):
        if (seconds := getattr(options, name)) != getattr(Options(), name):
            yield from (
                f"--{name.removesuffix('_s').replace('_', '-')}",
                f"{seconds:f}".rstrip("0").rstrip("."),
            )
    if run.started_empty:
        yield "--fresh-state"
    recovery = [run.plan.programs.get(key) for key in ("recovery", "recovery_check")]
    words = [program for program in recovery if isinstance(program, tuple)]
    if words and not any(" " in word for program in words for word in program):
        yield from ("--recovery", " ".join(words[0]), "--recovery-check", " ".join(words[1]))
