"""Resolve paths as the kernel did when a call was made.

Inside the state the model's tree of that moment answers. Outside it, the symlinks that the run
made answer, and otherwise the filesystem as it is now; if that misleads, the witness objects.
"""

from __future__ import annotations

import os
import re
from collections.abc import Mapping
from typing import NamedTuple

from sideeye.model.tree import ROOT, InodeId, Kind, is_within
from sideeye.record.strace.call import Fd
from sideeye.record.strace.ledger import Ledger
from sideeye.record.strace.outside import Outside
from sideeye.record.strace.tasks import Description, Task

_SYMLINKS_MAX = 40
_MAGIC_LINK = re.compile(
    rb"/proc/(?:self|thread-self|([0-9]{1,10}))(?:/task/[0-9]+)?/(?:fd/([0-9]{1,10})|(cwd)|root)"
)


class Place(NamedTuple):
    path: bytes
    """Absolute and free of symlinks."""
    inode: InodeId | None = None
    parent: InodeId | None = None
    through: Description | None = None
    """The descriptor that a link in /proc led to."""

    @property
    def name(self) -> bytes:
        return self.path.rpartition(b"/")[2]


class Places:
    def __init__(self, state: bytes, ledger: Ledger, tasks: Mapping[int, Task]) -> None:
        self.state = state
        self.outside = Outside()
        self._ledger = ledger
        self._tasks = tasks

    def is_inside(self, path: bytes) -> bool:
        return is_within(path, self.state)

    def is_of_state(self, place: Place) -> bool:
        return place.inode is not None or place.parent is not None or self.is_inside(place.path)

    def relative(self, path: bytes) -> bytes:
        return path[len(self.state) + 1 :] if self.is_inside(path) else path

    def op_path(self, place: Place) -> bytes:
        """As the supervisor names it: by the call's own path if that is in the state."""
        is_named = place.through is None and self.is_inside(place.path)
        if is_named or place.inode is None or not self.is_state_file(place):
            return self.relative(place.path)
        return self._ledger.namespace.path_of(place.inode)

    def is_state_file(self, place: Place) -> bool:
        """By whatever name it was reached. For one that is still to be made, the path decides."""
        if place.inode is None or self._ledger.namespace.names.get(place.inode) is None:
            return self.is_inside(place.path)
        return not self.has_left(place.inode)

    def has_left(self, inode: InodeId) -> bool:
        """It was moved out of the state. The model still follows it, in case it comes back."""
        tree, outside = self._ledger.namespace.names, self.outside
        if not (outside.aliases or outside.left):
            return False
        if tree.paths(inode):
            outside.left.discard(inode)
        elif tree[inode].links or inode in outside.aliases.values():
            outside.left.add(inode)
        return inode in outside.left

    def note_whereabouts(self, place: Place) -> None:
        """Before a call that may take away the last name of a file that has left."""
        if place.inode is not None:
            self.has_left(place.inode)

    def at(self, path: bytes) -> Place:
        """For a path that holds no symlink."""
        if not self.is_inside(path) and not self.outside.aliases:
            return Place(path)
        place = Place(b"")
        for name in filter(None, path.split(b"/")):
            place = self._child(place, name)
        return place

    def of(self, description: Description) -> Place:
        return Place(description.path, description.inode, through=description)

    def description(self, task: Task, fd: Fd) -> Description:
        """One that the trace never showed being opened has an unknown offset."""
        known = task.descriptors.open.get(fd.number)
        path = fd.path or b""
        if known is not None and known.inode is not None and not _is_anonymous(path):
            known.path = path or known.path
            return known
        if known is not None and known.inode is None and not self.is_inside(path):
            known.path = path or known.path
            return known
        inode = self.at(path).inode if path.startswith(b"/") and not fd.deleted else None
        return Description(path, inode, os.O_RDWR, None)

    def resolve(self, task: Task, start: Description, path: bytes, follow: bool) -> Place:
        place = Place(b"") if path.startswith(b"/") else self._now(start)
        pending = _names(path)
        links = 0
        while pending:
            name = pending.pop()
            if name == b"..":
                place = self.at(place.path.rpartition(b"/")[0])
            elif name != b".":
                found = self._child(place, name)
                target = self._target(task, found) if pending or follow else None
                links += target is not None
                if target is None or links > _SYMLINKS_MAX:
                    place = found
                elif isinstance(target, Description):
                    place = self._now(target)
                else:
                    place = Place(b"") if target.startswith(b"/") else place
                    pending += _names(target)
        return place if place.path else Place(b"/")

    def _now(self, description: Description) -> Place:
        """With its path brought up to date, for a directory may have been renamed since."""
        if description.inode is not None:
            names = [
                self._absolute(p) for p in self._ledger.namespace.names.paths(description.inode)
            ]
            names += [p for p, inode in self.outside.aliases.items() if inode == description.inode]
            if names and description.path not in names:
                description.path = names[0]
        return self.of(description)

    def _absolute(self, path: bytes) -> bytes:
        return self.state + b"/" + path if path else self.state

    def _child(self, place: Place, name: bytes) -> Place:
        path = place.path.removesuffix(b"/") + b"/" + name
        if place.inode is None:
            return Place(path, ROOT if path == self.state else self.outside.aliases.get(path))
        directory = self._ledger.namespace.names[place.inode]
        if directory.kind is not Kind.DIRECTORY:
            return Place(path)
        return Place(path, directory.entries.get(name), place.inode)

    def _target(self, task: Task, place: Place) -> bytes | Description | None:
        if place.inode is not None:
            node = self._ledger.namespace.names[place.inode]
            return node.content.read() if node.kind is Kind.SYMLINK else None
        if self.is_of_state(place):
            return None
        magic = _MAGIC_LINK.fullmatch(place.path)
        if magic is None:
            return self.outside.symlink_target(place.path)
        owner = self._tasks.get(int(magic[1])) if magic[1] else task
        if owner is None:
            return None
        if magic[2]:
            return owner.descriptors.open.get(int(magic[2]))
        return owner.surroundings.cwd if magic[3] else b"/"


def _names(path: bytes) -> list[bytes]:
    """Last first, ready to be popped."""
    return [name for name in reversed(path.split(b"/")) if name]


def _is_anonymous(path: bytes) -> bool:
    return bool(path) and not path.startswith(b"/")
