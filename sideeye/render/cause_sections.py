"""One cause, under all of its faults: in full or in a few lines."""

from __future__ import annotations

import os
from collections.abc import Iterator

from msgspec.structs import replace

from sideeye.model.finding import Exhibit, Finding
from sideeye.model.report import Report
from sideeye.render.causes import Cause
from sideeye.render.finding_sections import finding_sections, sync_lines
from sideeye.render.phrases import ending, headline, is_given, moment, telling_line
from sideeye.render.section import Line, Section, line, lines, sections

ADVICE = ("Cure", "Syncs", "Note")
_IN_BRIEF = ("Paths", *ADVICE, "Recovery", "Id")


def in_full(cause: Cause, report: Report, *, verbose: bool = False) -> list[Section]:
    """The lead's story, with what the other faults add to its advice."""
    if not isinstance(cause.lead, Finding):
        return []
    cures = [f.diagnosis.cure if f.diagnosis else None for f in cause.findings]
    return finding_sections(
        replace(cause.lead, paths=tuple(cause.paths)),
        report.command_cwd,
        verbose=verbose,
        more={
            "Faults": list(_faults(cause, report)),
            "Cure": _further(cause, cures),
            "Syncs": [] if sync_lines(cause.lead) else _first_syncs(cause),
            "Note": _further(cause, [finding.hint for finding in cause.findings]),
        },
    )


def in_brief(cause: Cause, report: Report) -> list[Section]:
    """What a headline and a row of the table leave unsaid."""
    said = telling_line(cause.lead)
    if said and said in headline(cause.lead, report.state):
        said = None
    return sections(
        ("Symptom", lines("quoted", said)),
        ("Faults", lines("plain", ", ".join(cause.faults) if len(cause.faults) > 1 else None)),
        *(section for section in in_full(cause, report) if section.label in _IN_BRIEF),
    )


def under_other_faults(cause: Cause, report: Report) -> Iterator[tuple[Finding, list[Section]]]:
    """Each finding that is folded into the lead, with the sections in which it differs."""
    told = [s for lead in cause.findings[:1] for s in _whole(lead, report)]
    for other in cause.others:
        yield other, [section for section in _whole(other, report) if section not in told]


def replay_section(exhibit: Exhibit, otherwise: str | None = None) -> list[Section]:
    replay = exhibit.replay or otherwise
    return sections(("Replay", lines("command", replay if is_given(replay) else None)))


def _whole(finding: Finding, report: Report) -> list[Section]:
    return finding_sections(finding, report.command_cwd, verbose=True)


def _faults(cause: Cause, report: Report) -> Iterator[Line]:
    width = max(map(len, cause.faults)) + 1
    for finding in cause.findings if cause.others or len(cause.faults) > 1 else ():
        notes = [moment(finding, report.state)]
        if finding.injected:
            notes.append(f"it {ending(finding.injected, finding.success_claimed)}")
        if finding.harm and finding.harm != cause.harm:
            notes.append(finding.harm)
        if finding is not cause.lead and is_given(finding.case):
            notes.append(f"case {os.path.basename(finding.case)}")
        yield line("call", f"{finding.fault + ':':<{width}} {'; '.join(notes)}")
        if implied := cause.implied_by(finding.fault):
            yield line("call", f"{implied + ':':<{width}} at the same point, with no call lost")


def _further(cause: Cause, texts: list[str | None]) -> list[Line]:
    """`texts` has one for each finding. Those that the lead does not give, each once."""
    first_fault = {}
    for finding, text in zip(cause.findings, texts, strict=True):
        if text and text != texts[0] and text not in first_fault:
            first_fault[text] = finding.fault
    return [line("prose", f"For {fault}: {text}") for text, fault in first_fault.items()]


def _first_syncs(cause: Cause) -> list[Line]:
    return next(filter(None, map(sync_lines, cause.others)), [])
