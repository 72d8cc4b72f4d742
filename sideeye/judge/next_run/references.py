"""What a next run is held to: the results of one whole run, and of two in a row."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence

from msgspec import Struct

from sideeye.judge.answers import words_of
from sideeye.judge.files.sqlite import SIDE_FILES
from sideeye.judge.files.values import database_of, owner_of, same_at
from sideeye.model.command import Outcome
from sideeye.model.tree import Inode, Kind, Tree, join, lineage, same_value

_CACHE_TAG = b"CACHEDIR.TAG"
_NUMBER = re.compile(r"\d+")


class Result(Struct, frozen=True):
    """How a run of the operation ended, and what it left."""

    outcome: Outcome
    tree: Tree
    view: Outcome | None = None
    """Of the declared view, on that tree."""

    @property
    def status(self) -> tuple[int | None, int | None, bool]:
        return self.outcome.exit_code, self.outcome.signal, self.outcome.timed_out

    @property
    def last_line(self) -> str:
        return words_of(self.outcome).rpartition("\n")[2]

    @property
    def said(self) -> str:
        return _NUMBER.sub("0", self.last_line)

    @property
    def lines(self) -> set[bytes]:
        """All that it printed, with numbers masked."""
        printed = self.outcome.stdout + b"\n" + self.outcome.stderr
        return set(re.sub(rb"\d+", b"0", printed).splitlines()) - {b""}


class References:
    """Each of `once` and `twice` holds repeats of one thing, which show what varies."""

    def __init__(
        self,
        initial: Tree,
        once: Sequence[Result],
        twice: Sequence[Result],
        is_scratch: Callable[[bytes], bool],
    ) -> None:
        self.initial, self.once, self.twice = initial, once, twice
        self._trees = [result.tree for result in (*once, *twice)]
        paths = {path for tree in (initial, *self._trees) for path, _, _ in tree.walk()}
        self._caches = {path.rpartition(b"/")[0] for path in paths if self._tags_a_cache(path)}
        judged = sorted(p for p in paths if p and not (is_scratch(p) or self._is_side_file(p)))
        self.varying = {path for path in judged if _varies(path, once) or _varies(path, twice)}
        """In their bytes, or in whether they exist."""
        self.left = [
            path
            for path in judged
            if not self.is_cache(path) and all(map(_is_file, self.values(path)))
        ]
        """What every whole run leaves, but for directories."""
        self.removed = [
            path
            for path in judged
            if not self.is_cache(path) and _is_file(initial.at(path)) and not any(self.values(path))
        ]

    def values(self, path: bytes) -> list[Inode | None]:
        return [tree.at(path) for tree in self._trees]

    def has(self, tree: Tree, path: bytes) -> bool:
        """Whether one of the references has the tree's value at that path."""
        return any(same(tree, reference, path) for reference in self._trees)

    def is_settled(self, path: bytes) -> bool:
        """Every whole run leaves one value there, so it is no counter, log or backup."""
        return all(same(self._trees[0], other, path) for other in self._trees[1:])

    def is_backup(self, path: bytes) -> bool:
        """A whole run leaves there the old bytes of a file that stays, as in `a.old` or `a~`."""
        original = path.removesuffix(b"~") if path.endswith(b"~") else path.rpartition(b".")[0]
        old, final = self.initial.at(original), self.once[0].tree
        return _is_file(old) and _is_file(final.at(original)) and same_value(old, final.at(path))

    def is_cache(self, path: bytes) -> bool:
        above = (b"", *lineage(path)) if self._caches else ()
        return b"__pycache__" in path.split(b"/") or not self._caches.isdisjoint(above)

    def _is_side_file(self, path: bytes) -> bool:
        owner = owner_of(path)
        return owner is not None and database_of(path, self.initial, *self._trees) == owner

    def _tags_a_cache(self, path: bytes) -> bool:
        directory, _, name = path.rpartition(b"/")
        # A virtual environment is tagged to keep it out of backups. Nothing refills it on a miss.
        return name == _CACHE_TAG and any(
            tree.at(path) and not tree.at(join(directory, b"pyvenv.cfg")) for tree in self._trees
        )


def same(one: Tree, other: Tree, path: bytes) -> bool:
    """By content. It is asked of every path after every run, so equal plain files are not read."""
    is_plain = not any(tree.at(path + end) for tree in (one, other) for end in SIDE_FILES)
    return (is_plain and same_value(one.at(path), other.at(path))) or same_at(one, other, path)


def _is_file(node: Inode | None) -> bool:
    return node is not None and node.kind is not Kind.DIRECTORY


def _varies(path: bytes, repeats: Sequence[Result]) -> bool:
    return not all(same(repeats[0].tree, other.tree, path) for other in repeats[1:])
