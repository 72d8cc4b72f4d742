"""The rule for converted files: once an old file's bytes are nowhere, its successors are whole."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence

from sideeye.judge.files.holders import Holders
from sideeye.judge.files.sqlite import is_database
from sideeye.judge.files.successors import conversions
from sideeye.judge.files.values import same_at
from sideeye.model.content import Content
from sideeye.model.effects import FailedSync
from sideeye.model.op import Op
from sideeye.model.recording import Recording
from sideeye.model.text import shown
from sideeye.model.tree import Inode, Kind, Tree
from sideeye.model.violation import Rule, Violation


class Converted:
    """Starts at the final tree, and is told of each change on the way to a world."""

    def __init__(
        self,
        initial: Tree,
        final: Tree,
        ops: Sequence[Op],
        removed: Mapping[bytes, Content],
        created: Mapping[bytes, Content],
    ) -> None:
        found = conversions(initial, final, ops, removed, created)
        self._final, self._removals = final, found.removals
        self._sources = found.sources
        self._old = {source: removed[source].digest for source in found.removals}
        self._new = {path: created[path].digest for path in found.sources}
        self._databases = {path for path in found.sources if is_database(final.at(path))}
        self._absent = set(found.removals)
        self._differing: set[bytes] = set()
        watched = [*map(removed.__getitem__, self._old), *map(created.__getitem__, self._new)]
        self._holders = Holders(watched if found.sources else (), final)

    def __bool__(self) -> bool:
        return bool(self._sources)

    def change(self, path: bytes, was: Inode | None, now: Inode | None) -> None:
        self._holders.change(path, was, now)
        if path in self._old:
            (self._absent.discard if now else self._absent.add)(path)
        elif path in self._new:
            is_new = now is not None and now.content.digest == self._new[path]
            (self._differing.discard if is_new else self._differing.add)(path)

    def violations(self, tree: Tree, run: Recording | None) -> Iterator[Violation]:
        """`run` is the real run that left a live world."""
        nowhere, lost = self._holders.nowhere, set[bytes]()
        suspects = (p for p in self._differing | self._databases if self._sources[p] & self._absent)
        for path in sorted(suspects):
            for source in sorted(self._sources[path] & self._absent - lost):
                if self._old[source] in nowhere and not self._is_whole(tree, path, source, run):
                    lost.add(source)
                    yield _describe(source, path, tree.at(path))

    def _is_whole(self, tree: Tree, path: bytes, source: bytes, run: Recording | None) -> bool:
        final, removal, inode = self._final, self._removals[source], self._final.find(path)
        assert inode is not None
        new, then = final[inode].content, removal.tree[inode].content
        node = tree.at(path)
        if path in self._databases and node is not None:
            # One that takes further commits has no one value to be held to.
            was_in_place = then.size and removal.tree.find(path) == inode
            if same_at(tree, final, path) or (
                was_in_place and not same_at(removal.tree, final, path)
            ):
                return True
        elif self._new[path] not in self._holders.nowhere:
            return True
        is_plain = path not in self._databases
        if then != new and is_plain and (not then.size or inode in removal.unfinished):
            return False
        if run is not None and _went_well_until_removal(run, source):
            return True  # It is as whole as in the recording, though its bytes may vary.
        if then == new or not is_plain:
            return False
        # It was closed or synced before the removal, and the operation went on to use it.
        if not new.starts_with(then):
            return node is not None and node.content.size > 0
        names = (path, *removal.tree.paths(inode))
        return any((n := tree.at(name)) and n.content.starts_with(then) for name in names)


def _went_well_until_removal(run: Recording, source: bytes) -> bool:
    if any(isinstance(effect, FailedSync) for op in run.ops for effect in op.effects):
        return False
    failure = next((point for point, op in enumerate(run.ops) if op.injected), None)
    if failure is None:
        return True
    tree = run.initial
    for op in run.ops[:failure]:
        tree = op.apply(tree)
    inode = run.initial.find(source)
    return inode is not None and not tree.paths(inode)


def _describe(source: bytes, path: bytes, node: Inode | None) -> Violation:
    is_empty = node is not None and node.kind is Kind.FILE and not node.content.size
    state = "is missing" if node is None else "is empty" if is_empty else "is not whole"
    text = f"{shown(source)} is gone, and {shown(path)} {state}"
    return Violation(Rule.LOST, source, text, successor=path, unknown_value=not is_empty)
