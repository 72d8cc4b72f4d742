"""The site that is the user's own directory: a rebuild destroys only what the commands made."""

from __future__ import annotations

import os
import stat
import time
from collections.abc import Callable, Iterator
from contextlib import suppress

from sideeye.model.options import Limits
from sideeye.model.tree import Tree
from sideeye.state import libc
from sideeye.state.arrivals import return_arrivals
from sideeye.state.aside import Kept, copy_aside
from sideeye.state.failures import below, unreadable
from sideeye.state.guards import require_restorable
from sideeye.state.outside_links import hold_links
from sideeye.state.pack import Pack
from sideeye.state.reading import walk
from sideeye.state.records import LINK_PREFIX, Record
from sideeye.state.scan import Scan
from sideeye.state.site import Site
from sideeye.state.store import Store

# Looking for an outsider's changes takes a walk, so a pause has to be longer than one to earn it.
_PAUSE_MIN_NS = 20_000_000
_PAUSE_PER_INODE_NS = 20_000


class GuardedSite(Site):
    """Before each rebuild arrivals are returned, and two kinds of entry are kept aside.

    An elder is older than the run but was not found in the state: setup, which is not traced,
    moved it in. An outsider's change is one made while no command was running here.
    """

    def __init__(self, path: str, store: Store, limits: Limits, record: Record) -> None:
        super().__init__(path, store, limits)
        self.kept: list[Kept] = []
        self._found_inodes: set[int] = set()
        self.has_arrivals = False
        self._record = record
        self._elders_possible = True
        self._command_ran = False
        self._quiet_since_ns: int | None = None
        self._quiet_tree: Tree | None = None

    def snapshot(self, pack: Pack) -> Tree:
        """Read what was found, changing nothing, and refuse what could not be put back."""

        def visit(path: bytes, fd: int, status: os.stat_result) -> None:
            require_restorable(self.path, path, fd, status)
            self._found_inodes.add(status.st_ino)

        with self._open(create=True) as fd:
            scan = Scan(self.path, fd, pack, self._limits, visit=visit, force=False)
            found = scan.run()
            hold_links(self._record, self.path, fd, found, scan.linked_outside)
        self._know(found, scan.linked_outside)
        return found

    def break_outside_links(self, found: Tree) -> None:
        """Before any command runs, once the snapshot is safe."""
        if self._record.files(LINK_PREFIX):
            super().show(found)

    def show(self, tree: Tree, *, stable_order: bool = False, atimes: bool = False) -> None:
        if self.has_arrivals:
            self._elders_possible = False
            self.kept += return_arrivals(self._record)
            self.has_arrivals = False
        if self._elders_possible and self._command_ran:
            self._keep_where(self._is_elder)
            self._elders_possible = False
        self._keep_outsiders_changes(always=atimes)
        self._quiet_since_ns = None
        super().show(tree, stable_order=stable_order, atimes=atimes)
        self._fall_quiet(tree)

    def disturbed(self) -> None:
        self._quiet_since_ns, self._command_ran = None, True
        super().disturbed()

    def undo(self) -> None:
        self._quiet_since_ns, self._command_ran = None, True
        super().undo()

    def scan(self, like: Tree | None = None) -> Tree:
        elders = []

        def visit(path: bytes, _: int, status: os.stat_result) -> None:
            if self._is_elder(path, status):
                elders.append(path)

        self._quiet_since_ns = None
        tree = self._scan(like, visit if self._elders_possible else None)
        self.keep(elders)
        self._elders_possible = False
        self._fall_quiet(tree)
        return tree

    def differences(self, expected: Tree) -> list[bytes]:
        self._quiet_since_ns, self._elders_possible = None, False
        paths = super().differences(expected)
        self._fall_quiet(expected)
        return paths

    def keep(self, paths: list[bytes]) -> Kept | None:
        kept = copy_aside(self._record.home, self.path, paths)
        if kept is not None:
            self.kept.append(kept)
        return kept

    def _fall_quiet(self, tree: Tree) -> None:
        self._quiet_since_ns, self._quiet_tree = time.time_ns(), tree

    def _keep_outsiders_changes(self, *, always: bool) -> None:
        since_ns, now_ns, known = self._quiet_since_ns, time.time_ns(), self._quiet_tree
        if since_ns is None or known is None:
            return
        pause_ns = max(_PAUSE_MIN_NS, _PAUSE_PER_INODE_NS * len(self._found_inodes))
        if now_ns - since_ns < pause_ns and not always:
            return

        def is_changed(path: bytes, status: os.stat_result) -> bool:
            if not since_ns <= status.st_ctime_ns <= now_ns:
                return False
            self._known = None
            return not stat.S_ISDIR(status.st_mode) or known.find(path) is None

        self._keep_where(is_changed)

    def _is_elder(self, path: bytes, status: os.stat_result) -> bool:
        if (
            status.st_ino in self._found_inodes
            or min(status.st_atime_ns, status.st_mtime_ns) >= self._began_ns
            or (status.st_nlink > 1 and not stat.S_ISDIR(status.st_mode))
        ):
            return False
        born_ns = libc.birth_time_ns(below(self.path, path))
        return born_ns is not None and born_ns < self._began_ns

    def _keep_where(self, test: Callable[[bytes, os.stat_result], bool]) -> None:
        self.keep([path for path, status in self._entries() if test(path, status)])

    def _entries(self) -> Iterator[tuple[bytes, os.stat_result]]:
        try:
            with suppress(FileNotFoundError, NotADirectoryError), self._open() as fd:
                yield from walk(fd)
        except OSError as error:
            raise unreadable(self.path, b"", error) from error
