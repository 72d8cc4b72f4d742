"""Which files outside the state a guarded command must leave alone."""

from __future__ import annotations

from enum import IntEnum

from msgspec import Struct

from sideeye.model.command import Outcome
from sideeye.model.footprint import Footprint
from sideeye.model.globs import covers
from sideeye.model.tree import Tree, lineage

_ALWAYS_DISPOSABLE = (b"/**/*.gcda", b"/**/__pycache__")


class Change(IntEnum):
    """What a call is about to do to an outside entry. The numbers are those of csrc/journal.h."""

    OPEN = 0
    """Open it for writing, where the writes that may follow would not be told apart."""
    CONTENT = 1
    ATTRIBUTES = 2
    NAME = 3
    """Remove it, rename it or replace it."""
    MOVE_IN = 4
    LINK = 5
    UNSEEN = 6
    """Anything: the process cannot be watched."""


class Trespass(Struct, frozen=True):
    """The change in front of which a guarded command was stopped."""

    path: bytes
    change: Change


class Aftermath(Struct, frozen=True):
    """How guarded commands ended, and what they left."""

    outcomes: tuple[Outcome, ...]
    """None follows one that timed out."""
    tree: Tree
    footprint: Footprint | None = None
    """Of the first command, if that was asked for and could be taken."""


class Guard(Struct, frozen=True, kw_only=True):
    since_ns: int | None = None
    """A file born after this is the exploration's own. With None, only what the run makes is."""
    disposable: tuple[bytes, ...] = ()
    """Absolute patterns, with symlinks resolved."""
    inherited: frozenset[bytes] = frozenset()
    """Paths that held an older file when a recording changed them. What is there now may be a new
    inode, and is the user's file all the same."""

    def is_disposable(self, path: bytes) -> bool:
        return any(covers(pattern, path) for pattern in (*self.disposable, *_ALWAYS_DISPOSABLE))

    def protects(self, path: bytes, change: Change, birth_ns: int | None) -> bool:
        """For an entry that the run itself did not make."""
        if self.is_disposable(path):
            return False
        # What is moved in goes with the world, and every later run would miss it.
        if change is Change.MOVE_IN or self.since_ns is None or birth_ns is None:
            return True
        return birth_ns <= self.since_ns or not self.inherited.isdisjoint(lineage(path))
