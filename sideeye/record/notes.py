"""What the supervisor's notes mean for a recording."""

from __future__ import annotations

import errno
import os
from collections.abc import Iterable

from sideeye.model.caveat import Blind, Caveat
from sideeye.native.journal import Note, Topic
from sideeye.record.refusals import DENY_ASYNCHRONOUS

_INOTIFY_LIMITS = {
    errno.EMFILE: "raise the sysctl fs.inotify.max_user_instances",
    errno.ENOSPC: "raise the sysctl fs.inotify.max_user_watches",
}


def caveat(note: Note, program: str) -> Caveat | None:
    return {
        Topic.RING: Caveat(Blind.RING, program),
        Topic.HIDDEN: Caveat(Blind.HIDDEN, program),
        Topic.STORES_BY_PAGE_TABLE: Caveat(Blind.STORES_BY_PAGE_TABLE),
        Topic.STORES_DEFERRED: Caveat(Blind.STORES_DEFERRED),
    }.get(note.topic)


def unverified(note: Note) -> str | None:
    if note.topic is Topic.WITNESS_OVERFLOW:
        return "inotify's queue overflowed (raise the sysctl fs.inotify.max_queued_events)"
    if note.topic is Topic.NO_WITNESS:
        cause = _INOTIFY_LIMITS.get(note.errno) or os.strerror(note.errno)
        return f"inotify could not watch all of the state ({cause})"
    return None


def suspect(caveats: Iterable[Caveat]) -> tuple[str, str]:
    """For an unaccounted change: the likely cause, as the end of a sentence, and the next step."""
    for each in caveats:
        program = each.argument
        if each.kind is Blind.RING:
            return (
                f"; {program} uses io_uring, whose calls cannot be traced",
                DENY_ASYNCHRONOUS,
            )
        if each.kind is Blind.HIDDEN:
            return (
                f"; {program} cannot be traced, since this user may run it but not read it",
                "make that program readable, or run as root",
            )
    return "", (
        "stop whatever else writes to the state, such as a server that the operation talks to: "
        "start it inside the operation instead"
    )
