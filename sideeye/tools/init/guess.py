"""Choose the state directory from the paths that a command changed."""

from __future__ import annotations

import os
import tempfile
from collections.abc import Sequence
from pathlib import PurePosixPath

from msgspec import Struct

from sideeye.model.refusal import Reason, refuse
from sideeye.model.text import listed
from sideeye.state.custody.guards import is_system_path

_SHARED_IN_HOME = ("", ".cache", ".config", ".local", ".local/share", ".local/state")
_CACHE_NAMES = frozenset({".cache", "cache", "log", "logs"})


class Guess(Struct, frozen=True, kw_only=True):
    directory: str
    changed: tuple[str, ...]
    """Relative to `directory`."""
    others: tuple[str, ...]
    """Lasting changes elsewhere."""
    is_home: bool = False
    """`directory` is the home, so the command has to be given another."""


def guess_state(
    changed: Sequence[str], argv: Sequence[str], project: str, chosen: str | None
) -> Guess | None:
    """None if nothing changed. All paths are real and absolute."""
    if chosen is not None:
        return _guess(chosen, changed)
    home = os.path.realpath(os.path.expanduser("~"))
    groups: dict[str | None, list[str]] = {}
    for path in changed:
        groups.setdefault(_area(_holder(path), project, home), []).append(path)
    homeless = groups.pop(None, [])
    # Another HOME does not help a command that is told the path.
    if any(path in word for path in groups.get(home, ()) for word in argv):
        homeless += groups.pop(home)
    if not groups:
        if lasting := list(filter(os.path.lexists, homeless)):
            raise refuse(
                Reason.DEFINE_INVALID,
                f"the command changed {listed(lasting)}, in a directory that cannot be a state",
                "point the command at a directory of its own, and run init again",
            )
        return None
    area = max(groups, key=lambda area: _weight(groups[area], area == project, area))
    if area == home:
        return _guess(home, changed, is_home=True)
    return _guess(os.path.commonpath(map(_holder, groups[area])), changed)


def _guess(directory: str, changed: Sequence[str], *, is_home: bool = False) -> Guess | None:
    inside = [path for path in changed if path.startswith(directory + "/")]
    if not inside:
        return None
    elsewhere = sorted(set(changed).difference(inside))
    return Guess(
        directory=directory,
        changed=tuple(os.path.relpath(path, directory) for path in inside),
        others=tuple(filter(os.path.isfile, elsewhere)),
        is_home=is_home,
    )


def _holder(path: str) -> str:
    return path if os.path.isdir(path) and not os.path.islink(path) else os.path.dirname(path)


def _area(holder: str, project: str, home: str) -> str | None:
    """The widest directory round `holder` that belongs to one project or program."""
    shared = {os.path.normpath(os.path.join(home, name)) for name in _SHARED_IN_HOME}

    def usable(path: str) -> bool:
        too_wide = (home + "/").startswith(path + "/") or path == tempfile.gettempdir()
        return not (too_wide or path in shared or is_system_path(path) or path.count("/") < 2)

    if usable(project) and (holder + "/").startswith(project + "/"):
        return project
    for path in map(str, (*reversed(PurePosixPath(holder).parents), holder)):
        if usable(path) and (path == holder or not project.startswith(path + "/")):
            return path
    return home if holder in shared else None


def _weight(paths: Sequence[str], is_project: bool, area: str | None) -> tuple[int, ...]:
    """Data outlasts the run, is no cache, and is most likely in the project."""
    lasting = [path for path in paths if os.path.isfile(path)]
    start = len(os.path.dirname(os.path.dirname(area or "")))
    data = [path for path in lasting if not _CACHE_NAMES.intersection(path[start:].split("/"))]
    return bool(data), is_project, len(data), len(lasting), len(paths)
