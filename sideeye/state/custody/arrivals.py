"""What the operation moved into the state from outside: saved on arrival, and returned."""

from __future__ import annotations

import os
import time
from contextlib import suppress
from hashlib import sha256

from immutables import Map
from msgspec.structs import replace

from sideeye.linux import libc
from sideeye.linux.descriptor import Descriptor
from sideeye.model.content import Content
from sideeye.model.tree import ROOT, Inode, InodeId, Kind, Tree
from sideeye.state.custody.aside import Kept, move_aside
from sideeye.state.custody.records import ARRIVAL_PREFIX, Record
from sideeye.state.durable import sync_directory, sync_tree
from sideeye.state.failures import unwritable
from sideeye.state.handles import DIRECTORY_HANDLE, loosened, open_child, open_real_directory
from sideeye.state.site.drift import Comparison
from sideeye.state.site.rebuild import PARKED_PREFIX, write_tree
from sideeye.state.site.removal import remove_path
from sideeye.state.store.pack import Pack
from sideeye.state.store.snapshot import Header, Snapshot, SnapshotWriter


def save_arrival(record: Record, outside_path: bytes, tree: Tree, inode: InodeId) -> None:
    """Saved as a tree whose top directory holds just the arrival, under its old name."""
    writer = SnapshotWriter(record.directory, Header(outside_path))
    alone = _alone(tree, inode, os.path.basename(outside_path), writer.pack)
    writer.commit(alone, f"{ARRIVAL_PREFIX}{time.time_ns():020}", durably=True)
    record.make_lasting()


def _alone(tree: Tree, top: InodeId, name: bytes, pack: Pack) -> Tree:
    holder = Inode(Kind.DIRECTORY, 0o700, os.geteuid(), os.getegid(), entries=Map({name: top}))
    table = {ROOT: holder}
    pending = [(top, (ROOT, name))]
    while pending:
        inode, link = pending.pop()
        node = table.get(inode)
        if node is None:
            node = replace(tree[inode], links=())
            if node.kind is Kind.FILE:
                node = replace(node, content=_copied(node.content, pack))
            pending.extend((child, (inode, entry)) for entry, child in node.entries.items())
        table[inode] = replace(node, links=(*node.links, link))
    return Tree.of(table)


def _copied(content: Content, pack: Pack) -> Content:
    blocks = (
        (index, pack.block(block.read(), tuple(each[:2] for each in block.extents), block.digest))
        for index, block in content.blocks()
    )
    return Content.from_blocks(content.size, blocks)


def return_arrivals(record: Record) -> list[Kept]:
    """Latest first, so that of two from one path the original ends up there.

    Returns what had taken their places and was moved aside.
    """
    kept = []
    for path in reversed(record.files(ARRIVAL_PREFIX)):
        snapshot = Snapshot(path)
        outside = os.fsdecode(snapshot.header.path)
        try:
            kept += _return(record.home, outside, snapshot.tree(), _staging_name(path))
            os.unlink(path)
            sync_directory(record.directory)
        except OSError as error:
            raise unwritable(outside, b"", error) from error
    return kept


def _staging_name(saved_at: str) -> str:
    """The same each time, so that what a killed attempt left beside the user's files is found."""
    return PARKED_PREFIX + sha256(os.fsencode(saved_at)).hexdigest()[:16]


def _return(home: str, outside: str, tree: Tree, staging_name: str) -> list[Kept]:
    directory, name = os.path.split(outside)
    staging = os.path.join(directory, staging_name)
    with Descriptor(open_real_directory(directory, create=True)) as fd:
        if os.path.lexists(staging):
            remove_path(staging)
        if _is_there(outside, fd, tree):
            sync_directory(directory)
            return []
        try:
            write_tree(tree, staging)
            with Descriptor(os.open(staging, DIRECTORY_HANDLE)) as staging_fd:
                sync_tree(staging_fd, tree)
                kept = [move_aside(home, outside)] if os.path.lexists(outside) else []
                _move_out(staging_fd, os.fsencode(name), fd, tree)
        finally:
            with suppress(OSError):
                remove_path(staging)
    sync_directory(directory)
    return kept


def _is_there(outside: str, directory_fd: int, tree: Tree) -> bool:
    """The operation may have moved it back itself."""
    comparison = Comparison(
        os.path.dirname(outside), directory_fd, tree, since_ns=libc.file_clock_ns()
    )
    return os.path.lexists(outside) and comparison.entry_matches(*tree[ROOT].entries)


def _move_out(staging_fd: int, name: bytes, directory_fd: int, tree: Tree) -> None:
    is_directory = tree[tree[ROOT].entries[name]].kind is Kind.DIRECTORY
    with Descriptor(open_child(staging_fd, name)) as fd, loosened(fd, 0o200 if is_directory else 0):
        os.rename(name, name, src_dir_fd=staging_fd, dst_dir_fd=directory_fd)
