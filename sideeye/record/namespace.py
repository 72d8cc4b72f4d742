"""The tree as the run goes on, and the paths by which ops are known."""

from __future__ import annotations

from sideeye.model.effects import Close, Create, Effect, Link, Rename, Unlink, Write
from sideeye.model.tree import ROOT, InodeId, Tree, join

_UNNAMED = b"(unnamed)"


class Namespace:
    def __init__(self, initial: Tree) -> None:
        self.names = initial
        """Up to date but for the last run of contiguous writes."""
        self._run: Write | None = None
        self._run_length = self._run_time_ns = 0
        self._paths: dict[InodeId, bytes] = {}
        self._last_paths: dict[InodeId, bytes] = {}
        self._lost_names: set[tuple[InodeId, bytes, InodeId]] = set()

    @property
    def tree(self) -> Tree:
        if (run := self._run) is not None:
            whole = Write(run.inode, run.offset, self._run_length, run.source, run.source_offset)
            self.names, self._run = whole.apply(self.names, self._run_time_ns), None
        return self.names

    def path(self, directory: InodeId, name: bytes, inode: InodeId) -> bytes:
        """The path of one operand of a `OpRecord`."""
        if directory >= 0:
            parent = self.path_of(directory)
            return parent if name == b"." else join(parent, name)
        return name if name or inode < 0 else self.path_of(inode)

    def path_of(self, inode: InodeId) -> bytes:
        """Of several names, the one it was last opened by; of none, the last it had."""
        path = self._paths.get(inode)
        if path is None:
            paths, last = self.names.paths(inode), self._last_paths.get(inode, _UNNAMED)
            path = self._paths[inode] = last if last in paths or not paths else min(paths)
        return path

    def opened(self, inode: InodeId, path: bytes) -> None:
        self._last_paths[inode] = path
        self._paths.pop(inode, None)

    def had_name(self, directory: InodeId, name: bytes, inode: InodeId) -> bool:
        return (directory, name, inode) in self._lost_names

    def apply(self, effect: Effect, time_ns: int) -> None:
        if type(effect) is Write:
            self._write(effect, time_ns)
            return
        if type(effect) is Close:
            return
        if isinstance(effect, Unlink | Link):
            self._losing(effect.parent, effect.name)
        elif isinstance(effect, Rename):
            self._losing(effect.new_parent, effect.new_name)
        elif isinstance(effect, Create) and self.names.get(effect.inode) is not None:
            raise KeyError(effect.inode)
        self.names = effect.apply(self.tree, time_ns)
        if hasattr(effect, "parent"):
            self._paths = {ROOT: b""}

    def _losing(self, directory: InodeId, name: bytes) -> None:
        inode = self.names[directory].entries.get(name)
        if inode is not None:
            self._last_paths[inode] = join(self.path_of(directory), name)
            self._lost_names.add((directory, name, inode))

    def _write(self, write: Write, time_ns: int) -> None:
        run, length = self._run, self._run_length
        if (
            run is not None
            and run.inode == write.inode
            and run.offset + length == write.offset
            and run.source_offset + length == write.source_offset
        ):
            self._run_length = length + write.length
        else:
            self.names = self.tree
            self._run, self._run_length = write, write.length
        self._run_time_ns = time_ns
