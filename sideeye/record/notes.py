"""What a recording must admit that it could not see."""

from __future__ import annotations

import errno
import os
from collections.abc import Iterable

from sideeye.native.journal import Note, Topic

_RING = "calls made through io_uring"
_HIDDEN = "calls made by a program that this user may run but not read"
STORES = "the order of stores to a shared mapping between two calls: they count as one step"
_STORES_BY_PAGE_TABLE = (
    "the moment of a store to a large shared mapping if its page is dropped before the next call, "
    "as by madvise: it is then placed at unmapping or exit"
)
STORES_DEFERRED = (
    "the order of stores to a large shared mapping among other calls: so much of it is in use that "
    "some stores are placed late, at worst at the next sync call, unmapping or exit"
)
_INOTIFY_LIMITS = {
    errno.EMFILE: "raise the sysctl fs.inotify.max_user_instances",
    errno.ENOSPC: "raise the sysctl fs.inotify.max_user_watches",
}


def not_tested(note: Note, program: str) -> str | None:
    return {
        Topic.RING: f"{_RING}, which {program} set up: an fsync made that way is not seen",
        Topic.HIDDEN: f"{_HIDDEN}: {program}",
        Topic.STORES_BY_PAGE_TABLE: _STORES_BY_PAGE_TABLE,
        Topic.STORES_DEFERRED: STORES_DEFERRED,
    }.get(note.topic)


def unverified(note: Note) -> str | None:
    if note.topic is Topic.WITNESS_OVERFLOW:
        return "inotify's queue overflowed (raise the sysctl fs.inotify.max_queued_events)"
    if note.topic is Topic.NO_WITNESS:
        cause = _INOTIFY_LIMITS.get(note.errno) or os.strerror(note.errno)
        return f"inotify could not watch all of the state ({cause})"
    return None


def suspect(admitted: Iterable[str]) -> tuple[str, str]:
    """For an unaccounted change: the likely cause, as the end of a sentence, and the next step."""
    for text in admitted:
        if text.startswith(_RING):
            program = text.removeprefix(f"{_RING}, which ").rpartition(" set up")[0]
            return (
                f"; {program} uses io_uring, whose calls cannot be traced",
                "run again with --deny io_uring, which makes programs fall back to plain calls",
            )
        if text.startswith(_HIDDEN):
            program = text.removeprefix(f"{_HIDDEN}: ")
            return (
                f"; {program} cannot be traced, since this user may run it but not read it",
                "make that program readable, or run as root",
            )
    return "", (
        "stop whatever else writes to the state, such as a server that the operation talks to: "
        "start it inside the operation instead"
    )
