"""How each fault is spoken of. Nothing else in this package tells faults apart by name."""

from __future__ import annotations

from typing import NamedTuple

from sideeye.model.define import Fault
from sideeye.model.finding import Exhibit, Finding


class FaultPhrases(NamedTuple):
    name: str
    """Follows "after"."""
    mark: str
    """Shows its place among the calls."""
    strikes: str | None = None
    """For a fault that the program lives through: what happens at `{call}`, where `{error}` may
    be used too. None for one that stops the program between two calls."""
    once: str = ""
    lasting: str = ""
    """Sentences for an injection that is made once, and from then on."""
    runs_on: bool = False
    """It comes between two calls, and yet those after it are made."""
    judged: str = ""
    """What its worlds are held to, if not the old state and the new one."""
    also_under: Fault | None = None
    """A fault that leaves each of its worlds too, by losing nothing. No finding repeats that."""


def _failed_call(name: str) -> FaultPhrases:
    strikes = "{call} fails with {error}"
    return FaultPhrases(name, "injected", strikes, "The error strikes once.", "The error persists.")


PHRASES: dict[Fault, FaultPhrases] = {
    "crash": FaultPhrases("a crash", "crash", also_under="power-loss"),
    "power-loss": FaultPhrases("a power cut", "power cut"),
    "disk-full": _failed_call("a full disk"),
    "io-error": _failed_call("an I/O error on writing"),
    "interrupt": FaultPhrases("a signal", "signal", runs_on=True),
    "read-error": _failed_call("a failed read"),
    "cross-device": FaultPhrases("a rename across devices", "injected"),
    "concurrent": FaultPhrases(
        "a second copy",
        "paused",
        "the second copy ran before {call}",
        judged="two copies at once, by what they leave one after the other",
    ),
}
_VARIANTS: dict[tuple[Fault, str | None], FaultPhrases] = {
    ("interrupt", "SIGINT"): FaultPhrases("Ctrl-C", "Ctrl-C (SIGINT)", runs_on=True),
    ("interrupt", "SIGTERM"): FaultPhrases("SIGTERM", "SIGTERM", runs_on=True),
    ("cross-device", "EXDEV"): FaultPhrases("EXDEV", "injected", "{call} fails with {error}"),
    ("cross-device", None): FaultPhrases("a refused rename (EXDEV) and a crash", "crash"),
}
"""For one finding, by what was last injected."""


def fault_of(exhibit: Exhibit) -> Fault:
    """The Zig sideeye, whose reports have no findings, only kills."""
    return exhibit.fault if isinstance(exhibit, Finding) else "crash"


def phrases_of(exhibit: Exhibit) -> FaultPhrases:
    injected = exhibit.injected if isinstance(exhibit, Finding) else None
    fault = fault_of(exhibit)
    return _VARIANTS.get((fault, injected.error if injected else None)) or PHRASES[fault]
