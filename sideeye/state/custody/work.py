"""The work directory: where it lies, its lock, and each run's scratch directory in it."""

from __future__ import annotations

import os
import re
from contextlib import suppress
from hashlib import sha256

from sideeye.model.refusal import Reason, refuse
from sideeye.model.text import shown
from sideeye.state.custody.guards import is_inside
from sideeye.state.custody.homes import (
    can_make,
    first_usable,
    is_own_directory,
    is_writable,
    make_private,
    temporary_homes,
)
from sideeye.state.custody.lock import Lock, in_use
from sideeye.state.failures import unstorable
from sideeye.state.handles import fresh_name
from sideeye.state.site.removal import remove_path

DEFAULT_NAME = ".sideeye"
_SCRATCH_PREFIX = "sideeye-scratch-"


def choose_work(work: str | None, project: str, state: str) -> str:
    """Its path, real but for the last component. Nothing is changed."""
    state = os.path.realpath(state)
    if work is not None:
        parent, name = os.path.split(os.path.abspath(work))
        path = os.path.join(os.path.realpath(parent), name)
        if is_inside(path, state):
            raise refuse(
                Reason.DEFINE_INVALID,
                f"the work directory {shown(path)} lies inside the state {shown(state)}",
                "give --work a directory outside the state",
            )
        return path
    path = os.path.join(os.path.realpath(project), DEFAULT_NAME)
    unwritable = not is_writable(path) if os.path.isdir(path) else not os.path.lexists(path)
    if not is_inside(path, state) and (can_make(path) or not unwritable):
        return path
    key = sha256(os.fsencode(f"{path}\0{state}")).hexdigest()[:16]
    return os.path.join(first_usable(temporary_homes(), state), "work", key)


def require_usable(work: str) -> None:
    if not os.path.lexists(work) or is_own_directory(work):
        return
    if os.path.islink(work):
        what = "is a symlink"
    else:
        what = "belongs to another user" if os.path.isdir(work) else "is not a directory"
    raise refuse(
        Reason.ENVIRONMENT,
        f"the work directory {shown(work)} {what}; it was left alone",
        "give --work a directory of your own",
    )


def lock_work(work: str, state: str, command_line: str) -> Lock:
    """Make the directory if need be, and take its run.lock."""
    is_new = not os.path.lexists(work)
    home = os.path.dirname(os.path.dirname(work))
    if home in temporary_homes():
        make_private(home, "work")
    try:
        if is_new:
            os.makedirs(work, 0o700, exist_ok=True)
    except OSError as error:
        raise unstorable(work, error) from error
    require_usable(work)
    lock = Lock(os.path.join(work, "run.lock"))
    if not lock.take():
        raise in_use(f"the work directory {shown(work)}", lock.holder(), "give another --work")
    lock.sign(state, command_line)
    # In a directory that the user made for other things too, `*` would hide their files from git.
    if is_new or os.path.basename(work) == DEFAULT_NAME:
        with suppress(OSError), open(os.path.join(work, ".gitignore"), "x") as file:
            file.write("*\n")
    return lock


def name_scratch(work: str) -> str:
    return os.path.join(work, fresh_name(_SCRATCH_PREFIX))


def remove_scratch(work: str, state: str) -> None:
    """This run's, and those of killed runs. The caller holds run.lock."""
    with suppress(OSError):
        for name in os.listdir(work):
            path = os.path.join(work, name)
            if re.fullmatch(_SCRATCH_PREFIX + "[0-9a-f]{16}", name) and not is_inside(state, path):
                with suppress(OSError):
                    remove_path(path)
