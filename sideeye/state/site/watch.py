"""Learn from inotify which names and inodes of a directory a command touched.

Every inode has a watch of its own. A directory's watch names one link of a file only, and says
nothing of a write through a link that was made and removed again. A store through a mapping raises
no event, but CLOSE_WRITE follows once the mapping is gone.
"""

from __future__ import annotations

import stat
from collections.abc import Iterable

from sideeye.linux import inotify
from sideeye.model.tree import ROOT, InodeId
from sideeye.state.handles import Cursor, by_fd, loosened

_NAMING = inotify.CREATE | inotify.DELETE | inotify.MOVED_FROM | inotify.MOVED_TO
_LEAVING = inotify.DELETE_SELF | inotify.MOVE_SELF
_MASK = _NAMING | _LEAVING | inotify.MODIFY | inotify.ATTRIB | inotify.CLOSE_WRITE


class Watch:
    """Raises OSError where inotify is missing or out of watches."""

    def __init__(self) -> None:
        self._inotify = inotify.Inotify()
        self._inode_of: dict[int, InodeId] = {}
        self._watch_of: dict[InodeId, int] = {}

    def add(self, root_fd: int, inodes: Iterable[tuple[InodeId, bytes]]) -> None:
        with Cursor(root_fd) as cursor:
            for inode, path in inodes:
                with cursor.handle(path) as fd, loosened(fd, stat.S_IRUSR):
                    watch = self._inotify.add(by_fd(fd), _MASK)
                earlier = self._watch_of.get(inode, watch)
                if earlier != watch and self._inode_of.pop(earlier, None) is not None:
                    self._inotify.remove(earlier)
                self._inode_of[watch], self._watch_of[inode] = inode, watch

    def replace(self, root_fd: int, inodes: Iterable[tuple[InodeId, bytes]]) -> None:
        earlier, self._inode_of, self._watch_of = self._inode_of, {}, {}
        self.add(root_fd, inodes)
        for watch in earlier.keys() - self._inode_of.keys():
            self._inotify.remove(watch)

    def touched(self) -> tuple[set[tuple[InodeId, bytes]], set[InodeId]] | None:
        """The names and the inodes, since the last call. None if that cannot be told."""
        names, inodes, complete = set(), set(), True
        for watch, mask, name in self._inotify.drain():
            inode = self._inode_of.get(watch)
            if mask & inotify.OVERFLOW or (inode == ROOT and mask & (_LEAVING | inotify.IGNORED)):
                complete = False
            elif inode is None:
                continue
            elif mask & inotify.IGNORED:
                del self._inode_of[watch], self._watch_of[inode]
            elif mask & _NAMING:
                names.add((inode, name))
            elif not name:
                inodes.add(inode)
        return (names, inodes) if complete else None

    def close(self) -> None:
        self._inotify.close()
