"""A footprint: all that one run of a command observed of its world, as questions to that world."""

from __future__ import annotations

from collections.abc import Iterable
from enum import IntEnum
from typing import NamedTuple

from msgspec import Struct

from sideeye.model.command import Outcome

TO_THE_END = 1 << 63


class Aspect(IntEnum):
    ENTRY = 0
    """Whether it is there; its kind, mode, owner, xattrs and other names; a symlink's target."""
    LISTING = 1
    BYTES = 2
    """Those of a range, and how many of them there are."""
    SIZE = 3
    SPACE = 4
    """What else a stat tells of its bulk: a file's blocks, a directory's size and link count."""
    TIME = 5
    OUTPUT = 6
    """SIDEEYE_OUTPUT."""
    REST = 7
    """All of the world but some paths, which `path` lists with a NUL after each."""


class Question(NamedTuple):
    aspect: Aspect
    path: bytes = b""
    """Where it was when the run began."""
    start: int = 0
    end: int = 0


class Footprint(Struct, frozen=True):
    questions: tuple[Question, ...]
    """In the order in which they first came up."""
    discarded: frozenset[bytes] = frozenset()
    """Files whose bytes the run emptied out or left without a name."""


class Observed(Struct, frozen=True):
    outcome: Outcome
    footprint: Footprint


def all_but(paths: Iterable[bytes]) -> Question:
    return Question(Aspect.REST, b"".join(path + b"\0" for path in sorted(paths)))
