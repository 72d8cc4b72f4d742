"""What a fault left at each path, beside what was there before and what a whole run leaves."""

from __future__ import annotations

import stat
from collections.abc import Callable, Collection, Iterable
from functools import cached_property
from itertools import islice
from typing import Literal

from msgspec.structs import replace

from sideeye.diagnose.content_diff import content_diff
from sideeye.model.content import EMPTY, Content
from sideeye.model.finding import Consequence, Entry
from sideeye.model.text import decoded, shown
from sideeye.model.tree import ROOT, Inode, Kind, Tree, join, lineage, same_value

_DIFFED_PATHS_MAX = 32
_SEARCHED_ENTRIES_MAX = 20_000
_ENTRY_KINDS: dict[Kind, Literal["file", "directory", "symlink"]] = {
    Kind.FILE: "file",
    Kind.DIRECTORY: "directory",
    Kind.SYMLINK: "symlink",
}

_Survival = Literal["yes", "no", "not_applicable", "unknown"]


def consequences(
    initial: Tree,
    final: Tree,
    crashed: Tree,
    *,
    is_scratch: Callable[[bytes], bool],
    first: Collection[bytes] = (),
    most: int = 256,
    show_private: bool = False,
) -> tuple[tuple[Consequence, ...], bool]:
    """The paths that differ from the old or the new state, worst first, and whether more do."""
    changed = initial.changed_paths(crashed)
    ranked = []
    for path in changed | final.changed_paths(crashed):
        old, new, left = initial.at(path), final.at(path), crashed.at(path)
        is_old, is_new = same_value(left, old), same_value(left, new)
        if not (is_old and is_new):
            temporary = old is None and new is None
            ranked.append((path not in first, is_scratch(path), temporary, is_old or is_new, path))
    ranked.sort()
    copies = _Copies(crashed, changed)
    found = []
    for index, (_, scratch, _, _, path) in enumerate(ranked[:most]):
        item = _consequence(path, initial, final, copies, scratch)
        if not show_private and any(_is_private(tree, path) for tree in (initial, final, crashed)):
            item = replace(item, private=True)
        elif index < _DIFFED_PATHS_MAX:
            old, new, left = initial.at(path), final.at(path), crashed.at(path)
            item = replace(
                item, diff_from_old=_diff(old, left), diff_from_new=_diff(new, left, old)
            )
        found.append(item)
    return tuple(found), len(ranked) > most


def _is_private(tree: Tree, path: bytes) -> bool:
    """The state directory's own mode does not count: every temporary directory is 0700."""
    node = tree.at(path)
    if node is None or node.kind is not Kind.FILE:
        return False
    parents = (tree.at(parent) for parent in islice(lineage(path), 1, None))
    closed = any(parent and not parent.mode & (stat.S_IXGRP | stat.S_IXOTH) for parent in parents)
    return closed or not node.mode & (stat.S_IRGRP | stat.S_IROTH)


class _Copies:
    """Finds given bytes in a tree: among the paths that changed, then in a bounded walk."""

    def __init__(self, tree: Tree, changed: Collection[bytes]) -> None:
        self.tree = tree
        self._changed = changed

    def find(self, old: Inode | None, but: bytes) -> tuple[_Survival, bytes | None]:
        if old is None:
            return "not_applicable", None
        if old.kind is not Kind.FILE or not old.content.size:
            return "unknown", None
        if path := self._holder(self._among_changed, old.content, but):
            return "yes", path
        files, complete = self._among_all
        if path := self._holder(files, old.content, but):
            return "yes", path
        return "no" if complete else "unknown", None

    @staticmethod
    def _holder(
        files: dict[int, list[tuple[bytes, Content]]], wanted: Content, but: bytes
    ) -> bytes | None:
        same_size = files.get(wanted.size, ())
        return min(
            (path for path, held in same_size if path != but and held == wanted), default=None
        )

    @cached_property
    def _among_changed(self) -> dict[int, list[tuple[bytes, Content]]]:
        return _by_size((path, self.tree.at(path)) for path in self._changed)

    @cached_property
    def _among_all(self) -> tuple[dict[int, list[tuple[bytes, Content]]], bool]:
        # The list grows as it is read, which makes this a breadth-first walk.
        seen = [(b"", self.tree[ROOT])]
        for path, node in seen:
            entries = islice(node.entries.items(), _SEARCHED_ENTRIES_MAX + 1 - len(seen))
            seen.extend([(join(path, name), self.tree[inode]) for name, inode in entries])
            if len(seen) > _SEARCHED_ENTRIES_MAX:
                # Which entries were reached depends on hash order, and a report must not.
                return {}, False
        return _by_size(seen), True


def _by_size(nodes: Iterable[tuple[bytes, Inode | None]]) -> dict[int, list[tuple[bytes, Content]]]:
    files: dict[int, list[tuple[bytes, Content]]] = {}
    for path, node in nodes:
        if node is not None and node.kind is Kind.FILE:
            files.setdefault(node.content.size, []).append((path, node.content))
    return files


def _consequence(
    path: bytes, initial: Tree, final: Tree, copies: _Copies, scratch: bool
) -> Consequence:
    old, new, left = initial.at(path), final.at(path), copies.tree.at(path)
    survival, holder = copies.find(old, but=path)
    return Consequence(
        path=decoded(path),
        before=_entry(old),
        completed=_entry(new),
        crashed=_entry(left),
        pre_existing=old is not None,
        declared_scratch=scratch,
        old_bytes_elsewhere=survival,
        old_bytes_at=None if holder is None else decoded(holder),
        matches="old" if same_value(left, old) else "new" if same_value(left, new) else None,
    )


def _entry(node: Inode | None) -> Entry | None:
    if node is None:
        return None
    return Entry(kind=_ENTRY_KINDS.get(node.kind, "other"), size=node.content.size)


def _diff(source: Inode | None, left: Inode | None, previous: Inode | None = None) -> str | None:
    if source is None or same_value(source, left):
        return None
    if left is not None and source.kind is left.kind is Kind.SYMLINK:
        return f"points to {shown(left.content.read())} in place of {shown(source.content.read())}"
    if source.kind is not Kind.FILE or (left is not None and left.kind is not Kind.FILE):
        return None
    if left is not None and left.content.size:
        return content_diff(source.content, left.content)
    # Of a file that is gone, the part that the operation changed tells most.
    news = source.content.first_difference(previous.content) if previous else None
    return content_diff(source.content, EMPTY, news if news and news < source.content.size else 0)
