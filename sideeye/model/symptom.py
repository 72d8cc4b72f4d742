"""The line of a command's output that tells what went wrong, and what stays of it between runs."""

from __future__ import annotations

import re
from collections.abc import Sequence

from msgspec import Struct

from sideeye.model.text import shown

_SEARCHED_BYTES = 64 << 10
_LINE_WIDTH = 400
_COLOUR = re.compile(rb"\x1b\[[0-9;]*m")
_FRAME = re.compile(
    r"""^(\s|\\t)+(at\s|File\s"|from\s\S+:\d|\.\.\.\s\d+\smore|/\S+:\d+|\d+:\s)
    | ^\s*\#\d+\s | \[0x[0-9a-f]+\]$ | \+\s?0x[0-9a-f]+\)?$ | ^[\w./*()]+\(.*0x[0-9a-f]+.*\)$
    | ^(goroutine\s\d|created\sby\s|Traceback\s\(|(stack\s)?(back)?trace:)""",
    re.VERBOSE | re.IGNORECASE,
)
_ASIDE = re.compile(
    r"""^\W*$ | ^\W*https?://\S+$ | \b(at|see|visit|to):?\s+<?https?://\S+$
    | ^\s*(hint|help|note|usage|tip): | ^\s*(see|try|please|examine|for\smore|for\shelp)\s
    | ^(exit\sstatus\s\d+|aborted(\s\(core\sdumped\))?|Node\.js\sv\S+)$ | ^make\S*:\s\*\*\*""",
    re.VERBOSE | re.IGNORECASE,
)
_UNCAUGHT = re.compile(
    r"^(panic: |fatal error: |Exception in thread |Caused by: |[\w.$:]*(Error|Exception)(: |$))"
)
_LABELLED = re.compile(r"^(\S+: )?(fatal|error|abort|panic)\b\S*:", re.IGNORECASE)
_TROUBLE = re.compile(
    r"error|fatal|fail|corrupt|invalid|missing|lost|cannot|can't|could not|unable", re.IGNORECASE
)
_PATH = re.compile(r"[^\s'\"]*/[^\s'\"]*")
_WORD = re.compile(r"\w+")
_VARYING = re.compile(
    r"\d|^[a-f]{6,}$|^tmp\w{6,}$|^(Mon|Tue|Wed|Thu|Fri|Sat|Sun)$"
    r"|^(Jan|Feb|Mar|Apr|May|Jun|Jul|Aug|Sep|Oct|Nov|Dec)$"
)


class Symptom(Struct, frozen=True):
    ending: str
    """How the command ended, with nothing in it that varies."""
    line: str = ""

    @property
    def key(self) -> str:
        """Without numbers, pids, times and paths."""
        words = _WORD.findall(_PATH.sub(" ", self.line))
        return " ".join((self.ending, *(word for word in words if not _VARYING.search(word))))


HANGS = Symptom("hangs")


def telling_line(*streams: bytes) -> str:
    """Safe to show; empty if nothing was printed."""
    text = _COLOUR.sub(b"", b"\n".join(stream[-_SEARCHED_BYTES:] for stream in streams))
    lines = [shown(line.rstrip())[:_LINE_WIDTH] for line in text.splitlines() if line.strip()]
    return (_uncaught(lines) or _last_statement(lines)).strip()


def _uncaught(lines: Sequence[str]) -> str | None:
    """The message of an exception or a panic, whatever frames and advice come after it."""
    found, in_traceback = None, False
    for before, line in zip(["", *lines], lines, strict=False):
        if line.startswith("Traceback (most recent call last)"):
            in_traceback = True
        elif in_traceback:
            if not line.startswith(" "):
                found, in_traceback = line, False
        elif _UNCAUGHT.match(line) or re.match(r"thread .* panicked at .*:$", before):
            found = line
    # A script that prints `Error: ...` and goes on has not died of it.
    return found if found and any(map(_FRAME.search, lines)) else None


def _last_statement(lines: Sequence[str]) -> str:
    told = [line for line in lines if not (_FRAME.search(line) or _ASIDE.search(line))]
    told = told or [line for line in lines if _TROUBLE.search(line)] or [*lines] or [""]
    if _TROUBLE.search(told[-1]):
        return told[-1]
    return next((line for line in reversed(told) if _LABELLED.match(line)), told[-1])
