"""What is said about a run as a whole: its verdict, what it covered and what it did not."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from sideeye.model.refusal import Reason
from sideeye.model.report import Coverage, Observed, Preflight, Report, Verdict
from sideeye.model.text import counted, listed, shown
from sideeye.render.causes import failing, folded
from sideeye.render.faults import PHRASES
from sideeye.render.phrases import headline, is_given
from sideeye.render.section import Line, Section, line, lines, sections

Named = Sequence[tuple[str, Report]]
"""Reports, each with the name of its config or case."""

_DIFFERENCES_MAX = 20
_WAYS = {
    "parallel": "in parallel",
    "serial": "one world at a time",
    "live": "by running the operation again for each world",
    "cluster": "on a cluster",
}
_DIFFERENCES = {
    "only_in_first": "only after the first run",
    "only_in_second": "only after the second run",
    "kind_differs": "differs in kind",
    "content_differs": "differs in content",
}


def verdict_name(verdict: Verdict) -> str:
    return verdict.value.replace("_", " ")


def reason(report: Report) -> Reason | None:
    return report.unknown_reason or report.setup_error_reason


def verdict_line(report: Report) -> str:
    """What follows the verdict's name."""
    if report.verdict is Verdict.FAIL:
        if found := failing(report):
            return headline(found[0].lead, report.state)
        return counted(report.violations, "failure")
    if report.verdict is Verdict.PASS:
        faults = [PHRASES[coverage.fault].name for coverage in report.coverage] or ["a fault"]
        events = " or ".join(filter(None, [", ".join(faults[:-1]), faults[-1]]))
        skipped = sum(coverage.skipped for coverage in report.coverage)
        caveat = f" (sampled: {counted(skipped, 'world')} skipped)" if skipped else ""
        aimed = f", aimed {shown(report.aimed)}" if report.aimed else ""
        if report.recordings and not report.explored:
            return "the operation changed nothing, so no fault could strike"
        return f"nothing broke after {events}{aimed}{_exceptions(report)}{caveat}"
    return shown((report.message or "no verdict was reached").split("\n")[0])


def _exceptions(report: Report) -> str:
    accepted, mild = len(folded(report.accepted)), len(folded(report.below_gate))
    parts = [counted(accepted, "accepted finding")] if accepted else []
    parts += [f"{counted(mild, 'finding')} below the gate"] if mild else []
    return f", except for {' and '.join(parts)}" if parts else ""


def replay_command(report: Report) -> str | None:
    """Of the worst finding. The report's own is that of the earliest."""
    replays = [cause.lead.replay for cause in failing(report)]
    candidates = (*replays[:1], report.replay, *replays[1:])
    return next((shown(command) for command in candidates if is_given(command)), None)


def run_sections(report: Report) -> list[Section]:
    why = reason(report)
    return sections(
        ("Seen", lines("plain", (report.message or "").partition("\n")[2])),
        ("Next step", lines("plain", report.next_step)),
        ("Reason", lines("plain", why and why.value)),
        ("Warning", _warnings(report)),
        ("Explored", _explored(report) if report.explored else ()),
        ("Judged", _judged(report) if report.explored else ()),
        ("Not tested", _items(report.not_tested)),
    )


def preflight_line(preflight: Preflight) -> tuple[str, str]:
    if preflight.outcome == "runs_differ":
        total = counted(preflight.differences_total or 0, "path")
        return "RUNS DIFFER", f"two runs of the operation end differently, at {total}"
    points = counted(preflight.crash_points, "crash point")
    return "ACCEPTED", f"the operation can be explored: it has {points}"


def preflight_sections(preflight: Preflight) -> list[Section]:
    return sections(
        ("Differences", _differences(preflight)),
        ("Warning", _warnings(preflight)),
        ("Recording", [*lines("prose", preflight.oracle), *lines("prose", preflight.processes)]),
        ("File rule", lines("prose", preflight.l0)),
        ("Marker", lines("prose", "seen in the output" if preflight.marker_observed else None)),
        ("Not checked", _items(preflight.not_checked)),
    )


def _items(texts: Sequence[str]) -> list[Line]:
    return [line("prose", f"- {text}" if len(texts) > 1 else text) for text in texts]


def _warnings(document: Observed) -> list[Line]:
    texts = (*document.define_warnings, *document.warnings)
    found = []
    for text in texts:
        first, _, rest = text.partition("\n")
        found += [line("prose", f"- {first}" if len(texts) > 1 else first), *lines("plain", rest)]
    return found


def _explored(report: Report) -> Iterator[Line]:
    text = counted(report.crash_points, "crash point")
    if report.recordings:
        text += f" in {counted(report.recordings, 'recording')}"
    if (report.orders_explored or 0) > 1:
        text += f", {report.orders_explored} orders of calls"
    if report.aimed:
        text += f"; aimed {report.aimed}"
    if report.shard is not None:
        text += f"; shard {report.shard.index} of {report.shard.count}"
    yield line("prose", text)
    yield from (line("prose", _coverage(each, report.verdict)) for each in report.coverage)
    if report.crashed_again:
        yield line("prose", f"among them {report.crashed_again}")
    if not report.coverage:
        yield line("prose", f"{counted(report.explored, 'world')}, {report.violations:,} failing")


def _coverage(coverage: Coverage, verdict: Verdict) -> str:
    model = f" ({coverage.filesystem})" if coverage.filesystem else ""
    counts = [counted(coverage.worlds, "world"), f"{coverage.failing:,} failing"]
    for count, label in (
        (coverage.unjudged, "unjudged"),
        (coverage.skipped, "skipped"),
        (coverage.inferred, "inferred"),
    ):
        if count:
            counts.append(f"{count:,} {label}")
    text = f"{coverage.fault}{model}: {', '.join(counts)}"
    if verdict is Verdict.FAIL:
        return text
    if coverage.families:
        text += f"; families covered: {', '.join(coverage.families)}"
    if coverage.partial_families:
        text += f"; in part: {', '.join(coverage.partial_families)}"
    return text


def _judged(report: Report) -> Iterator[Line]:
    own_ways = [PHRASES[each.fault].judged for each in report.coverage]
    yield from (line("prose", text) for text in own_ways if text)
    only_own = own_ways and all(own_ways)
    if report.verdict is Verdict.PASS and report.l0_judged_paths_touched and not only_own:
        yield line("prose", report.l0)
    if report.verdict is Verdict.PASS and report.checker not in ("none declared", "not run"):
        yield line("prose", report.checker)
    if report.next_run:
        yield line("prose", report.next_run)
    if report.way is not None and report.way != "model":
        because = f": {report.way_reason}" if report.way_reason else ""
        yield line("prose", _WAYS[report.way] + because)
    if report.recordings and not report.oracle_verified:
        yield line("prose", f"the recording is not verified: {report.oracle}")
    if report.denied:
        yield line("prose", f"denied to the operation: {listed(report.denied)}")


def _differences(preflight: Preflight) -> Iterator[Line]:
    differences = (preflight.differences or ())[:_DIFFERENCES_MAX]
    for difference in differences:
        shape = f" ({difference.shape})" if difference.shape else ""
        yield line("plain", f"{difference.path}: {_DIFFERENCES[difference.how]}{shape}")
    if (rest := (preflight.differences_total or 0) - len(differences)) > 0:
        yield line("plain", f"and {rest:,} more")
