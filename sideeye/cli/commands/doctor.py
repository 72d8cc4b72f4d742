"""`sideeye doctor`."""

from __future__ import annotations

import os
import sys
import textwrap

import click

from sideeye.cli import console
from sideeye.cli.command import command
from sideeye.cli.runs import require_linux
from sideeye.model.text import shown
from sideeye.model.version import VERSION

_INDENT = " " * 9


@command(example="sideeye doctor")
def doctor() -> int:
    """Try what sideeye uses of this machine.

    Says what each missing part costs and how to get it. Exits 0 if explorations can run,
    otherwise 3.
    """
    require_linux({})

    from sideeye.tools.doctor import examine

    system, python = os.uname(), sys.version.split()[0]
    console.out(f"sideeye {VERSION}, Python {python}, Linux {system.release} {system.machine}\n\n")
    usable = True
    for facility, problem in examine():
        if problem is None:
            console.out(f"{_label('ok', 'green')}{facility.name}\n")
            continue
        usable = usable and not facility.required
        label = _label("missing", "red" if facility.required else "yellow")
        console.out(f"{label}{facility.name}: {shown(problem)}\n")
        for text in (f"Cost: {facility.cost}", f"To get it: {facility.remedy}"):
            lines = textwrap.wrap(text, 100 - len(_INDENT), break_on_hyphens=False)
            console.out("".join(f"{_INDENT}{line}\n" for line in lines))
    console.out(f"\nExplorations {'can' if usable else 'cannot'} run here.\n")
    return 0 if usable else 3


def _label(text: str, colour: str) -> str:
    padded = text.ljust(len(_INDENT))
    return click.style(padded, fg=colour) if console.wants_colour() else padded
