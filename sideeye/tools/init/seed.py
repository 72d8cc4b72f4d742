"""Copies of the files that init's real run changed, and a setup script that puts them back.

Many commands have nothing to do a second time. Which files they change is known only afterwards,
so the likely ones are read beforehand, within a budget.
"""

from __future__ import annotations

import os
import shlex
import stat
from collections import deque
from collections.abc import Iterable
from contextlib import suppress

from msgspec import Struct

from sideeye.state.custody.guards import is_system_path
from sideeye.tools.init.guess import Guess

_ENTRIES_MAX = 10_000
_BYTES_MAX = 64 << 20
_FILE_BYTES_MAX = 16 << 20
_SCRIPT_HEAD = """\
# Makes the state from which the operation starts. Written by `sideeye init`.
set -e
state=${SIDEEYE_STATE_DIR:?run this through sideeye}
files=$(dirname "$0")/files
remove() { rm -rf "$state/$1"; }
put() { remove "$1"; mkdir -p "$(dirname "$state/$1")"; cp -RPp "$files/$1" "$state/$1"; }

"""


class _Copy(Struct, frozen=True):
    mode: int
    data: bytes
    """A file's bytes or a symlink's target."""
    mtime_ns: int = 0
    """git and make go by it."""


class Seed(Struct, frozen=True):
    """By state-relative path."""

    copies: dict[str, _Copy]
    created: tuple[str, ...] = ()


class Before:
    """Some directories as they are now, nearest files first."""

    def __init__(self, directories: Iterable[str]) -> None:
        self._listings: dict[str, frozenset[str]] = {}
        self._copies: dict[str, _Copy] = {}
        self._entries_left, self._bytes_left = _ENTRIES_MAX, _BYTES_MAX
        queue = deque(directories)
        while queue and self._entries_left > 0:
            directory = queue.popleft()
            if directory not in self._listings and not is_system_path(directory):
                queue.extend(self._read_directory(directory))

    def seed(self, guess: Guess) -> Seed | None:
        """None unless the old form of every changed path is known."""
        copies, created = {}, []
        pending = [os.path.join(guess.directory, name) for name in guess.changed]
        while pending:
            path = pending.pop()
            name, copy = os.path.relpath(path, guess.directory), self._copies.get(path)
            if copy is None:
                if not self._was_absent(path):
                    return None
                created += [name] * os.path.lexists(path)
            elif not stat.S_ISDIR(copy.mode):
                copies[name] = copy
            elif not os.path.isdir(path):
                if path not in self._listings:
                    return None
                copies[name] = copy
                pending += [os.path.join(path, child) for child in self._listings[path]]
        new = set(created)
        return Seed(copies, tuple(sorted(n for n in new if os.path.dirname(n) not in new)))

    def _was_absent(self, path: str) -> bool:
        while path != "/":
            path, name = os.path.split(path)
            if path in self._listings:
                return name not in self._listings[path]
        return False

    def _read_directory(self, directory: str) -> list[str]:
        try:
            names = sorted(os.listdir(directory))
        except OSError:
            return []
        self._listings[directory] = frozenset(names)
        subdirectories = []
        for name in names[: self._entries_left]:
            path = os.path.join(directory, name)
            if copy := _read(path, min(self._bytes_left, _FILE_BYTES_MAX)):
                self._copies[path] = copy
                self._bytes_left -= len(copy.data)
                subdirectories += [path] * stat.S_ISDIR(copy.mode)
        self._entries_left -= len(names)
        return subdirectories


def home_seed(guess: Guess) -> Seed:
    """The changed files as they are now."""
    found = {n: _read(os.path.join(guess.directory, n), _BYTES_MAX) for n in guess.changed}
    return Seed({name: copy for name, copy in found.items() if copy})


def write_seed(seed: Seed, directory: str) -> str:
    """Makes the directory, and returns the path of its script."""
    # The copies may come from a directory that only its owner can enter.
    os.mkdir(directory, 0o700)
    steps = [f"remove {shlex.quote(name)}" for name in seed.created]
    for name, copy in sorted(seed.copies.items()):
        _write(os.path.join(directory, "files", name), copy)
        steps.append(f"put {shlex.quote(name)}")
    script = os.path.join(directory, "setup.sh")
    with open(script, "xb") as file:
        file.write(os.fsencode(_SCRIPT_HEAD + "".join(f"{step}\n" for step in steps)))
    return script


def _write(path: str, copy: _Copy) -> None:
    os.makedirs(path if stat.S_ISDIR(copy.mode) else os.path.dirname(path), exist_ok=True)
    if stat.S_ISLNK(copy.mode):
        os.symlink(os.fsdecode(copy.data), path)
    elif stat.S_ISREG(copy.mode):
        with open(path, "xb") as file:
            file.write(copy.data)
        os.chmod(path, copy.mode & 0o777)
        os.utime(path, ns=(copy.mtime_ns, copy.mtime_ns))


def _read(path: str, bytes_max: int) -> _Copy | None:
    with suppress(OSError):
        status = os.lstat(path)
        if stat.S_ISDIR(status.st_mode):
            return _Copy(status.st_mode, b"")
        if stat.S_ISLNK(status.st_mode):
            return _Copy(status.st_mode, os.fsencode(os.readlink(path)))
        if stat.S_ISREG(status.st_mode) and status.st_size <= bytes_max:
            with open(path, "rb") as file:
                return _Copy(status.st_mode, file.read(status.st_size), status.st_mtime_ns)
    return None
