"""From sweeps and confirmed failures to the verdict and the findings of the report."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence

from msgspec import Struct
from msgspec.structs import replace

from sideeye.engine.confirm import Confirmed
from sideeye.engine.order import Order
from sideeye.engine.run import Run
from sideeye.engine.sweep import Sweep
from sideeye.model.finding import Exhibit, Finding
from sideeye.model.refusal import Reason, Refusal
from sideeye.model.report import Coverage, Report, Verdict, refused_report
from sideeye.model.text import counted, listed

_COUNTS = ("worlds", "failing", "unjudged", "skipped")


class Explored(Struct):
    """All that was learnt about one order."""

    order: Order
    sweeps: list[Sweep] = []
    confirmed: list[Confirmed] = []
    doubts: list[Refusal] = []
    """Failures that could not be confirmed."""
    first_by_check: Confirmed | None = None
    """The earliest world that the check or view rejects, when that leads no finding."""


def note_coverage(run: Run, explored: Sequence[Explored]) -> None:
    sweeps = [sweep for each in explored for sweep in each.sweeps]
    coverage = summed([_coverage(run, sweep) for sweep in sweeps])
    worlds = sum(each.worlds for each in coverage) + len(explored)
    run.notes.set(
        coverage=coverage,
        explored=worlds,
        violations=sum(each.failing for each in coverage),
        orders_explored=len(explored),
        way=sweeps[0].way.name,
        way_reason=sweeps[0].way.reason,
    )
    if run.commands.launches:
        distinct = sum(len(each.order.answers) for each in explored)
        distinct += sum(sweep.worlds for sweep in sweeps if sweep.way.name == "live")
        text = f"{run.commands.name} passed the controls and judged {counted(distinct, 'state')}"
        complete = not any(each.skipped or each.unjudged for each in coverage)
        run.notes.set(checker=text, checker_worlds=worlds if complete else None)
    for text in unjudged_notes(coverage):
        run.notes.untested(text)
    _warn(run, sweeps)


def unjudged_notes(coverage: Iterable[Coverage]) -> Iterator[str]:
    for each in coverage:
        for count, how in ((each.skipped, "skipped"), (each.unjudged, "left unjudged")):
            if count:
                yield f"{counted(count, f'{each.fault} world')}, {how}"


def summed(parts: Sequence[Coverage]) -> tuple[Coverage, ...]:
    """One for each fault. A family is covered in full only if it is in every part."""
    sums = []
    for fault in dict.fromkeys(part.fault for part in parts):
        same = [part for part in parts if part.fault == fault]
        full = tuple(name for name in same[0].families if all(name in p.families for p in same))
        named = dict.fromkeys(name for p in same for name in (*p.families, *p.partial_families))
        partial = tuple(name for name in named if name not in full)
        counts = {name: sum(getattr(part, name) for part in same) for name in _COUNTS}
        sums.append(replace(same[0], families=full, partial_families=partial, **counts))
    return tuple(sums)


def conclude(
    run: Run, explored: Sequence[Explored], findings: Sequence[Finding], by_check: Finding | None
) -> Report:
    """FAIL outranks UNKNOWN, which outranks PASS."""
    if findings:
        return failed(run.notes.report(), findings, by_check)
    if refusal := _obstacle_to_pass(run, explored):
        return refused_report(refusal, run.notes.report())
    return passed(run)


def passed(run: Run) -> Report:
    report = run.notes.report()
    if not report.oracle_verified and not run.options.allow_unverified:
        refusal = Refusal(
            Reason.COMPLETENESS_NOT_VERIFIED,
            f"no world failed, but the recording is not proved complete: {report.oracle}",
            "run `sideeye doctor` to see what is missing, or accept that with --allow-unverified",
        )
        return refused_report(refusal, report)
    return replace(report, verdict=Verdict.PASS, exit_code=Verdict.PASS.exit_code)


def failed(report: Report, findings: Sequence[Finding], by_check: Exhibit | None) -> Report:
    first = findings[0]
    return replace(
        report,
        verdict=Verdict.FAIL,
        exit_code=Verdict.FAIL.exit_code,
        findings=tuple(findings),
        earliest=replace(_exhibit(first), case=None, replay=None, evidence=None),
        checker_earliest=by_check and _exhibit(by_check),
        case=first.case or "(not saved)",
        replay=first.replay or "-",
        evidence=first.evidence or "-",
    )


def _exhibit(finding: Exhibit) -> Exhibit:
    return Exhibit(**{name: getattr(finding, name) for name in Exhibit.__struct_fields__})


def _obstacle_to_pass(run: Run, explored: Sequence[Explored]) -> Refusal | None:
    sweeps = [sweep for each in explored for sweep in each.sweeps]
    if doubts := [doubt for each in explored for doubt in each.doubts]:
        return doubts[0]
    unjudged = [judged for sweep in sweeps for judged in sweep.unjudged]
    if unjudged and (refusal := unjudged[0].judgement.unjudged):
        where = f"{counted(len(unjudged), 'world')} could not be judged"
        return replace(
            refusal, message=f"{where}; at call {unjudged[0].id.point}, {refusal.message}"
        )
    if failing := sum(len(sweep.failing) for sweep in sweeps):
        message = f"{counted(failing, 'world')} failed, but none could be confirmed"
        return Refusal(Reason.WORLDS_UNJUDGED, message, "run again with --jobs 1")
    skipped = sum(sweep.skipped for sweep in sweeps if sweep.cut_short)
    judged = sum(sweep.worlds for sweep in sweeps)
    if skipped and not (run.options.allow_partial and judged):
        return Refusal(
            Reason.WORLDS_SKIPPED,
            f"none of the {counted(judged, 'world')} judged failed, but {skipped:,} were skipped",
            "raise --max-worlds or --time-budget"
            + (", or accept a sample with --allow-partial" if judged else ""),
        )
    if not judged and run.options.shard is None:
        return nothing_struck(run.plan.faults)
    return None


def nothing_struck(faults: Iterable[str]) -> Refusal:
    message = f"no call of the operation can be struck by {' or '.join(faults)}"
    return Refusal(Reason.NOTHING_COULD_FAIL, message, "explore another fault")


def _coverage(run: Run, sweep: Sweep) -> Coverage:
    return Coverage(
        fault=sweep.fault,
        worlds=sweep.worlds,
        failing=len(sweep.failing),
        unjudged=len(sweep.unjudged),
        skipped=sweep.skipped,
        filesystem=None if sweep.fault == "crash" else run.plan.define.filesystem,
        families=sweep.families,
        partial_families=sweep.partial_families,
    )


def _warn(run: Run, sweeps: Sequence[Sweep]) -> None:
    for sweep in sweeps:
        if sweep.output_capped:
            size = f"{run.limits.output_bytes:,} bytes"
            run.notes.warn(f"what {run.commands.name} printed was capped at {size}")
        if sweep.errors_unreported:
            points = listed(map(str, sorted({id.point for id in sweep.errors_unreported})))
            run.notes.warn(
                f"with {sweep.fault} at call {points}, the operation exits as if all were well "
                "but leaves the old state; declare durable = true to make that a FAIL"
            )
