"""Found files that have a hard link outside the state, as a local git clone's objects do.

A command must not reach the outside file, so the state gets a copy for the run. The original
inode waits under a link in the restore record, and takes its names back at the end.
"""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping

from sideeye.model.tree import InodeId, Tree
from sideeye.state.custody.guards import cannot_put_back
from sideeye.state.custody.records import LINK_PREFIX, Record
from sideeye.state.handles import Cursor, widen
from sideeye.state.site.writing import settle


def hold_links(
    record: Record, state: str, root_fd: int, found: Tree, inodes: Iterable[InodeId]
) -> None:
    with Cursor(root_fd) as cursor:
        for inode in inodes:
            path = found.paths(inode)[0]
            try:
                directory_fd, name = cursor.parent(path)
                held = record.path(f"{LINK_PREFIX}{inode}")
                os.link(name, held, src_dir_fd=directory_fd, follow_symlinks=False)
            except OSError as error:
                why = (
                    "has a hard link outside the state, and cannot be linked into the restore "
                    f"record ({error.strerror})"
                )
                raise cannot_put_back(state, path, why) from error


def give_links_back(record: Record, root_fd: int, found: Tree) -> None:
    """The directory shows `found`, with copies in the originals' places."""
    held = {int(link.rpartition(LINK_PREFIX)[2]): link for link in record.files(LINK_PREFIX)}
    give_names(root_fd, found, held)


def give_names(root_fd: int, tree: Tree, held: Mapping[InodeId, str]) -> None:
    """In a directory that shows `tree`, put the inodes at these links in place of their copies."""
    with Cursor(root_fd) as cursor:
        for inode, link in held.items():
            for directory, name in tree[inode].links:
                with cursor.handle(tree.paths(directory)[0]) as fd:
                    widen(fd)
                    os.unlink(name, dir_fd=fd)
                    os.link(link, name, dst_dir_fd=fd, follow_symlinks=False)
                    settle(fd, tree[directory], is_handle=True, atimes=True, xattrs=False)
