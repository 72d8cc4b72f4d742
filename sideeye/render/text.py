"""The report for a terminal or a log."""

from __future__ import annotations

import textwrap
from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator

from sideeye.model.finding import Exhibit, Finding
from sideeye.model.report import Preflight, Report, Verdict
from sideeye.model.text import counted
from sideeye.render import run_sections as run
from sideeye.render.finding_sections import finding_sections
from sideeye.render.phrases import guilty_calls, headline
from sideeye.render.section import Line, Section, lines, sections

_WIDTH = 100
_LABEL_WIDTH = 14
_BOLD, _FAINT, _RED, _GREEN, _YELLOW = "1", "2", "31", "32", "33"
_STYLE_COLOURS = {"faint": _FAINT, "mark": f"{_BOLD};{_RED}", "removed": _RED, "added": _GREEN}
_VERDICT_COLOURS = {"PASS": _GREEN, "ACCEPTED": _GREEN, "FAIL": _RED}
_ADVICE = ("Cure", "Syncs", "Note")
_CONTINUING = (*_ADVICE, "Survived", "Confirmed", "Basis", "Replay")
_ALIKE_IN_FULL_MAX = 3
_IN_BRIEF = ("Recovery", "Window", "Confirmed", "Basis")
_GUTTER_STYLES = ("quoted", "removed", "added")


def report_text(document: Report | Preflight, *, colour: bool) -> str:
    """Ends with a newline. The last line of a FAIL is the command that replays it."""
    page = _Page(colour)
    if isinstance(document, Preflight):
        page.title(*run.preflight_line(document))
        page.sections(run.preflight_sections(document))
    else:
        page.title(run.verdict_name(document.verdict), run.verdict_line(document))
        if document.verdict is Verdict.FAIL:
            _failure(page, document)
        else:
            page.sections(run.run_sections(document))
    return "\n".join(page.lines) + "\n"


def _failure(page: _Page, report: Report) -> None:
    found, replay = run.exhibits(report), run.replay_command(report)
    said: dict[tuple[Line, ...], int] = {}
    alike: dict[Hashable, list[int]] = defaultdict(list)
    for number, exhibit in enumerate(found, 1):
        if len(found) > 1:
            title = f"Finding {number} of {len(found)}"
            page.lines += ["", page.paint(_BOLD, f"{title}: {headline(exhibit, report.state)}")]
        own_replay = exhibit.replay if len(found) > 1 and run.is_given(exhibit.replay) else None
        earlier = alike[_mistake(exhibit) or number]
        in_full = len(earlier) < _ALIKE_IN_FULL_MAX
        body = _details(exhibit, report, said, number) if in_full else _brief(exhibit, earlier[0])
        page.sections([*body, *_commands(own_replay)], spaced=in_full)
        earlier.append(number)
    if len(found) > 1:
        page.lines += ["", page.paint(_BOLD, f"In all: {counted(len(found), 'finding')}")]
    page.sections(run.run_sections(report))
    if replay is not None:
        page.lines += ["", f"To see {'the first' if len(found) > 1 else 'it'} again:", replay]


def _details(
    exhibit: Exhibit, report: Report, said: dict[tuple[Line, ...], int], number: int
) -> Iterator[Section]:
    """`said` remembers which finding first gave each piece of advice."""
    if not isinstance(exhibit, Finding):
        return
    for label, content in finding_sections(exhibit, report.command_cwd):
        first = said.setdefault(tuple(content), number) if label in _ADVICE else number
        yield Section(
            label, content if first == number else lines("prose", f"As for finding {first}.")
        )


def _mistake(exhibit: Exhibit) -> Hashable:
    """Equal where the same code does the same harm to several files, as a loop does."""
    if not isinstance(exhibit, Finding) or exhibit.diagnosis is None or exhibit.check_output:
        return None
    sites = tuple(call.site for call in guilty_calls(exhibit))
    return (exhibit.fault, exhibit.diagnosis.name, sites) if sites and all(sites) else None


def _brief(exhibit: Exhibit, first: int) -> Iterator[Section]:
    assert isinstance(exhibit, Finding)
    yield Section("Cause", lines("prose", f"As for finding {first}, with the same source."))
    yield from (section for section in finding_sections(exhibit) if section.label in _IN_BRIEF)


def _commands(replay: str | None) -> list[Section]:
    return sections(("Replay", lines("command", replay)))


def _defused(row: str) -> str:
    """A GitHub runner obeys any line that starts with `::`, however far it is indented."""
    return f"| {row}" if row.lstrip().startswith("::") else row


class _Page:
    def __init__(self, colour: bool) -> None:
        self.lines: list[str] = []
        self._colour = colour

    def paint(self, code: str | None, text: str) -> str:
        return f"\x1b[{code}m{text}\x1b[0m" if code and self._colour else text

    def title(self, verdict: str, text: str) -> None:
        colour = _VERDICT_COLOURS.get(verdict, _YELLOW)
        self.lines.append(f"{self.paint(f'{_BOLD};{colour}', verdict)}  {self.paint(_BOLD, text)}")

    def sections(self, sections: Iterable[Section], *, spaced: bool = False) -> None:
        for index, (label, content) in enumerate(sections):
            rows = [row for line in content for row in self._rows(line)]
            if not index or (spaced and label not in _CONTINUING):
                self.lines.append("")
            padding = " " * (_LABEL_WIDTH - 2 - len(label))
            self.lines.append(f"  {self.paint(_BOLD, label)}{padding}{rows[0]}")
            self.lines += [" " * _LABEL_WIDTH + _defused(row) for row in rows[1:]]

    def _rows(self, line: Line) -> list[str]:
        if line.style == "prose":
            return textwrap.wrap(
                line.text,
                _WIDTH - _LABEL_WIDTH,
                subsequent_indent="  " if line.text.startswith("- ") else "",
                break_long_words=False,
                break_on_hyphens=False,
            ) or [""]
        gutter = self.paint(_FAINT, "| ") if line.style in _GUTTER_STYLES else ""
        return [gutter + self.paint(_STYLE_COLOURS.get(line.style), line.text)]
