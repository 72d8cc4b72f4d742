"""Progress on stderr. All of it is drawn from the engine's callback: the engine forks, and a
thread that held a lock at that moment would leave the child stuck."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import click
import msgspec

from sideeye.cli import console, stopping
from sideeye.cli.command import Flag
from sideeye.model.options import Progress
from sideeye.model.text import shown

PROGRESS_FLAG = Flag(
    "--progress",
    section="Output",
    type=click.Choice(["auto", "plain", "json", "none"]),
    default="auto",
    help="On stderr. Default: a bar on a terminal, otherwise a line every 10 s.",
)

_BAR_AFTER_S = 0.5
_REDRAW_S = 0.1
_PLAIN_LINE_S = 10.0
_ALWAYS_IN_JSON = ("stage", "done", "total")
_ERASE_LINE = "\r\x1b[K"


class Meter:
    """Decides when to show progress, and knows the rate of the current stage."""

    def __init__(self, style: str, clock: Callable[[], float] = time.monotonic) -> None:
        if style == "auto":
            style = "bar" if console.is_terminal(console.STDERR) else "plain"
        self._style = style
        self._clock = clock
        self._due_s = clock() + {"bar": _BAR_AFTER_S, "plain": _PLAIN_LINE_S}.get(style, 0.0)
        self._stage_start = (Progress(""), clock())
        self._bar_drawn = False

    def update(self, progress: Progress) -> None:
        stopping.raise_swallowed()
        if progress.case is not None and self._style != "json":
            self._announce(progress)
            return
        now_s = self._clock()
        first = self._stage_start[0]
        new_stage = progress.stage != first.stage or progress.done < first.done
        if new_stage:
            self._stage_start = (progress, now_s)
        # A stage may be one long wait, during which the previous one must not stay on show.
        urgent = new_stage and (self._bar_drawn or self._style == "json")
        urgent |= progress.case is not None
        if self._style != "none" and (urgent or now_s >= self._due_s):
            self._due_s = now_s + (_PLAIN_LINE_S if self._style == "plain" else _REDRAW_S)
            self._show(progress, now_s)

    def close(self) -> None:
        if self._bar_drawn:
            console.err(_ERASE_LINE)

    def _announce(self, progress: Progress) -> None:
        if self._style != "none":
            self.close()
            console.note(f"found: {progress.found}; saved as {progress.case}")

    def _show(self, progress: Progress, now_s: float) -> None:
        if self._style == "json":
            fields = msgspec.structs.asdict(progress).items()
            told = {name: value for name, value in fields if value or name in _ALWAYS_IN_JSON}
            console.err(msgspec.json.encode(told).decode() + "\n")
        elif self._style == "plain":
            console.note(f"{progress.stage} {self._figures(progress, now_s)}".rstrip())
        else:
            self._bar_drawn = True
            console.err(_ERASE_LINE + _bar(progress, self._figures(progress, now_s)))

    def _figures(self, progress: Progress, now_s: float) -> str:
        first, started_s = self._stage_start
        done, total = progress.done, progress.total
        parts = [f"{done:,}/{total:,}" if total else f"{done:,}"] if done or total else []
        parts += [f"{progress.failed:,} failed"] if progress.failed else []
        if done > first.done and now_s > started_s:
            rate = (done - first.done) / (now_s - started_s)
            parts.append(f"{rate:,.0f}/s" if rate >= 10 else f"{rate:.1f}/s")
            if total and total > done:
                minutes, seconds = divmod(round((total - done) / rate), 60)
                parts.append(f"{minutes}:{seconds:02} left")
        return ", ".join(parts)


@contextmanager
def progress_shown(style: str) -> Iterator[Callable[[Progress], None]]:
    meter = Meter(style)
    try:
        yield meter.update
    finally:
        meter.close()


def _bar(progress: Progress, figures: str) -> str:
    """One line, rendered to text: rich's live display would hide the cursor and take over
    sys.stdout, and a killed run would leave both that way."""
    from rich.console import Console
    from rich.progress_bar import ProgressBar
    from rich.text import Text

    screen = Console(stderr=True, force_terminal=True, no_color=not console.wants_colour(2))
    stage = shown(progress.stage)
    width = min(40, screen.width - len(stage) - len(figures) - 4)
    line = Text(stage + " ")
    if progress.total and width > 0:
        for segment in screen.render(ProgressBar(progress.total, progress.done, width)):
            line.append(segment.text, segment.style)
        line.append(" " * (len(stage) + 2 + width - len(line)))
    line.append(figures)
    line.truncate(screen.width - 1, overflow="crop")
    with screen.capture() as captured:
        screen.print(line, end="", soft_wrap=True)
    return captured.get()
