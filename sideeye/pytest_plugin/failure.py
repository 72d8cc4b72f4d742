"""The message of a failed crash test."""

from __future__ import annotations

from sideeye.model.finding import Call, Finding
from sideeye.model.report import Report
from sideeye.model.text import shown
from sideeye.render.text import report_text


def failure_text(report: Report) -> str:
    tracebacks = dict.fromkeys(filter(None, map(_traceback, report.findings)))
    return "\n".join([report_text(report, colour=False), *tracebacks]).rstrip("\n")


def _traceback(finding: Finding) -> str | None:
    """In Python's own form, which editors and terminals turn into links."""
    call = _guilty_call(finding)
    if call is None or call.site is None:
        return None
    lines = [f"Traceback of the {shown(call.op)} of {shown(call.path)} (most recent call last):"]
    for frame in call.site.frames:
        lines.append(f'  File "{shown(frame.file)}", line {frame.line}, in {shown(frame.function)}')
        if frame.text:
            lines.append(f"    {shown(frame.text.strip())}")
    return "\n".join(lines) + "\n"


def _guilty_call(finding: Finding) -> Call | None:
    """The call that opened the window: the last to complete, or else the first that did not."""
    located = {call.point: call for call in finding.calls if call.site and call.site.frames}
    point = finding.crash_point
    order = (point, point - 1) if finding.injected else (point - 1, point)
    return next((located[k] for k in order if k in located), None)
