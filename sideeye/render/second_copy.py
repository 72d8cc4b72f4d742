"""The run of two copies at once: their calls, how they ended, and their timeline."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import groupby

from msgspec.structs import replace

from sideeye.model.define import Fault
from sideeye.model.finding import Call, SecondCopy
from sideeye.model.text import counted
from sideeye.model.timeline import Timeline
from sideeye.render.call_lines import aligned
from sideeye.render.section import Line, line, lines

_ENDS_OF_A_TURN = 3
_TURNS_MAX = 6


def both_copies(second: SecondCopy) -> Iterator[Line]:
    texts = aligned([replace(call, pid=0) for call in second.calls])
    pairs = zip(second.calls, texts, strict=True)
    turns = [
        (by_second, [line("mark" if by_second else "call", f"{_who(c):<6}  {t}") for c, t in turn])
        for by_second, turn in groupby(pairs, key=lambda pair: pair[0].by_second)
    ]
    for _, turn in turns[:_TURNS_MAX]:
        if (hidden := len(turn) - 2 * _ENDS_OF_A_TURN) > 1:
            turn[_ENDS_OF_A_TURN:-_ENDS_OF_A_TURN] = [line("faint", f"... {hidden:,} more calls")]
        yield from turn
    if rest := sum(len(turn) for _, turn in turns[_TURNS_MAX:]):
        yield line("faint", f"... {counted(rest, 'more call')}")


def endings(second: SecondCopy) -> Iterator[Line]:
    waited = " waited, and then" if second.waited else ""
    yield line("prose", f"The second copy ({second.command}){waited} {second.second_ending}.")
    yield from lines("quoted", second.second_output)
    yield line("prose", f"The first {second.first_ending}.")
    yield from lines("quoted", second.first_output)


def timeline_of_both(
    second: SecondCopy, fault: Fault, operation: str
) -> tuple[Timeline, tuple[int, int]]:
    """With the rows from the second copy's first call to its last."""
    rows = [row for row, call in enumerate(second.calls, 1) if call.by_second] or [1]
    calls = (
        replace(call, detail=f"{_who(call)} copy, call {call.point}; {call.detail}".rstrip("; "))
        for call in second.calls
    )
    programs = {
        call.pid: f"{_who(call)} copy, {second.command if call.by_second else operation}"
        for call in second.calls
    }
    window = rows[0], rows[-1]
    timeline = Timeline(
        calls=tuple(calls),
        programs=programs,
        failing={fault: (window,)},
        unjudged=(),
        worlds=(),
    )
    return timeline, window


def _who(call: Call) -> str:
    return "second" if call.by_second else "first"
