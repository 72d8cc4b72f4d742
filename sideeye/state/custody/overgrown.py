"""Get entries out of a rebuild's way, however deep, many or large they are.

A modest set is copied aside. Any other is moved, which takes no room and reads nothing.
"""

from __future__ import annotations

import os
import stat
from collections.abc import Collection
from contextlib import suppress

from sideeye.linux.descriptor import Descriptor
from sideeye.model.refusal import Refused
from sideeye.model.tree import join, lineage
from sideeye.state.custody.aside import Kept, copy_aside, new_place
from sideeye.state.durable import sync_directory
from sideeye.state.failures import unwritable
from sideeye.state.handles import (
    DIRECTORY_HANDLE,
    Cursor,
    fresh_name,
    open_real_directory,
    widen,
)
from sideeye.state.mounts import Mounts
from sideeye.state.reading import data_size, walk
from sideeye.state.site.drift import LISTED_DEPTH_MAX, LISTED_MAX
from sideeye.state.site.removal import remove_path
from sideeye.state.site.site import Site

_COPIED_BYTES_MAX = 256 << 20
_FOLDED_DEPTH = 64
_FOLDED_ENTRIES_MAX = 1_000_000


def set_aside(home: str, site: Site, paths: Collection[bytes]) -> Kept | None:
    """`paths` may stop short at the bounds of a listing. What lies below is then kept too."""
    paths = sorted(set(paths) - {b""})
    if not paths:
        return None
    Mounts(site.path).require_none()
    if _is_modest(site.path, paths):
        with suppress(Refused):
            return copy_aside(home, site.path, paths)
    site.forget()
    name = fresh_name("sideeye-kept-")
    try:
        with Descriptor(open_real_directory(site.path)) as fd:
            moved = _gather(fd, os.fsencode(name), paths)
        return _carry_out(home, site, name, moved)
    except OSError as error:
        raise unwritable(site.path, b"", error) from error


def _is_modest(state: str, paths: Collection[bytes]) -> bool:
    if len(paths) >= LISTED_MAX or any(path.count(b"/") + 1 >= LISTED_DEPTH_MAX for path in paths):
        return False
    size = 0
    with suppress(OSError), Descriptor(open_real_directory(state)) as fd, Cursor(fd) as cursor:
        for path in paths:
            with suppress(OSError), cursor.handle(path) as handle:
                size += data_size(os.fstat(handle))
    return size <= _COPIED_BYTES_MAX


def _gather(root_fd: int, name: bytes, paths: Collection[bytes]) -> tuple[bytes, ...]:
    """Move the topmost of `paths` to the same paths below a new directory in the state."""
    wanted, moved, made = set(paths), [], {b""}
    tops = (path for path in paths if wanted.isdisjoint(set(lineage(path)) - {path}))
    widen(root_fd)
    os.mkdir(name, 0o700, dir_fd=root_fd)
    with Cursor(root_fd) as source, Cursor(root_fd) as target:
        for path in tops:
            with suppress(FileNotFoundError, NotADirectoryError), source.handle(path) as handle:
                for above in sorted(set(lineage(path)) - {path} - made):
                    directory_fd, last = target.parent(join(name, above))
                    os.mkdir(last, 0o700, dir_fd=directory_fd)
                    made.add(above)
                _move(handle, source.parent(path), target.parent(join(name, path)))
                moved.append(path)
    return tuple(moved)


def _move(handle: int, old: tuple[int, bytes], new: tuple[int, bytes]) -> None:
    widen(old[0])
    if stat.S_ISDIR(os.fstat(handle).st_mode):
        widen(handle)
    os.rename(old[1], new[1], src_dir_fd=old[0], dst_dir_fd=new[0])


def _carry_out(home: str, site: Site, name: str, moved: tuple[bytes, ...]) -> Kept:
    """To the best place that will take it. The last is the state itself."""
    gathered = os.path.join(site.path, name)
    with suppress(OSError, Refused):
        return Kept(_renamed(gathered, new_place(home)), moved)
    # Copying comes before a place beside the state, since it gives the rebuild room.
    with suppress(OSError, Refused):
        if copy := _copy_folded(home, gathered):
            remove_path(gathered)
            return Kept(copy.place, moved)
    with suppress(OSError):
        return Kept(_renamed(gathered, os.path.join(os.path.dirname(site.path), name)), moved)
    site.spared.add(os.fsencode(name))
    return Kept(gathered, moved)


def _renamed(path: str, place: str) -> str:
    os.rename(path, place)
    with suppress(OSError):
        sync_directory(os.path.dirname(place))
    return place


def _copy_folded(home: str, top: str) -> Kept | None:
    """None if it would not fit. A directory that lies too deep moves to the top."""
    import shutil

    # The data passes through a store, so it needs its room twice.
    room = shutil.disk_usage(home).free // 2
    with Descriptor(os.open(top, DIRECTORY_HANDLE)) as fd, Cursor(fd) as cursor:
        folds = 0
        while True:
            paths, size, deep = [], 0, []
            for path, status in walk(fd, depth=_FOLDED_DEPTH):
                paths.append(path)
                size += data_size(status)
                if size > room or len(paths) > _FOLDED_ENTRIES_MAX:
                    return None
                if stat.S_ISDIR(status.st_mode) and path.count(b"/") + 1 == _FOLDED_DEPTH:
                    deep.append(path)
            if not deep:
                return copy_aside(home, top, paths)
            for path in deep:
                folds += 1
                name = b"%b-deep-%d" % (os.fsencode(os.path.basename(top)), folds)
                with cursor.handle(path) as handle:
                    _move(handle, cursor.parent(path), (fd, name))
