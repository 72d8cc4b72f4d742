"""A report in the shape that page.js reads."""

from __future__ import annotations

from typing import Any

from sideeye.model.finding import Exhibit, Finding
from sideeye.model.report import Report
from sideeye.model.text import shown
from sideeye.model.timeline import Timeline, WorldDetail
from sideeye.render import run_sections as run
from sideeye.render.cause_sections import in_full, replay_section
from sideeye.render.causes import Cause, failing, set_aside
from sideeye.render.faults import PHRASES, fault_of
from sideeye.render.file_lines import every_file
from sideeye.render.finding_list import table
from sideeye.render.phrases import call_paths, headline
from sideeye.render.second_copy import timeline_of_both
from sideeye.render.section import line, lines, sections


def run_data(name: str, report: Report) -> dict[str, Any]:
    groups = {"Fails": failing(report), **set_aside(report)}
    found = [cause for causes in groups.values() for cause in causes]
    header, rows = table(found, report)
    if len(found) > len(groups["Fails"]):
        gates = [_gate(label, cause) for label, causes in groups.items() for cause in causes]
        header, rows = [*header, "Gate"], [[*r, gate] for r, gate in zip(rows, gates, strict=True)]
    findings, timelines = [], [_timeline(timeline) for timeline in report._timelines]
    for position, cause in enumerate(found):
        for exhibit in cause.exhibits:
            findings.append(_finding(exhibit, cause, position, report))
            if timelines and isinstance(exhibit, Finding) and exhibit.second:
                both, window = timeline_of_both(
                    exhibit.second, exhibit.fault, report.operation or ""
                )
                findings[-1] |= {"order": len(timelines), "point": window[0], "window": window}
                timelines.append(_timeline(both) | {"name": f"Both copies, finding {position + 1}"})
    return {
        "name": shown(name),
        "verdict": run.verdict_name(report.verdict),
        "headline": run.verdict_line(report),
        "operation": shown(report.operation or ""),
        "table": {"header": header, "rows": rows},
        "findings": findings,
        "timelines": timelines,
        "sections": run.run_sections(report),
    }


def _gate(label: str, cause: Cause) -> str:
    return f"{label}: {shown(cause.accepted)}" if cause.accepted else label


def _finding(exhibit: Exhibit, cause: Cause, position: int, report: Report) -> dict[str, Any]:
    """`position` is that of its cause in the table."""
    finding = exhibit if isinstance(exhibit, Finding) else None
    moved = finding and finding.recorded_point
    window = finding.window if finding else (exhibit.crash_point, exhibit.crash_point)
    told = cause if exhibit is cause.lead else Cause(exhibit)
    return {
        "cause": position,
        "headline": headline(exhibit, report.state),
        "point": moved or exhibit.crash_point,
        "order": finding.order - 1 if finding else 0,
        "kind": fault_of(exhibit),
        "fault": PHRASES[fault_of(exhibit)].name,
        "window": (moved, moved) if moved else window,
        "sections": in_full(told, report, verbose=True) + replay_section(exhibit, report.replay),
    }


def _timeline(timeline: Timeline) -> dict[str, Any]:
    """A call is [lane, op, paths, note], its texts as indexes into `texts`: they repeat a lot."""
    lanes: dict[tuple[int, int], int] = {}
    texts: dict[str, int] = {}
    calls = []
    for call in timeline.calls:
        note = f"{call.detail} failed: {call.error}".lstrip() if call.error else call.detail
        parts = (call.op, call_paths(call), note)
        lane = lanes.setdefault((call.pid, call.tid), len(lanes))
        calls.append((lane, *(texts.setdefault(text, len(texts)) for text in parts)))
    return {
        "calls": calls,
        "texts": [shown(text) for text in texts],
        "lanes": [
            {"pid": pid, "tid": tid, "program": shown(timeline.programs.get(pid, ""))}
            for pid, tid in lanes
        ],
        "failing": {PHRASES[fault].name: ranges for fault, ranges in timeline.failing.items()},
        "unjudged": timeline.unjudged,
        "worlds": [_world(world) for world in timeline.worlds],
    }


def _world(world: WorldDetail) -> dict[str, Any]:
    return {
        "point": world.point,
        "fault": PHRASES[world.fault].name,
        "place": "at" if PHRASES[world.fault].strikes else "before",
        "fails": bool(world.observed),
        "sections": sections(
            ("Broken", [line("prose", text) for text in world.observed]),
            ("Files", every_file(world.consequence)),
            ("Check said", lines("quoted", world.check_output)),
        ),
    }
