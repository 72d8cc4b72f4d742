"""The files that a fault left: old, new and crashed."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from sideeye.model.finding import Consequence, Finding
from sideeye.model.text import counted, listed
from sideeye.render.phrases import entry_state
from sideeye.render.section import Line, Style, line

_DETAILED_MAX = 3
_PAGE_FILES_MAX = 24
_VERSIONS = {"old": "still old", "new": "already new", None: "neither old nor new"}
_DIFF_STYLES: dict[str, Style] = {"-": "removed", "+": "added"}


def files_left(finding: Finding, *, verbose: bool) -> Iterator[Line]:
    """The files that matter in detail, the harmful ones first, and the others by name."""
    ranks = {
        path: rank for rank, path in enumerate(dict.fromkeys([finding.subject, *finding.paths]))
    }
    consequence = sorted(finding.consequence, key=lambda c: ranks.get(c.path, len(ranks)))
    lasting = [c for c in consequence if _is_lasting(c) and not c.declared_scratch]
    named = [c for c in consequence if c.path == finding.subject]
    damaged = [c for c in lasting if c.matches is None and c.path != finding.subject]
    detailed = [*named, *damaged][:_DETAILED_MAX]
    for item in detailed:
        is_lost = finding.harm == "data-loss" and item.path == finding.subject
        yield from file_in_detail(item, with_diffs=verbose or item is detailed[0], is_lost=is_lost)
    rest = [c for c in lasting if c not in detailed and not _is_directory(c)]
    temporary = [c for c in consequence if not _is_lasting(c) and c not in detailed]
    for label, items in (
        ("neither old nor new", [c for c in rest if c.matches is None]),
        ("already new", [c for c in rest if c.matches == "new" and c.crashed]),
        ("already removed", [c for c in rest if c.matches == "new" and not c.crashed]),
        ("still old", [c for c in rest if c.matches == "old" and c.crashed]),
        ("not there yet", [c for c in rest if c.matches == "old" and not c.crashed]),
        ("left over", temporary),
    ):
        if items:
            yield line("plain", f"{label}: {listed((c.path for c in items), most=4)}")
    if finding.consequence_truncated:
        yield line("plain", f"More paths differ than the {counted(len(consequence), 'one')} kept.")


def every_file(consequence: Sequence[Consequence]) -> Iterator[Line]:
    for item in consequence[:_PAGE_FILES_MAX]:
        yield from file_in_detail(item)
    if rest := consequence[_PAGE_FILES_MAX:]:
        yield line("plain", f"Also: {listed(item.path for item in rest)}")
    if not consequence:
        yield line("plain", "The same as before the run and after it.")


def file_in_detail(
    item: Consequence, *, with_diffs: bool = True, is_lost: bool = False
) -> Iterator[Line]:
    """`is_lost`: the next run did not bring its content back."""
    left = entry_state(item.crashed, "not there yet" if item.matches == "old" else "missing")
    if item.crashed is not None and (item.matches or (item.crashed.size and _is_lasting(item))):
        left = f"{_VERSIONS[item.matches]} ({left})"
    old, new = entry_state(item.before, "absent"), entry_state(item.completed, "absent")
    yield line("file", f"{item.path}: {left}; before the run {old}, after a whole run {new}")
    if survival := old_bytes(item):
        if is_lost and item.old_bytes_at:
            survival += " Save that copy before the next run."
        yield line("plain", survival)
    if with_diffs:
        yield from diffs(item)


def old_bytes(item: Consequence) -> str | None:
    if item.matches is not None:
        return None
    if item.old_bytes_elsewhere == "yes":
        return f"The old content survives as {item.old_bytes_at}."
    if item.old_bytes_elsewhere == "no":
        return "No other file in the state holds the old content."
    return None


def diffs(item: Consequence) -> Iterator[Line]:
    if item.private:
        yield line(
            "plain", "Only its owner may read it, so it is not quoted without --show-private."
        )
    nothing_left = item.crashed is None or item.crashed.size == 0
    for version, diff in (("old", item.diff_from_old), ("new", item.diff_from_new)):
        if diff is None:
            continue
        head, *body = diff.split("\n")
        if not head.startswith("@@"):
            if not nothing_left:
                yield line("plain", f"Against the {version} content: {head}")
            continue
        where = head.strip("@ ")
        if nothing_left:
            start = "" if where == "line 1" else f", from {where}"
            yield line("faint", f"{version} content{start}:")
            yield from (line("quoted", text.removeprefix("-")) for text in body)
        else:
            yield line("faint", f"{version} (-) against what is left (+), from {where}:")
            yield from (line(_DIFF_STYLES.get(text[:1], "quoted"), text) for text in body)


def _is_lasting(item: Consequence) -> bool:
    return item.before is not None or item.completed is not None


def _is_directory(item: Consequence) -> bool:
    entries = (item.before, item.completed, item.crashed)
    return all(entry is None or entry.kind == "directory" for entry in entries)
