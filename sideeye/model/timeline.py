"""All calls of a run and some of its worlds: what the HTML page shows beyond the report."""

from __future__ import annotations

from msgspec import Struct

from sideeye.model.define import Fault
from sideeye.model.finding import Call, Consequence


class WorldDetail(Struct, frozen=True, kw_only=True):
    fault: Fault
    point: int
    observed: tuple[str, ...]
    """Empty when no judge objected."""
    consequence: tuple[Consequence, ...]
    check_output: str


class Timeline(Struct, frozen=True, kw_only=True):
    """One explored order."""

    calls: tuple[Call, ...]
    programs: dict[int, str]
    """Command lines by pid."""
    failing: dict[Fault, tuple[tuple[int, int], ...]]
    """Inclusive ranges of crash points."""
    unjudged: tuple[tuple[int, int], ...]
    """Crash points that were skipped or could not be judged."""
    worlds: tuple[WorldDetail, ...]
    """A bounded number, failing ones first."""
