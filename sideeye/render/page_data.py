"""A report in the shape that page.js reads."""

from __future__ import annotations

from typing import Any

from sideeye.model.finding import Exhibit, Finding
from sideeye.model.report import Report, Verdict
from sideeye.model.text import shown
from sideeye.model.timeline import Timeline, WorldDetail
from sideeye.render import run_sections as run
from sideeye.render.file_lines import every_file
from sideeye.render.finding_sections import finding_sections
from sideeye.render.phrases import FAULT_NAMES, call_paths, headline, window
from sideeye.render.section import line, lines, sections


def run_data(name: str, report: Report) -> dict[str, Any]:
    found = run.exhibits(report) if report.verdict is Verdict.FAIL else ()
    return {
        "name": shown(name),
        "verdict": run.verdict_name(report.verdict),
        "headline": run.verdict_line(report),
        "operation": shown(report.operation or ""),
        "findings": [_finding(exhibit, report) for exhibit in found],
        "timelines": [_timeline(timeline) for timeline in report._timelines],
        "sections": run.run_sections(report),
    }


def _finding(exhibit: Exhibit, report: Report) -> dict[str, Any]:
    finding = exhibit if isinstance(exhibit, Finding) else None
    replay = exhibit.replay or report.replay
    return {
        "headline": headline(exhibit, report.state),
        "point": exhibit.crash_point,
        "order": finding.order - 1 if finding else 0,
        "fault": FAULT_NAMES[finding.fault if finding else "crash"],
        "window": finding.window if finding else (exhibit.crash_point, exhibit.crash_point),
        "extent": window(finding) if finding else "",
        "sections": (finding_sections(finding, report.command_cwd) if finding else [])
        + sections(("Replay", lines("command", replay if run.is_given(replay) else None))),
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
        "failing": {FAULT_NAMES[fault]: ranges for fault, ranges in timeline.failing.items()},
        "unjudged": timeline.unjudged,
        "worlds": [_world(world) for world in timeline.worlds],
    }


def _world(world: WorldDetail) -> dict[str, Any]:
    return {
        "point": world.point,
        "fault": FAULT_NAMES[world.fault],
        "fails": bool(world.observed),
        "sections": sections(
            ("Broken", [line("prose", text) for text in world.observed]),
            ("Files", every_file(world.consequence)),
            ("Check said", lines("quoted", world.check_output)),
        ),
    }
