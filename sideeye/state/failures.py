"""Turn the errors of the filesystem into refusals that name the path."""

from __future__ import annotations

import errno
import os

from sideeye.model.refusal import Reason, Refusal, Refused, refuse
from sideeye.model.text import shown
from sideeye.state.handles import OtherDevice
from sideeye.state.mounts import mounted_inside

_NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


def below(root: str, path: bytes) -> bytes:
    return os.fsencode(root) + b"/" + path if path else os.fsencode(root)


def unreadable(root: str, path: bytes, error: OSError) -> Refused:
    if isinstance(error, OtherDevice):
        return mounted_inside([below(root, error.filename)])
    if isinstance(error, FileNotFoundError) and path:
        return still_changing(root, path)
    return refuse(
        Reason.STATE_UNSNAPSHOTABLE,
        f"cannot read {shown(below(root, path))}: {error.strerror}",
        "make it readable to this user, or move it out of the state",
    )


def still_changing(root: str, path: bytes) -> Refused:
    return refuse(
        Reason.STATE_NOT_QUIESCENT,
        f"{shown(below(root, path))} changed while it was being read",
        "stop whatever else is writing to the state directory",
    )


def unwritable(root: str, path: bytes, error: OSError) -> Refused:
    if isinstance(error, OtherDevice):
        return mounted_inside([below(root, error.filename)])
    return refuse(
        Reason.STATE_REWRITE_FAILED,
        f"cannot rebuild {shown(below(root, path))}: {error.strerror}",
        "free some space on that filesystem"
        if error.errno in _NO_ROOM
        else "see to it that this user can change that path, and that nothing else is using it",
    )


def unstorable(path: str, error: OSError) -> Refused:
    """Sideeye could not write data of its own."""
    full = error.errno in _NO_ROOM
    return refuse(
        Reason.ENVIRONMENT,
        f"cannot write {shown(path)}: {'the disk is full; ' if full else ''}{error.strerror}",
        f"{'free some space there' if full else 'make it writable'}, or choose another place: "
        "--work moves the work directory, and XDG_STATE_HOME the restore records",
    )


def corrupted(path: str, what: str) -> Refused:
    return refuse(
        Reason.STORE_CORRUPTED,
        f"stored data is corrupted: {what}, in {shown(path)}",
        "check that disk, and that nothing else writes there; then run again",
    )


class MovesIn(Refused):
    """A command was stopped in a worker, whose copy of the state would take the file with it."""


def moves_in(path: bytes) -> MovesIn:
    message = f"a command moves {shown(path)} into the state"
    return MovesIn(Refusal(Reason.UNSUPPORTED_SYSCALL_OBSERVED, message, "run again with --jobs 1"))


def replaced_by_symlink(path: str) -> Refused:
    return refuse(
        Reason.STATE_REWRITE_FAILED,
        f"{shown(path)} was replaced by a symlink, which is not followed",
        "choose a state directory that the commands leave a directory, such as the one above it",
    )
