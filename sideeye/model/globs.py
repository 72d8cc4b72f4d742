"""Path patterns: `*`, `?` and `[...]` stay within one name, and `**` is any number of names."""

from __future__ import annotations

from collections.abc import Sequence
from fnmatch import fnmatchcase


def covers(pattern: bytes, path: bytes) -> bool:
    """Whether the pattern matches the path or a directory above it."""
    return _covers(pattern.rstrip(b"/").split(b"/"), path.split(b"/"))


def _covers(parts: Sequence[bytes], names: Sequence[bytes]) -> bool:
    if not parts:
        return True
    if parts[0] == b"**":
        return any(_covers(parts[1:], names[skipped:]) for skipped in range(len(names) + 1))
    # A name with brackets in it matches itself too.
    fits = bool(names) and (names[0] == parts[0] or fnmatchcase(names[0], parts[0]))
    return fits and _covers(parts[1:], names[1:])
