"""Whether certain bytes are in any file of a tree that changes step by step."""

from __future__ import annotations

from collections.abc import Collection

from sideeye.model.content import Content
from sideeye.model.tree import Inode, Kind, Tree


class Holders:
    def __init__(self, watched: Collection[Content], tree: Tree) -> None:
        self._sizes = {content.size for content in watched}
        self._paths: dict[bytes, set[bytes]] = {content.digest: set() for content in watched}
        self.nowhere = dict.fromkeys(self._paths)
        """The digests of the watched bytes that no file holds."""
        for path, _, node in tree.walk() if watched else ():
            self.change(path, None, node)

    def change(self, path: bytes, was: Inode | None, now: Inode | None) -> None:
        for node, holds in ((was, False), (now, True)):
            if node and node.kind is Kind.FILE and node.content.size in self._sizes:
                digest = node.content.digest
                if (paths := self._paths.get(digest)) is None:
                    continue
                (paths.add if holds else paths.discard)(path)
                if paths:
                    self.nowhere.pop(digest, None)
                else:
                    self.nowhere[digest] = None
