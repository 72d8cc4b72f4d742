"""Put files of a failing world right, to learn whether they are what a check objects to."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence

from msgspec.structs import replace

from sideeye.model.tree import NO_ENTRIES, Kind, Tree, same_value

_TRIALS_MAX, _SLOW_TRIALS_MAX = 16, 3


class Mender:
    """`versions` hold the right values. Each trial runs the check, so there are only a few."""

    def __init__(
        self,
        broken: Tree,
        versions: Iterable[Tree],
        is_sound: Callable[[Tree], bool],
        *,
        is_slow: bool = False,
    ) -> None:
        self._broken, self._versions, self._is_sound = broken, list(versions), is_sound
        self._trials_left = _SLOW_TRIALS_MAX if is_slow else _TRIALS_MAX
        self._known: dict[tuple[bytes, ...], bool] = {}

    def mends(self, *paths: bytes) -> bool:
        if paths not in self._known:
            self._known[paths] = self._try(paths)
        return self._known[paths]

    def _try(self, paths: Sequence[bytes]) -> bool:
        tried = [self._broken]
        for version in self._versions:
            if any(all(same_value(t.at(p), version.at(p)) for p in paths) for t in tried):
                continue
            tried.append(version)
            tree = self._broken
            for path in paths:
                tree = _with_value_of(version, path, tree)
            self._trials_left -= 1
            if self._trials_left >= 0 and self._is_sound(tree):
                return True
        return False


def _with_value_of(version: Tree, top: bytes, tree: Tree) -> Tree:
    """With all below `top`, and any directory above it that is missing."""
    directory, _, name = top.rpartition(b"/")
    if version.find(top) is None:
        parent = tree.find(directory)
        return tree if parent is None else tree.unlink(parent, name)
    if (above := tree.at(directory)) is None or above.kind is not Kind.DIRECTORY:
        return _with_value_of(version, directory, tree)
    first = max(tree.unused_id(), version.unused_id())
    for inode, (path, _, node) in enumerate(version.walk(top) if top else (), first):
        directory, _, name = path.rpartition(b"/")
        parent = tree.find(directory)
        assert parent is not None
        tree = tree.with_inode(inode, replace(node, links=(), entries=NO_ENTRIES))
        tree = tree.link(parent, name, inode)
    return tree
