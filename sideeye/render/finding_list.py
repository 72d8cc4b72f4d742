"""The list of a run's findings: how bad, what broke, and where in the source."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from sideeye.model.finding import Finding
from sideeye.model.report import Report
from sideeye.model.text import clipped, counted, shown
from sideeye.render.call_lines import source_place
from sideeye.render.causes import Cause, set_aside
from sideeye.render.phrases import what_broke
from sideeye.render.section import Line, Section, line, sections

_BROKE_WIDTH = 72
_SET_ASIDE_MAX = 8


class Table(NamedTuple):
    header: list[str]
    rows: list[list[str]]


def table(causes: Sequence[Cause], report: Report) -> Table:
    """A column that would say nothing is left out."""
    several_faults = len({fault for cause in causes for fault in cause.faults}) > 1
    columns: dict[str, list[str]] = {
        "#": [str(number) for number, _ in enumerate(causes, 1)],
        "Harm": [cause.harm or "" for cause in causes],
        "What broke": [summary(cause) for cause in causes],
        "Where": [place(cause, report) for cause in causes],
        "Faults": [_faults(cause) if several_faults else "" for cause in causes],
    }
    kept = {name: cells for name, cells in columns.items() if any(cells)}
    return Table(list(kept), [list(row) for row in zip(*kept.values(), strict=True)])


def set_aside_sections(report: Report, *, verbose: bool = False) -> list[Section]:
    """A line for each finding that does not fail the run."""

    def listing(causes: list[Cause]) -> Iterator[Line]:
        most = len(causes) if verbose else _SET_ASIDE_MAX
        for cause in causes[:most]:
            faults = _faults(cause) if len(report.coverage) > 1 else None
            notes = "; ".join(filter(None, [cause.harm, place(cause, report), faults, cause.id]))
            text = summary(cause) + (f" ({notes})" if notes else "")
            yield line("prose", f"- {text}: {cause.accepted}" if cause.accepted else f"- {text}")
        if rest := causes[most:]:
            yield line("prose", f"- and {len(rest):,} more, which --verbose lists")

    return sections(*((label, listing(causes)) for label, causes in set_aside(report).items()))


def summary(cause: Cause) -> str:
    further = len(cause.paths) - 1
    more = f" (and {counted(further, 'more path')})" if further > 0 else ""
    return clipped(shown(what_broke(cause.lead)), _BROKE_WIDTH - len(more)) + more


def place(cause: Cause, report: Report) -> str:
    lead = cause.lead
    return shown(source_place(lead, report.command_cwd)) if isinstance(lead, Finding) else ""


def _faults(cause: Cause) -> str:
    first, *others = cause.faults
    return f"{first} and {len(others)} more" if len(others) > 1 else ", ".join(cause.faults)
