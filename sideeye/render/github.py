"""GitHub Actions workflow commands, which put a finding beside the line that caused it."""

import os
from collections.abc import Iterator

from sideeye.model.finding import Exhibit, Finding
from sideeye.model.report import Report, Verdict
from sideeye.model.text import shown
from sideeye.render import run_sections as run
from sideeye.render.phrases import guilty_calls, headline, is_library

_MESSAGE_ESCAPES = {ord("%"): "%25", ord("\r"): "%0D", ord("\n"): "%0A"}
_PROPERTY_ESCAPES = {**_MESSAGE_ESCAPES, ord(":"): "%3A", ord(","): "%2C"}


def annotations(named: run.Named, workspace: str | None = None) -> str:
    """A line for each finding, refusal and warning. GitHub wants files relative to the checkout."""
    root = workspace or os.environ.get("GITHUB_WORKSPACE") or os.getcwd()
    return "".join(line for name, report in named for line in _commands(name, report, root))


def _commands(name: str, report: Report, root: str) -> Iterator[str]:
    title = f"sideeye {run.verdict_name(report.verdict)}: {name}"
    found = run.exhibits(report) if report.verdict is Verdict.FAIL else ()
    for exhibit in found:
        place = _place(exhibit, report.command_cwd or root, root)
        yield _command("error", {**place, "title": title}, _explanation(exhibit, report))
    if not found and report.verdict is not Verdict.PASS:
        message = (report.message or run.verdict_line(report)).split("\n")
        next_step = [f"Next step: {report.next_step}"] if report.next_step else []
        yield _command("error", {"title": title}, message + next_step)
    for warning in (*report.define_warnings, *report.warnings):
        yield _command("warning", {"title": f"sideeye: {name}"}, warning.split("\n"))


def _explanation(exhibit: Exhibit, report: Report) -> list[str]:
    texts = [headline(exhibit, report.state)]
    if isinstance(exhibit, Finding) and exhibit.diagnosis is not None:
        texts += [exhibit.diagnosis.explanation, exhibit.diagnosis.cure]
    if run.is_given(replay := exhibit.replay or report.replay):
        texts.append(replay)
    return texts


def _place(exhibit: Exhibit, cwd: str, root: str) -> dict[str, str]:
    """The innermost line of the checkout's own code, or else the innermost that is known."""
    calls = guilty_calls(exhibit) if isinstance(exhibit, Finding) else []
    frames = [frame for call in calls if call.site for frame in reversed(call.site.frames)]
    frames = [frame for frame in frames if frame.line]
    if not frames:
        return {}
    inside = os.path.join(root, "")
    paths = {frame: os.path.normpath(os.path.join(cwd, frame.file)) for frame in frames}
    best = min(frames, key=lambda frame: (is_library(frame), not paths[frame].startswith(inside)))
    return {"file": paths[best].removeprefix(inside), "line": str(best.line)}


def _command(level: str, properties: dict[str, str], message: list[str]) -> str:
    pairs = (
        f"{key}={shown(text).translate(_PROPERTY_ESCAPES)}" for key, text in properties.items()
    )
    text = "\n".join(map(shown, message)).translate(_MESSAGE_ESCAPES)
    return f"::{level} {','.join(pairs)}::{text}\n"
