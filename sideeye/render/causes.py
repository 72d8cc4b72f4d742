"""A report has a finding for each cause under each fault. A reader is told each cause once."""

from __future__ import annotations

from collections.abc import Iterable
from typing import NamedTuple

from sideeye.model.define import Fault
from sideeye.model.finding import Exhibit, Finding, Harm
from sideeye.model.report import Report, Verdict
from sideeye.render.faults import PHRASES, fault_of


class Cause(NamedTuple):
    lead: Exhibit
    """The worst way in which it shows, and the one that is told."""
    others: tuple[Finding, ...] = ()
    """The findings with the same id."""
    explored: frozenset[Fault] = frozenset()
    """The faults of which the run judged some world."""

    @property
    def exhibits(self) -> tuple[Exhibit, ...]:
        return (self.lead, *self.others)

    @property
    def findings(self) -> tuple[Finding, ...]:
        return tuple(exhibit for exhibit in self.exhibits if isinstance(exhibit, Finding))

    @property
    def id(self) -> str | None:
        return self.lead.id if isinstance(self.lead, Finding) else None

    @property
    def harm(self) -> Harm | None:
        return self.lead.harm if isinstance(self.lead, Finding) else None

    @property
    def accepted(self) -> str | None:
        return self.lead.accepted if isinstance(self.lead, Finding) else None

    @property
    def faults(self) -> list[Fault]:
        own = map(fault_of, self.exhibits)
        return list(dict.fromkeys(each for f in own for each in (f, self.implied_by(f)) if each))

    def implied_by(self, fault: Fault) -> Fault | None:
        """Another fault that leaves the same worlds, and has no finding of its own."""
        other = PHRASES[fault].also_under
        is_implied = other in self.explored and other not in map(fault_of, self.exhibits)
        return other if is_implied else None

    @property
    def paths(self) -> list[str]:
        return list(dict.fromkeys(path for finding in self.findings for path in finding.paths))


def folded(findings: Iterable[Finding]) -> list[Cause]:
    """Keeps the order, which is worst first. A finding without an id stands alone."""
    by_id: dict[str | int, list[Finding]] = {}
    for position, finding in enumerate(findings):
        by_id.setdefault(finding.id or position, []).append(finding)
    return [Cause(lead, tuple(others)) for lead, *others in by_id.values()]


def _causes(findings: Iterable[Finding], report: Report) -> list[Cause]:
    explored = frozenset(each.fault for each in report.coverage if each.worlds)
    return [cause._replace(explored=explored) for cause in folded(findings)]


def set_aside(report: Report) -> dict[str, list[Cause]]:
    """The causes that do not fail the run, by the reason."""
    lists = {"Accepted": report.accepted, "Below gate": report.below_gate}
    return {label: _causes(findings, report) for label, findings in lists.items()}


def failing(report: Report) -> list[Cause]:
    """A report of the Zig sideeye has no findings, only its earliest failures."""
    if report.verdict is not Verdict.FAIL:
        return []
    earliest = (report.earliest, report.checker_earliest)
    return _causes(report.findings, report) or [Cause(each) for each in earliest if each]
