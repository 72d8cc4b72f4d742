"""The per-user places in which sideeye keeps what must outlast a run."""

from __future__ import annotations

import os
import stat

from sideeye.model.refusal import Reason, refuse
from sideeye.model.text import shown
from sideeye.state.custody.guards import is_inside
from sideeye.state.durable import sync_upwards
from sideeye.state.failures import unstorable

_TEMPORARY_DIRECTORIES = ("/tmp", "/var/tmp")
_inherited: list[str] = []


def inherit_homes(parents: list[str]) -> None:
    """For a child that lacks its parent's environment, and must find the same records and locks."""
    _inherited[:] = parents


def temporary_homes() -> list[str]:
    chosen = os.environ.get("TMPDIR", "")
    places = [chosen, *_TEMPORARY_DIRECTORIES] if os.path.isabs(chosen) else _TEMPORARY_DIRECTORIES
    name = f"sideeye-{os.geteuid()}"
    return [os.path.join(os.path.realpath(place), name) for place in places if os.path.isdir(place)]


def homes() -> list[str]:
    """Every place that may hold this user's restore records, the preferred one first."""
    if _inherited:
        return list(_inherited)
    base = os.environ.get("XDG_STATE_HOME", "")
    if not os.path.isabs(base):
        base = os.path.expanduser("~/.local/state")
        # Under sudo, HOME may still be the caller's, where root should leave nothing.
        if not os.path.isabs(base) or os.stat(nearest_existing(base)).st_uid != os.geteuid():
            base = ""
    preferred = [os.path.realpath(os.path.join(base, "sideeye"))] if base else []
    return list(dict.fromkeys([*preferred, *temporary_homes()]))


def first_usable(candidates: list[str], state: str) -> str:
    """The first that is outside the state, and is our own or can be made."""
    for home in candidates:
        if not is_inside(home, state) and (is_own_directory(home) or can_make(home)):
            return home
    raise refuse(
        Reason.ENVIRONMENT,
        f"none of {', '.join(map(shown, candidates))} is writable and outside the state",
        "set XDG_STATE_HOME and TMPDIR to directories of your own, outside the state",
    )


def make_private(home: str, name: str) -> str:
    """Make `home/name`, durably, and return it."""
    path = os.path.join(home, name)
    top = nearest_existing(path)
    try:
        os.makedirs(home, 0o700, exist_ok=True)
        if not is_own_directory(home):
            raise PermissionError(0, "it is a symlink, or someone else's")
        if top != path:
            os.makedirs(path, 0o700, exist_ok=True)
            sync_upwards(home, top if top != home else os.path.dirname(home))
    except OSError as error:
        raise unstorable(home, error) from error
    return path


def is_own_directory(path: str) -> bool:
    try:
        status = os.lstat(path)
    except OSError:
        return False
    return stat.S_ISDIR(status.st_mode) and status.st_uid == os.geteuid()


def can_make(path: str) -> bool:
    above = nearest_existing(path)
    return above != path and os.path.isdir(above) and is_writable(above)


def is_writable(directory: str) -> bool:
    return os.access(directory, os.W_OK | os.X_OK, effective_ids=True)


def nearest_existing(path: str) -> str:
    while not os.path.lexists(path):
        path = os.path.dirname(path)
    return path
