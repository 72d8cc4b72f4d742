"""A site: one real directory that is made to show one tree after another."""

from __future__ import annotations

import errno
import os
from contextlib import suppress

from sideeye.linux import libc
from sideeye.linux.descriptor import Descriptor
from sideeye.model.options import Limits
from sideeye.model.tree import ROOT, InodeId, Kind, Tree
from sideeye.state.failures import moves_in, replaced_by_symlink, unreadable, unwritable
from sideeye.state.handles import open_real_directory
from sideeye.state.mounts import Mounts
from sideeye.state.reading import walk
from sideeye.state.site.drift import Comparison, Drift
from sideeye.state.site.listing_order import ListingOrder
from sideeye.state.site.rebuild import Move
from sideeye.state.site.scan import Scan, Visitor
from sideeye.state.site.watch import Watch
from sideeye.state.store.store import Store


class Site:
    is_copy = True
    """Nothing in it is kept."""

    def __init__(self, path: str, store: Store, limits: Limits) -> None:
        parent, name = os.path.split(os.path.abspath(path))
        self.path = os.path.join(os.path.realpath(parent), name)
        self.spared: set[bytes] = set()
        """Names in the top directory that belong to no tree, and that a rebuild leaves alone."""
        self.restarted: set[str] = set()
        """The roles of commands that were stopped here and run again."""
        self.displaced: dict[bytes, int | None] = {}
        """Outside paths that untraced commands renamed, or renamed over, and the birth of what was
        there first."""
        self._store, self._limits = store, limits
        self._mounts = Mounts(self.path)
        self._order = ListingOrder(self.path)
        self._began_ns = libc.file_clock_ns()
        self._identity: tuple[int, int] | None = None
        self._known: tuple[Tree, Drift] | None = None
        self._shown: Tree | None = None
        self._watch: Watch | None = None
        self._watch_is_current = False

    def show(self, tree: Tree, *, stable_order: bool = False, atimes: bool = False) -> None:
        """Make the directory equal `tree`.

        With `stable_order` each directory lists in an order that depends only on its names and its
        filesystem. With `atimes` a file that was merely read gets its atime back too.
        """
        with self._open(create=True) as fd:
            if atimes:
                self._known = None
            old, drift = self._recall(fd, tree) or (tree, self._compare(fd, tree, atimes).drift)
            self._known = None
            if self._before_undoing(fd, old, drift):
                old, drift = tree, self._compare(fd, tree, atimes).drift
            move = Move(self.path, fd, old, drift, tree, atimes=atimes)
            move.run()
            if stable_order:
                self._order.stabilise(fd, tree)
            self._follow(fd, tree, move.created)
            self._known, self._shown = (tree, Drift()), tree

    def disturbed(self) -> None:
        """A command ran here; the next show reads everything."""
        self._known = None

    def admit(self, origin: bytes, now_at: bytes) -> None:
        """A command waits to move in something older, which it first found at `origin`."""
        raise moves_in(origin)

    def expect_unwatched(self) -> None:
        """The next command may move things in with no word to `admit`."""

    def known_tree(self) -> Tree | None:
        """What the directory holds, unless a command has run since it was shown or read."""
        return None if self._known is None else self._known[0]

    def forget(self) -> None:
        """Entries were taken away; the next show reads everything."""
        self._known = None

    def watch(self) -> None:
        """From now on `undo` needs to read only what was touched, where inotify is to be had."""
        if self._watch is not None:
            return
        with suppress(OSError):
            self._watch = Watch()
        self._watch_is_current = False
        known = self._known
        if known is not None and not (known[1].strays or known[1].suspects):
            with self._open() as fd:
                self._follow(fd, known[0], {})

    def undo(self) -> None:
        """A command ran here and all its processes are gone; the next show undoes what it did."""
        if self._watch is None or not self._watch_is_current:
            self._known = None

    def scan(self, like: Tree | None = None) -> Tree:
        return self._scan(like, None)

    def differences(self, expected: Tree) -> list[bytes]:
        """The paths whose kind, bytes, mode, owner, xattrs or hard links are not as expected."""
        self._known = None
        try:
            root = self._open()
        except (FileNotFoundError, NotADirectoryError):
            return sorted(path for path, _, _ in expected.walk())
        with root as fd:
            comparison = self._compare(fd, expected, atimes=False)
            paths = comparison.differing_paths()
        self._known = expected, comparison.drift
        return paths

    def real_inodes(self) -> dict[int, InodeId]:
        """st_ino to id, for the tree last shown."""
        tree = self._shown
        assert tree is not None, "nothing was shown"
        with self._open(create=True) as fd:
            try:
                found = ((status.st_ino, tree.find(path)) for path, status in walk(fd))
                inodes = {real: inode for real, inode in found if inode is not None}
            except OSError as error:
                raise unreadable(self.path, b"", error) from error
            return {**inodes, os.fstat(fd).st_ino: ROOT}

    def _before_undoing(self, fd: int, tree: Tree, drift: Drift) -> bool:
        """The last chance to save what departs from `tree`. In a copy nothing is worth it.

        Returns whether the directory may have changed by that.
        """
        return False

    def _scan(self, like: Tree | None, visit: Visitor | None) -> Tree:
        self._known, self._watch_is_current = None, False
        with self._open(create=True) as fd:
            scan = Scan(self.path, fd, self._store.pack, self._limits, like, visit=visit)
            tree = scan.run()
        self._store.pack.verify()
        self._know(tree, scan.linked_outside)
        return tree

    def _know(self, tree: Tree, linked_outside: list[InodeId]) -> None:
        # The next show makes these afresh, so that no command changes the outside file.
        drift = Drift()
        drift.suspects = {inode: set() for inode in linked_outside}
        self._known = tree, drift

    def _open(self, *, create: bool = False) -> Descriptor:
        """Without `create`, a directory that is gone raises the OSError that says so."""
        self._mounts.require_none()
        try:
            root = Descriptor(self._open_or_replace() if create else open_real_directory(self.path))
        except OSError as error:
            if error.errno == errno.ELOOP:
                raise replaced_by_symlink(error.filename) from error
            if create or error.errno not in (errno.ENOENT, errno.ENOTDIR):
                raise unwritable(self.path, b"", error) from error
            raise
        status = os.fstat(root.fd)
        if self._identity != (status.st_dev, status.st_ino):
            self._identity, self._known = (status.st_dev, status.st_ino), None
        return root

    def _open_or_replace(self) -> int:
        try:
            return open_real_directory(self.path)
        except FileNotFoundError:
            pass
        except NotADirectoryError as error:
            if error.filename != self.path:
                raise
            os.unlink(self.path)
        self._known = None
        return open_real_directory(self.path, create=True)

    def _recall(self, fd: int, wanted: Tree) -> tuple[Tree, Drift] | None:
        """What the directory holds, if that can be told without reading it all."""
        if self._known is None or self._known[0].edited_inodes(wanted) is None:
            return None
        if self._watch is None or not self._watch_is_current:
            return self._known
        tree, touched = self._known[0], self._watch.touched()
        if touched is None:
            return None
        names, inodes = touched
        if not (names or inodes):
            return self._known
        # A directory that was moved out of the site still reports what happens in it.
        strays = {
            (inode, name)
            for inode, name in names
            if (node := tree.get(inode)) is not None and node.kind is Kind.DIRECTORY
        }
        return tree, Comparison(self.path, fd, tree, since_ns=self._began_ns).only(strays, inodes)

    def _compare(self, fd: int, tree: Tree, atimes: bool) -> Comparison:
        self._watch_is_current = False
        comparison = Comparison(self.path, fd, tree, since_ns=self._began_ns, atimes=atimes)
        comparison.everything().strays -= {(ROOT, name) for name in self.spared}
        return comparison

    def _follow(self, fd: int, tree: Tree, created: dict[InodeId, bytes]) -> None:
        """Watch what is new, and forget the events that the rebuild itself raised."""
        if self._watch is None:
            return
        try:
            if not self._watch_is_current:
                self._watch.replace(fd, ((inode, path) for path, inode, _ in tree.walk()))
            elif created:
                self._watch.add(fd, created.items())
        except OSError:
            self._watch.close()
            self._watch = None
        else:
            self._watch.touched()
            self._watch_is_current = True
