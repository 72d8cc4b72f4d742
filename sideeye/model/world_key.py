"""One number for a tree, so that equal worlds are judged once."""

from __future__ import annotations

from hashlib import sha256

from sideeye.model.tree import Inode, Kind, Tree


class WorldKeys:
    """A key is a sum over paths, so the next tree costs only the paths that changed.

    Clock-given mtimes count only as "changed by the operation"; otherwise rewriting the same
    bytes would always make a new world.
    """

    def __init__(self, initial: Tree) -> None:
        self._tree = initial
        self._key = 0

    def key(self, tree: Tree) -> int:
        for path in tree.changed_paths(self._tree, link_counts=True):
            old, new = self._tree.at(path), tree.at(path)
            if old is not new:
                self._key += _term(path, new) - _term(path, old)
        self._tree = tree
        return self._key


def _term(path: bytes, node: Inode | None) -> int:
    if node is None:
        return 0
    mtime = None if node.stamped or node.kind is Kind.DIRECTORY else node.mtime_ns
    facts = (node.mode, node.uid, node.gid, mtime, node.xattrs, len(node.links), node.device)
    text = b"%b\0%b%a%b" % (path, node.kind.encode(), facts, node.content.digest)
    return int.from_bytes(sha256(text).digest()[:20], "big")
