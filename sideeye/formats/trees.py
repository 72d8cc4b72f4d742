"""Trees as the manifest lists them, and back. A listed path cannot lead out of its tree."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any

from immutables import Map
from msgspec.structs import replace

from sideeye.formats.chunks import ChunkReader, ChunkTable, Damaged
from sideeye.formats.manifest import StoredEntry, StoredNode, TreeChanges, name_bytes, name_text
from sideeye.model.options import Limits
from sideeye.model.refusal import Reason, refuse
from sideeye.model.tree import ROOT, Inode, InodeId, Kind, Tree

Entries = Mapping[str, StoredEntry]

_PATH_MAX = 4096
_TIME_NS_MAX = 2**63 * 10**9


def stored_node(node: Inode, table: ChunkTable) -> StoredNode:
    return StoredNode(**_node_fields(node, table))


def stored_tree(tree: Tree, table: ChunkTable) -> dict[str, StoredEntry]:
    entries = (_entry(path, inode, node, table) for path, inode, node in tree.walk())
    return {entry.path: entry for entry in entries}


def stored_changes(tree: Tree, initial: Tree, listed: Entries, table: ChunkTable) -> TreeChanges:
    """`listed` is `stored_tree(initial)`."""
    removed, entries = [], []
    for path in sorted(initial.changed_paths(tree)):
        inode = tree.find(path)
        if inode is not None:
            entry = _entry(path, inode, tree[inode], table)
            if entry != listed.get(entry.path):
                entries.append(entry)
        elif name_text(path) in listed:
            removed.append(name_text(path))
    return TreeChanges(removed=tuple(removed), entries=tuple(entries))


def by_path(entries: Iterable[StoredEntry]) -> dict[str, StoredEntry]:
    listed: dict[str, StoredEntry] = {}
    for entry in entries:
        if listed.setdefault(entry.path, entry) is not entry:
            raise Damaged(f"it lists {entry.path} twice")
    return listed


def with_changes(initial: Entries, changes: TreeChanges) -> Entries:
    removed = set(changes.removed)
    kept = {path: entry for path, entry in initial.items() if path not in removed}
    return kept | by_path(changes.entries)


def is_plain_name(name: bytes) -> bool:
    return name not in (b"", b".", b"..") and b"/" not in name and b"\0" not in name


class TreeReader:
    """Builds the trees of one archive, which share the nodes that they have in common."""

    def __init__(self, chunks: ChunkReader, limits: Limits, subject: str) -> None:
        self._chunks = chunks
        self._limits = limits
        self._subject = subject
        self._nodes: dict[StoredEntry, Inode] = {}

    def tree(self, entries: Entries) -> Tree:
        self._require_limits(entries)
        root = entries.get("")
        if root is None or root.kind is not Kind.DIRECTORY or root.inode != ROOT:
            raise Damaged("a tree has no top directory")
        inodes = {ROOT: self.node(root)}
        directories = {b"": ROOT}
        children: dict[InodeId, dict[bytes, InodeId]] = {ROOT: {}}
        named = {name_bytes(path): entry for path, entry in entries.items() if path}
        for path, entry in sorted(named.items(), key=lambda item: item[0]):
            above, _, name = path.rpartition(b"/")
            if above not in directories or path.startswith(b"/") or not is_plain_name(name):
                raise Damaged(f"its entry {entry.path} points outside the state")
            parent = directories[above]
            children[parent][name] = entry.inode
            inodes[entry.inode] = self._linked(entry, (parent, name), inodes.get(entry.inode))
            if entry.kind is Kind.DIRECTORY:
                directories[path], children[entry.inode] = entry.inode, {}
        for inode, names in children.items():
            inodes[inode] = replace(inodes[inode], entries=Map(names))
        return Tree.of(inodes)

    def node(self, stored: StoredNode) -> Inode:
        content = self._chunks.content(stored)
        xattrs = tuple((name_bytes(name), value) for name, value in stored.xattrs)
        if (
            max(abs(stored.mtime_ns), abs(stored.atime_ns)) >= _TIME_NS_MAX
            or any(b"\0" in name for name, _ in xattrs)
            or (stored.kind is Kind.SYMLINK and not 0 < content.size < _PATH_MAX)
            or (stored.kind is Kind.SYMLINK and b"\0" in content.read())
        ):
            raise Damaged("it lists a time, an xattr or a link target that no file can have")
        return Inode(
            stored.kind,
            mode=stored.mode,
            uid=stored.uid,
            gid=stored.gid,
            mtime_ns=stored.mtime_ns,
            atime_ns=stored.atime_ns,
            content=content,
            xattrs=xattrs,
            device=stored.device,
            stamped=stored.stamped,
        )

    def _linked(self, entry: StoredEntry, link: tuple[InodeId, bytes], seen: Inode | None) -> Inode:
        if seen is not None:
            if Kind.DIRECTORY in (entry.kind, seen.kind):
                raise Damaged(f"its entry {entry.path} is a hard link to a directory")
            return replace(seen, links=(*seen.links, link))
        node = self._nodes.get(entry)
        if node is None or node.links != (link,):
            node = self._nodes[entry] = replace(self.node(entry), links=(link,))
        return node

    def _require_limits(self, entries: Entries) -> None:
        files = {entry.inode: entry.blocks for entry in entries.values()}
        measured = {
            "entries": len(entries) - 1,
            "depth": max((name_bytes(path).count(b"/") for path in entries), default=0),
            "state_bytes": sum(
                end - start
                for blocks in files.values()
                for block in blocks
                for start, end in block.runs
            ),
        }
        for limit, amount in measured.items():
            if amount > getattr(self._limits, limit):
                raise refuse(
                    Reason.STATE_TREE_TOO_LARGE,
                    f"{self._subject} holds a state with {limit} {amount:,}, "
                    f"over the limit of {getattr(self._limits, limit):,}",
                    f"if you trust the file, pass --limit {limit}={amount}",
                )


def _entry(path: bytes, inode: InodeId, node: Inode, table: ChunkTable) -> StoredEntry:
    return StoredEntry(path=name_text(path), inode=inode, **_node_fields(node, table))


def _node_fields(node: Inode, table: ChunkTable) -> dict[str, Any]:
    return {
        "size": node.content.size,
        "blocks": table.add(node.content).blocks,
        "kind": node.kind,
        "mode": node.mode,
        "uid": node.uid,
        "gid": node.gid,
        "mtime_ns": node.mtime_ns,
        "atime_ns": node.atime_ns,
        "xattrs": tuple((name_text(name), value) for name, value in node.xattrs),
        "device": node.device,
        "stamped": node.stamped,
    }
