"""The evidence file of a case."""

from __future__ import annotations

import os
from collections.abc import Iterable
from typing import Any

from sideeye.formats.case import fingerprint, stored_command
from sideeye.formats.documents import converted, parse_document, refuse_later_version
from sideeye.formats.files import read_limited, shown_path
from sideeye.model.case import Case
from sideeye.model.define import AnyPath
from sideeye.model.evidence import (
    EVIDENCE_VERSION,
    CheckerResult,
    Evidence,
    EvidenceBoundary,
    ExhibitName,
    Target,
)
from sideeye.model.finding import Finding, RecoveryResult
from sideeye.model.options import Limits
from sideeye.model.report import CONTRACT_VERSION
from sideeye.model.text import decoded, pasteable
from sideeye.model.version import VERSION
from sideeye.model.violation import Rule

_SCHEMA = "sideeye/evidence"
_DIAGNOSTIC_BYTES_MAX = 400


def evidence_of(
    case: Case,
    finding: Finding,
    *,
    exhibit: ExhibitName,
    crash_points: int,
    checker_configured: bool,
    caveats: Iterable[str],
) -> Evidence:
    operation = stored_command(case.define.operation)
    return Evidence(
        schema="sideeye/evidence",
        evidence_version=EVIDENCE_VERSION,
        sideeye_version=VERSION,
        contract_version=CONTRACT_VERSION,
        target=Target(
            operation=decoded(operation if isinstance(operation, str) else pasteable(operation)),
            state_root=decoded(os.fspath(case.define.state)),
        ),
        exhibit=exhibit,
        crash_point=finding.crash_point,
        crash_points_total=crash_points,
        boundary=EvidenceBoundary(
            after_op=finding.after.op,
            after_path=finding.after.path,
            before_op=finding.before.op,
            before_path=finding.before.path,
        ),
        invariant=finding.invariant,
        subject=finding.subject,
        observed=finding.observed,
        consequence=finding.consequence,
        consequence_truncated=finding.consequence_truncated,
        checker=CheckerResult(
            configured=checker_configured,
            failed=_checker_failed(finding) if checker_configured else None,
            diagnostic=(finding.check_output and finding.symptom)
            or _last_line(finding.check_output or ""),
        ),
        replay=finding.replay or "-",
        case=finding.case or "(not saved)",
        recovery=finding.recovery or RecoveryResult(result="not_configured"),
        caveats=tuple(caveats),
        finding=finding,
        case_fingerprint=fingerprint(case),
    )


def parse_evidence(data: bytes, subject: str) -> Evidence:
    return _evidence(parse_document(data, subject, _SCHEMA), subject)


def read_evidence_file(path: AnyPath, limits: Limits) -> Evidence | None:
    """None when the file is a case."""
    subject = f"the file {shown_path(path)}"
    data = read_limited(path, "case", limits, "case_bytes")
    fields = parse_document(data, subject, "sideeye/case", _SCHEMA)
    return _evidence(fields, subject) if fields["schema"] == _SCHEMA else None


def belongs_to(evidence: Evidence, case: Case) -> bool:
    if evidence.case_fingerprint is None:
        return evidence.crash_point == case.point
    return evidence.case_fingerprint == fingerprint(case)


def _evidence(fields: dict[str, Any], subject: str) -> Evidence:
    version = fields.get("evidence_version")
    refuse_later_version(version, EVIDENCE_VERSION, "evidence_version", subject)
    return converted(fields, Evidence, subject)


def _checker_failed(finding: Finding) -> bool:
    # When a file rule fails too, `violation` names that rule and `invariant` names both.
    return finding.violation in (Rule.CHECKER, Rule.VIEW) or "checker" in finding.invariant


def _last_line(output: str) -> str | None:
    line = decoded(output).strip().rpartition("\n")[2]
    return line.encode()[:_DIAGNOSTIC_BYTES_MAX].decode(errors="ignore") or None
