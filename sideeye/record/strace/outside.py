"""What a traced run did outside the state, as far as reading its calls depends on that."""

from __future__ import annotations

import os
from typing import NamedTuple

from sideeye.model.tree import InodeId, is_within
from sideeye.native.journal import Changed, Created, Moved, Removed
from sideeye.record.strace.tasks import Description


class Entered(NamedTuple):
    """The thing at `path` got a name in the state."""

    path: bytes
    inode: InodeId
    linked: bool


class Outside:
    def __init__(self) -> None:
        self.history: list[Changed | Created | Removed | Moved | Entered] = []
        self.touched: set[bytes] = set()
        self.aliases: dict[bytes, InodeId] = {}
        """Outside names of inodes that the model knows."""
        self.left: set[InodeId] = set()
        """Seen to be outside. Losing its name there does not bring an inode back."""
        self.symlinks: dict[bytes, bytes | None] = {}
        self.open: dict[bytes, set[Description]] = {}
        self.mapped: set[bytes] = set()

    def symlink_target(self, path: bytes) -> bytes | None:
        """One that the run did not make is taken to be as it is now."""
        if path not in self.symlinks:
            try:
                self.symlinks[path] = None if is_within(path, b"/proc") else os.readlink(path)
            except (OSError, ValueError):
                self.symlinks[path] = None
        return self.symlinks[path]

    def changed(self, path: bytes) -> None:
        if path not in self.touched:
            self.touched.add(path)
            self.history.append(Changed(path))

    def created(self, path: bytes) -> None:
        self.touched.add(path)
        self.history.append(Created(path))

    def removed(self, path: bytes) -> None:
        self.history.append(Removed(path))
        self._forget(path)

    def moved(self, old: bytes, new: bytes, exchanged: bool) -> None:
        """At most one of the two is in the state."""
        self.history.append(Moved(old, new, exchanged))
        going, coming = self._forget(old), self._forget(new)
        self._learn(new, going)
        if exchanged:
            self._learn(old, coming)

    def _forget(self, path: bytes) -> _Known:
        self.touched.add(path)
        mapped = path in self.mapped
        self.mapped.discard(path)
        alias, target = self.aliases.pop(path, None), self.symlinks.pop(path, None)
        return _Known(alias, target, self.open.pop(path, set()), mapped)

    def _learn(self, path: bytes, known: _Known) -> None:
        if known.alias is not None:
            self.aliases[path] = known.alias
        if known.target is not None:
            self.symlinks[path] = known.target
        if known.mapped:
            self.mapped.add(path)
        self.open[path] = known.descriptions
        for description in known.descriptions:
            description.path = path


class _Known(NamedTuple):
    alias: InodeId | None
    target: bytes | None
    descriptions: set[Description]
    mapped: bool
