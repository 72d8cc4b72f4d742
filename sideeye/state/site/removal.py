"""Remove a subtree of any depth, following no symlink and entering no mount."""

from __future__ import annotations

import errno
import os
from contextlib import suppress

from sideeye.linux.descriptor import Descriptor
from sideeye.state.handles import DIRECTORY_HANDLE, OtherDevice, fresh_name, widen
from sideeye.state.reading import listing

_OPEN_LEVELS_MAX = 32


def remove_path(path: str) -> None:
    directory, name = os.path.split(os.fsencode(path))
    with suppress(FileNotFoundError), Descriptor(os.open(directory, DIRECTORY_HANDLE)) as fd:
        remove(fd, name, name)


def remove(directory_fd: int, name: bytes, path: bytes) -> None:
    """Remove `name`, if it exists. `path` is what an error calls it."""
    _remove(directory_fd, name, path, None, 0)


def _remove(directory_fd: int, name: bytes, path: bytes, top_fd: int | None, level: int) -> None:
    if _unlinked(directory_fd, name, path):
        return
    with Descriptor(os.open(name, DIRECTORY_HANDLE, dir_fd=directory_fd)) as fd:
        if os.fstat(fd).st_dev != os.fstat(directory_fd).st_dev:
            raise OtherDevice(path)
        # rmdir says EBUSY for a mount point before it looks inside, so it is tried first.
        if _removed_empty(directory_fd, name, path):
            return
        widen(fd)
        if level >= _OPEN_LEVELS_MAX:
            # Hoisted to the top, to be met again there: depth then costs no descriptors.
            os.rename(name, fresh_name("deep-"), src_dir_fd=directory_fd, dst_dir_fd=top_fd)
            return
        seen: set[bytes] = set()
        while children := listing(fd).keys() - seen:
            seen |= children
            for child in children:
                _remove(fd, child, path + b"/" + child, fd if top_fd is None else top_fd, level + 1)
            if top_fd is not None:
                break
    os.rmdir(name, dir_fd=directory_fd)


def _unlinked(directory_fd: int, name: bytes, path: bytes) -> bool:
    try:
        os.unlink(name, dir_fd=directory_fd)
    except FileNotFoundError:
        pass
    except IsADirectoryError:
        return False
    except OSError as error:
        raise OtherDevice(path) if error.errno == errno.EBUSY else error from None
    return True


def _removed_empty(directory_fd: int, name: bytes, path: bytes) -> bool:
    try:
        os.rmdir(name, dir_fd=directory_fd)
    except OSError as error:
        if error.errno in (errno.ENOTEMPTY, errno.EEXIST):
            return False
        raise OtherDevice(path) if error.errno == errno.EBUSY else error from None
    return True
