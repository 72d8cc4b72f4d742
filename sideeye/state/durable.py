"""Writes that survive a power cut. Errors are left to the caller, as OSError."""

from __future__ import annotations

import errno
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import islice
from typing import BinaryIO

from sideeye.linux import libc
from sideeye.linux.descriptor import Descriptor
from sideeye.model.define import AnyPath
from sideeye.model.tree import Kind, Tree
from sideeye.state.handles import LISTABLE, Cursor, fresh_name, reopen

TEMPORARY_PREFIX = ".sideeye-partial-"
_SEPARATE_SYNCS_MAX = 64


def write_file(path: AnyPath, data: bytes) -> None:
    """After a crash `path` is as before or complete; after the return it is complete."""
    with streamed_file(path) as file:
        file.write(data)


@contextmanager
def streamed_file(path: AnyPath, mode: int = 0o666) -> Iterator[BinaryIO]:
    """`path` appears, whole and synced, only when the block ends without an exception."""
    directory = os.path.dirname(path) or "."
    temporary = os.path.join(directory, fresh_name(TEMPORARY_PREFIX))
    try:
        with open(os.open(temporary, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode), "wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        os.rename(temporary, path)
    except BaseException:
        with suppress(OSError):
            os.unlink(temporary)
        raise
    sync_directory(directory)


def write_all(fd: int, data: bytes, offset: int) -> None:
    written = 0
    while written < len(data):
        written += os.pwrite(fd, data[written:], offset + written)


def sync_directory(path: AnyPath) -> None:
    with Descriptor(os.open(path, LISTABLE)) as fd:
        _sync(fd)


def sync_upwards(path: str, top: str) -> None:
    """Make the names on the way from `top` down to the directory `path` durable, and its own."""
    sync_directory(path)
    while path not in (top, "/"):
        path = os.path.dirname(path)
        with suppress(PermissionError):
            sync_directory(path)


def sync_tree(root_fd: int, tree: Tree) -> None:
    """Make a directory that shows `tree` durable.

    syncfs is one call, but it waits for everyone else's writes too, so small trees do without.
    """
    nodes = list(islice(tree.walk(), _SEPARATE_SYNCS_MAX + 1))
    if len(nodes) > _SEPARATE_SYNCS_MAX or not all(
        # What cannot be opened without a chmod cannot be synced with its right mode.
        node.mode & 0o400 and (node.kind is not Kind.DIRECTORY or node.mode & 0o100)
        for _, _, node in nodes
    ):
        with Descriptor(reopen(root_fd, LISTABLE)) as fd:
            libc.call("syncfs", fd)
        return
    with Cursor(root_fd) as cursor:
        for path, _, node in nodes:
            if node.kind in (Kind.FILE, Kind.DIRECTORY):
                with cursor.handle(path) as handle, Descriptor(reopen(handle, os.O_RDONLY)) as fd:
                    _sync(fd)


def _sync(fd: int) -> None:
    try:
        os.fsync(fd)
    except OSError as error:
        # Some network and FUSE filesystems cannot sync a directory.
        if error.errno != errno.EINVAL:
            raise
