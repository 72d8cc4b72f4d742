"""One number for a tree, so that equal worlds are judged once."""

from __future__ import annotations

from bisect import bisect_left
from hashlib import sha256
from itertools import pairwise

from sideeye.model.tree import Inode, Tree


class WorldKeys:
    """A key is a sum over paths, so the next tree costs only the paths that changed.

    Of clock-given mtimes only the order counts; otherwise rewriting the same bytes would always
    make a new world.
    """

    def __init__(self, initial: Tree) -> None:
        self._initial = self._tree = initial
        self._key = 0
        self._stamps = _StampOrder()

    def key(self, tree: Tree) -> int:
        for path in tree.changed_paths(self._tree, link_counts=True):
            old, new = self._tree.at(path), tree.at(path)
            if old is not new:
                self._key += _term(path, new) - _term(path, old)
                self._stamps.put(path, self._stamp(path, new))
        self._tree = tree
        return self._key + self._stamps.key

    def _stamp(self, path: bytes, node: Inode | None) -> int | None:
        if node is None or not node.stamped:
            return None
        first = self._initial.at(path)
        is_older = first is not None and first.stamped and first.mtime_ns == node.mtime_ns
        return None if is_older else node.mtime_ns


class _StampOrder:
    """Paths with one mtime form a rank. The key is a sum over each two neighbouring ranks."""

    def __init__(self) -> None:
        self.key = 0
        self._time_of: dict[bytes, int] = {}
        self._times: list[int] = []
        self._ranks: list[int] = []
        """For each of the times, a sum over its paths."""

    def put(self, path: bytes, time_ns: int | None) -> None:
        old = self._time_of.pop(path, None)
        if time_ns is not None:
            self._time_of[path] = time_ns
        if old != time_ns:
            number = _number(path)
            if old is not None:
                self._add(old, -number)
            if time_ns is not None:
                self._add(time_ns, number)

    def _add(self, time_ns: int, number: int) -> None:
        at = bisect_left(self._times, time_ns)
        end = at + (self._times[at : at + 1] == [time_ns])
        old = self._ranks[at:end]
        new = [rank] if (rank := sum(old) + number) else []
        before, after = self._ranks[max(0, at - 1) : at], self._ranks[end : end + 1]
        self.key += _chain(before + new + after) - _chain(before + old + after)
        self._times[at:end], self._ranks[at:end] = [time_ns] * len(new), new


def _chain(ranks: list[int]) -> int:
    return sum(_number(b"%x<%x" % pair) for pair in pairwise(ranks))


def _term(path: bytes, node: Inode | None) -> int:
    if node is None:
        return 0
    mtime = None if node.stamped else node.mtime_ns
    facts = (node.mode, node.uid, node.gid, mtime, node.xattrs, len(node.links), node.device)
    return _number(b"%b\0%b%a%b" % (path, node.kind.encode(), facts, node.content.digest))


def _number(text: bytes) -> int:
    return int.from_bytes(sha256(text).digest()[:20], "big")
