"""The steps that only a FAIL pays for: describe, locate, look for a fix, recover, save."""

from __future__ import annotations

from collections.abc import Sequence

from msgspec.structs import replace

from sideeye.engine.cases import save
from sideeye.engine.conclusion import Explored
from sideeye.engine.confirm import Confirmed
from sideeye.engine.findings import describe, with_sites
from sideeye.engine.recovery import Recovery
from sideeye.engine.syncs import with_fix
from sideeye.model.finding import Finding


def explain(confirmed: Sequence[Confirmed], *, check_accepts_all: bool = False) -> list[Finding]:
    """For failures of one order."""
    order = confirmed[0].order
    findings = [describe(each, check_accepts_all=check_accepts_all) for each in confirmed]
    if order.run.options.recording is None:
        findings = with_sites(order, findings)
    recovery = Recovery(order.run, order.recording.final)
    return [
        replace(finding, recovery=recovery.attempt(each.scene.world.tree))
        for each, finding in zip(confirmed, with_fix(confirmed, findings), strict=True)
    ]


def explain_and_save(explored: Sequence[Explored]) -> tuple[list[Finding], Finding | None]:
    """All findings, and the earliest world that the check or view rejects."""
    check_accepts_all = _check_accepts_all(explored)
    findings: list[Finding] = []
    by_check = None
    for each in explored:
        if not each.confirmed:
            continue
        confirmed = [*each.confirmed, *filter(None, [each.first_by_check])]
        explained = explain(confirmed, check_accepts_all=check_accepts_all)
        for failure, finding in zip(confirmed, explained, strict=True):
            if failure is each.first_by_check:
                by_check = save(failure, finding, "checker")
                continue
            findings.append(save(failure, finding))
            if by_check is None and failure.judgement.commands_object:
                by_check = findings[-1]
    return findings, by_check


def _check_accepts_all(explored: Sequence[Explored]) -> bool:
    sweeps = [sweep for each in explored for sweep in each.sweeps]
    checks = (j.judgement.answers.check for sweep in sweeps for j in sweep.failing)
    complete = not any(sweep.cut_short or sweep.unjudged for sweep in sweeps)
    return complete and all(check is not None and check.succeeded for check in checks)
