"""How two versions of a file differ, in a few lines and with bounded reads."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence

from sideeye.model.content import Content
from sideeye.model.text import counted, shown

_LOOK_BACK_BYTES = 1 << 16
_LOOK_AHEAD_BYTES = 1 << 14
_COMPARED_LINES_MAX = 300
_SHOWN_LINES_MAX = 12
_RUN_LINES_MAX = 4
_WIDTH = 76
_LEAD_IN = 24
_BINARY = re.compile(rb"[\x00-\x08\x0e-\x1a\x1c-\x1f]")


def content_diff(source: Content, crashed: Content, focus: int = 0) -> str | None:
    """A unified diff for text, else the first differing offset. None if the two are equal.

    Against nothing, all of `source` differs: the excerpt then holds the offset `focus`.
    """
    offset = source.first_difference(crashed) if source.size and crashed.size else focus
    if offset is None or source.size == crashed.size == 0:
        return None
    start, end = max(0, offset - _LOOK_BACK_BYTES), offset + _LOOK_AHEAD_BYTES
    ours, theirs = source.read(start, end - start), crashed.read(start, end - start)
    if not (_is_text(ours) and _is_text(theirs)):
        return _binary_difference(source, crashed, min(offset, crashed.size))
    passed = ours.count(b"\n", 0, offset - start)
    if not crashed.size and not start and passed < _RUN_LINES_MAX - 1:
        passed = 0
    where = f"byte {offset:,}" if start else f"line {passed + 1:,}"
    # An excerpt from the middle of a long line does not show where it lies.
    if crashed.size and not start and offset - ours.rfind(b"\n", 0, offset) > _WIDTH - _LEAD_IN:
        where += f", at byte {offset:,} of the file"
    skipped = max(0, passed - 1) if crashed.size else passed
    old, new = _lines(ours)[skipped:], _lines(theirs)[skipped:]
    # Against nothing there is no costly comparison, so all lines can be counted.
    most = _COMPARED_LINES_MAX if old and new else len(old) + len(new)
    cut = max(source.size, crashed.size) > end or max(len(old), len(new)) > most
    lines = list(_changed_lines(old[:most], new[:most], cut))
    if len(lines) > _SHOWN_LINES_MAX or (cut and crashed.size):
        lines[_SHOWN_LINES_MAX:] = ["..."]
    return "\n".join([f"@@ {where} @@", *lines])


def _is_text(data: bytes) -> bool:
    """Tolerates a character cut at either end, and the odd byte of another encoding."""
    undecodable = data.decode("utf-8", "replace").count("\ufffd")
    return not _BINARY.search(data) and undecodable <= 2 + len(data) // 16


def _binary_difference(source: Content, crashed: Content, offset: int) -> str:
    if offset == crashed.size:
        return f"ends at byte {offset:,}, {counted(source.size - offset, 'byte')} short"
    if offset == source.size:
        return f"has {counted(crashed.size - offset, 'more byte')} from byte {offset:,}"
    found, wanted = crashed.read(offset, 8).hex(" "), source.read(offset, 8).hex(" ")
    return f"first differs at byte {offset:,}: {found} in place of {wanted}"


def _lines(data: bytes) -> list[str]:
    return [line.decode("utf-8", "backslashreplace") for line in re.findall(rb".*\n|.+", data)]


def _changed_lines(old: Sequence[str], new: Sequence[str], cut: bool) -> Iterator[str]:
    from difflib import SequenceMatcher

    steps = SequenceMatcher(None, old, new).get_opcodes()
    changes = [step for step in steps if step[0] != "equal"]
    if cut and len(changes) > 1 and steps[-1][0] != "equal":
        # Where the excerpts end is no difference between the files.
        changes.pop()
    for _, old_start, old_end, new_start, new_end in changes:
        removed, added = old[old_start:old_end], new[new_start:new_end]
        column = _common_length(removed[0], added[0]) if removed and added else 0
        if old_start:
            yield " " + _clipped(old[old_start - 1], 0)
        yield from _run("-", removed, column, cut)
        yield from _run("+", added, column, cut)
        if removed and added and removed[0].rstrip("\n") == added[0].rstrip("\n") and not cut:
            yield "\\ only one of the two ends with a newline"


def _common_length(one: str, other: str) -> int:
    differing = (at for at, (a, b) in enumerate(zip(one, other, strict=False)) if a != b)
    return next(differing, min(len(one), len(other)))


def _run(sign: str, lines: Sequence[str], column: int, cut: bool) -> Iterator[str]:
    kept = lines if len(lines) <= _RUN_LINES_MAX else lines[: _RUN_LINES_MAX - 1]
    for index, line in enumerate(kept):
        yield sign + _clipped(line, 0 if index else column)
    if left_out := len(lines) - len(kept):
        yield f"{sign}... {'at least ' if cut else ''}{counted(left_out, 'more line')}"


def _clipped(line: str, column: int) -> str:
    """The part of a long line that holds `column`."""
    line = line.removesuffix("\n")
    start = column - _LEAD_IN if column > _WIDTH - _LEAD_IN else 0
    part = shown(line[start : start + _WIDTH].replace("\t", "    "))
    return ("..." if start else "") + part + ("..." if len(line) > start + _WIDTH else "")
