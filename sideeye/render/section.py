"""What a report says, before it is laid out as text, Markdown or HTML."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Literal, NamedTuple

from sideeye.model.text import shown

Style = Literal[
    "prose", "plain", "file", "call", "faint", "mark", "quoted", "removed", "added", "command"
]
"""`prose` may be wrapped and `plain` may not. `file` is plain, and opens what is said of one file.
The others are set in a fixed-width face."""


class Line(NamedTuple):
    """Made by `line`, so that its text cannot drive a terminal or start another line."""

    style: Style
    text: str


class Section(NamedTuple):
    label: str
    lines: list[Line]


def line(style: Style, text: str) -> Line:
    return Line(style, shown(text))


def lines(style: Style, text: str | None) -> list[Line]:
    return [line(style, part) for part in text.split("\n")] if text else []


def sections(*candidates: tuple[str, Iterable[Line]]) -> list[Section]:
    """Leaves out those with nothing to say."""
    made = (Section(label, list(content)) for label, content in candidates)
    return [section for section in made if section.lines]
