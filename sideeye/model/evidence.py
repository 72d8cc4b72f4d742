"""Evidence: one finding with what a bug report needs, field for field as the JSON file has it."""

from __future__ import annotations

from typing import Literal

from sideeye.model.finding import Consequence, Document, Finding, RecoveryResult

EVIDENCE_VERSION = 1

ExhibitName = Literal["earliest", "checker"]


class Target(Document, frozen=True, kw_only=True):
    operation: str
    state_root: str


class EvidenceBoundary(Document, frozen=True, kw_only=True):
    """The call that completed and the call that never ran."""

    after_op: str
    after_path: str
    before_op: str
    before_path: str


class CheckerResult(Document, frozen=True, kw_only=True):
    configured: bool
    failed: bool | None
    """None when no check or view is declared."""
    diagnostic: str | None
    """The last line that it printed."""


class Evidence(Document, frozen=True, kw_only=True):
    schema: Literal["sideeye/evidence"]
    evidence_version: int
    sideeye_version: str
    contract_version: int
    target: Target
    exhibit: ExhibitName
    crash_point: int
    crash_points_total: int
    boundary: EvidenceBoundary
    invariant: str
    subject: str
    observed: str
    consequence: tuple[Consequence, ...]
    consequence_truncated: bool
    checker: CheckerResult
    replay: str
    case: str
    recovery: RecoveryResult
    caveats: tuple[str, ...]
    finding: Finding | None = None
    """None only in a file written by the Zig sideeye."""
    case_fingerprint: str | None = None
    """Tells this evidence from that of another case with the same file name."""
