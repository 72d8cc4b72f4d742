"""What a command did outside the state, and where the things that it moved in came from."""

from __future__ import annotations

import os
from bisect import bisect_left
from collections.abc import Callable, Iterator

from sideeye.model.command import Launch
from sideeye.model.tree import InodeId, Tree, is_within, join, lineage
from sideeye.native.journal import Aliased, Bound, Created, Leaving, Moved, Named, Outside, Removed

OnArrival = Callable[[bytes, Tree, InodeId, bytes], None]
"""Where it was before the run, what it is, and where it is now."""
ReadOutside = Callable[[bytes], tuple[Tree, InodeId] | None]

_NOT_FILES = (b"/proc", b"/sys", b"/dev")
_FILES_AMONG_DEVICES = (b"/dev/shm", b"/dev/mqueue")


class OutsideWorld:
    def __init__(self, launch: Launch, on_arrival: OnArrival | None = None) -> None:
        self.state = os.fsencode(os.path.realpath(launch.state))
        output = launch.env.get("SIDEEYE_OUTPUT")
        self._output = os.fsencode(os.path.realpath(output)) if output else None
        self._on_arrival = on_arrival
        self._named: set[bytes] = set()
        self._changed: set[bytes] = set()
        self._history: list[Created | Moved] = []
        self._steps_at: dict[bytes, list[int]] = {}
        """By path, the indexes of the steps that put something there."""
        self._moved_into: set[bytes] = set()
        """Each place that something was moved to, and all above it."""
        self._linked_in: dict[bytes, tuple[Tree, InodeId]] = {}
        self._aliases: dict[int, bytes] = {}
        """By the index of the step that made a hard link, where its file was before the run."""
        self._names_lost: set[bytes | None] = set()
        """Since the first such link. A link to one of these is the file, moved."""
        self._saved: set[bytes] = set()
        self.ports: set[int] = set()
        self.read: ReadOutside | None = None
        """Set only while the run is live, since it reads the disk as it is now."""

    @property
    def named(self) -> frozenset[bytes]:
        return self._counted(self._named | self._changed)

    @property
    def names_output(self) -> bool:
        return self._output in self._named

    @property
    def looked_at(self) -> frozenset[bytes]:
        return self._counted(self._named)

    @property
    def changed(self) -> frozenset[bytes]:
        return self._counted(self._changed)

    def take(self, record: Outside) -> None:
        if isinstance(record, Bound):
            self.ports.add(record.port)
            return
        if isinstance(record, Leaving):
            self._save_beforehand(record.path)
            return
        now = len(self._history)
        if isinstance(record, Aliased):
            if record.path.startswith(b"/") and (origin := self._origin(record.path, now)):
                self._aliases[now - 1] = origin
            return
        if self._aliases and isinstance(record, Removed):
            self._names_lost.add(self._origin(record.path, now))
        elif self._aliases and isinstance(record, Moved) and not record.exchanged:
            self._names_lost.add(self._origin(record.new_path, now))
        (self._named if isinstance(record, Named) else self._changed).add(record.path)
        if isinstance(record, Moved):
            self._changed.add(record.new_path)
            self._moved_into.update(lineage(record.new_path))
            self._add_step(record, record.new_path, *([record.path] if record.exchanged else []))
        elif isinstance(record, Created):
            self._add_step(record, record.path)
        # A link into the state and an unlink outside it are a move in two steps.
        if isinstance(record, Removed) and (linked := self._linked_in.pop(record.path, None)):
            self._report(record.path, *linked, now, self._in_state(*linked))

    def renamed_in(self, path: bytes, tree: Tree, inode: InodeId) -> None:
        """Follows the `Moved` record of that rename."""
        self._report(path, tree, inode, len(self._history) - 1, self._in_state(tree, inode))

    def linked_in(self, path: bytes, tree: Tree, inode: InodeId) -> None:
        if self._on_arrival and self._origin(path, len(self._history)) is not None:
            self._linked_in[path] = tree, inode

    def was_made_by_run(self, path: bytes) -> bool:
        """Or taken by it from the state."""
        return self._origin(path, len(self._history)) is None

    def _add_step(self, step: Created | Moved, *places: bytes) -> None:
        for place in places:
            self._steps_at.setdefault(place, []).append(len(self._history))
        self._history.append(step)

    def _last_step_to(self, path: bytes, before: int) -> int:
        """The last that put something at `path` or above it; -1 if none did."""
        lists = (self._steps_at.get(place, ()) for place in lineage(path))
        return max((each[n - 1] for each in lists if (n := bisect_left(each, before))), default=-1)

    def _save_beforehand(self, path: bytes) -> None:
        when = len(self._history)
        holds_older = self._origin(path, when) is not None or path in self._moved_into
        if not (self._on_arrival and self.read and holds_older):
            return
        if found := self._linked_in.get(path) or self.read(path):
            self._report(path, *found, when, path)

    def _in_state(self, tree: Tree, inode: InodeId) -> bytes:
        return join(self.state, next(iter(tree.paths(inode)), b""))

    def _report(self, path: bytes, tree: Tree, inode: InodeId, when: int, now_at: bytes) -> None:
        if self._on_arrival:
            for origin, found, at in self._older_than_run(path, tree, inode, when):
                if origin not in self._saved:
                    self._on_arrival(origin, tree, found, now_at + at[len(path) :])
                    self._saved.add(origin)

    def _older_than_run(
        self, path: bytes, tree: Tree, inode: InodeId, when: int
    ) -> Iterator[tuple[bytes, InodeId, bytes]]:
        """A directory that the run made may hold things that it did not."""
        pending, seen = [(path, inode)], set()
        while pending:
            path, inode = pending.pop()
            if (origin := self._origin(path, when)) is not None:
                yield origin, inode, path
            elif inode not in seen:
                seen.add(inode)
                pending += [
                    (join(path, name), child) for name, child in tree[inode].entries.items()
                ]

    def _origin(self, path: bytes, when: int) -> bytes | None:
        """Where `path` was before the run; None if the run made it, or took it from the state."""
        index = when - 1
        while index >= 0:
            step = self._history[index]
            if isinstance(step, Created):
                if is_within(path, step.path):
                    linked_to = self._aliases.get(index)
                    return linked_to if linked_to in self._names_lost else None
            elif is_within(path, step.new_path):
                path = step.path + path[len(step.new_path) :]
            elif step.exchanged and is_within(path, step.path):
                path = step.new_path + path[len(step.path) :]
            if is_within(path, self.state):
                return None
            index = self._last_step_to(path, index)
        return path

    def _counted(self, paths: set[bytes]) -> frozenset[bytes]:
        normal = (os.path.normpath(path) for path in paths if path.startswith(b"/"))
        return frozenset(filter(self.counts, normal))

    def counts(self, path: bytes) -> bool:
        """Whether an absolute path is that of somebody's file outside the state."""
        if path == self._output or is_within(path, self.state):
            return False
        if b"__pycache__" in path.split(b"/"):
            return False
        return any(is_within(path, top) for top in _FILES_AMONG_DEVICES) or not any(
            is_within(path, top) for top in _NOT_FILES
        )
