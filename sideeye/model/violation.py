"""What a judge has against a world."""

from __future__ import annotations

from enum import Enum

from msgspec import Struct

from sideeye.model.finding import Harm, NextRun
from sideeye.model.symptom import Symptom


class Rule(str, Enum):
    MISSING = "missing"
    HYBRID = "hybrid"
    REWRITTEN = "rewritten"
    LOST = "lost"
    NOT_DURABLE = "not_durable"
    VIEW = "view"
    CHECKER = "checker"
    NEXT_RUN = "next_run"
    NOT_SERIAL = "not_serial"
    DEADLOCK = "deadlock"


COMMAND_RULES = (Rule.VIEW, Rule.CHECKER)
_WORST_FIRST: tuple[Harm | None, ...] = ("data-loss", "incomplete", "stuck", None, "heals")


def severity(harm: Harm | None) -> int:
    """A key that sorts the worst first. What has no harm is worse than what is known to heal."""
    return _WORST_FIRST.index(harm)


class Violation(Struct, frozen=True):
    rule: Rule
    path: bytes | None
    """None when a check or view objects, or the next run as a whole."""
    observed: str
    """One plain sentence without its full stop, such as `notes.txt is empty`."""
    output: str = ""
    """The last words of the check or view."""
    successor: bytes | None = None
    """The new file that should hold what `path` held, and is not whole."""
    by_content: bool = False
    """`path` is a database, and was judged after SQLite's recovery."""
    unknown_value: bool = False
    """The objection is to a value that is neither old, new nor empty. In a live run that may
    be the program's own new value, with another timestamp in it."""
    still_old: bool = False
    """The view is sound, but shows the old state after a success claim."""
    harm: Harm | None = None
    next_run: NextRun | None = None
    symptom: Symptom | None = None
    """How the command that objects shows it."""

    @property
    def is_harmful(self) -> bool:
        """The next run did not get over it."""
        return severity(self.harm) < severity(None)

    @property
    def by_command(self) -> bool:
        return self.rule in COMMAND_RULES

    @property
    def breaks_claim(self) -> bool:
        return self.rule is Rule.NOT_DURABLE or self.still_old
