"""Keep what would otherwise be destroyed, in a lasting place beside the restore records."""

from __future__ import annotations

import errno
import os
import sys
import time
from collections.abc import Iterable

from msgspec import Struct

from sideeye.linux.descriptor import Descriptor
from sideeye.model.options import Limits
from sideeye.model.tree import ROOT, Tree
from sideeye.state.custody.homes import make_private
from sideeye.state.durable import sync_directory, sync_tree
from sideeye.state.failures import unreadable, unstorable
from sideeye.state.handles import DIRECTORY_HANDLE, fresh_name, open_real_directory
from sideeye.state.mounts import Mounts
from sideeye.state.site.rebuild import write_tree
from sideeye.state.site.scan import Scan
from sideeye.state.store.store import Store

_UNLIMITED = Limits(state_bytes=sys.maxsize, entries=sys.maxsize, depth=sys.maxsize)


class Kept(Struct, frozen=True):
    place: str
    paths: tuple[bytes, ...]
    """Relative to `place`, as they were to the state."""


def copy_aside(home: str, state: str, paths: Iterable[bytes]) -> Kept | None:
    """Copy these entries, and the directories above them. None if none of them exists."""
    wanted = set(paths) - {b""}
    with_parents = set()
    for path in wanted:
        while path and path not in with_parents:
            with_parents.add(path)
            path = path.rpartition(b"/")[0]
    if not wanted:
        return None
    Mounts(state).require_none()
    try:
        root = Descriptor(open_real_directory(state))
    except (FileNotFoundError, NotADirectoryError):
        return None
    except OSError as error:
        raise unreadable(state, b"", error) from error
    with root as fd, Store(make_private(home, "kept")) as store:
        tree = Scan(state, fd, store.pack, _UNLIMITED, only=with_parents).run()
        store.pack.verify()
        present = tuple(sorted(path for path in wanted if tree.find(path) is not None))
        return Kept(write_aside(home, tree), present) if present else None


def write_aside(home: str, tree: Tree) -> str:
    place = new_place(home)
    tree = tree.edit(ROOT, mode=0o700, uid=os.geteuid(), gid=os.getegid(), xattrs=())
    write_tree(tree, place)
    try:
        with Descriptor(os.open(place, DIRECTORY_HANDLE)) as fd:
            sync_tree(fd, tree)
        sync_directory(os.path.dirname(place))
    except OSError as error:
        raise unstorable(place, error) from error
    return place


def move_aside(home: str, path: str) -> Kept:
    """For an entry outside the state. On another filesystem it gets a new name where it is."""
    directory, name = os.path.split(path)
    place = new_place(home)
    try:
        os.mkdir(place, 0o700)
        try:
            os.rename(path, os.path.join(place, name))
            sync_directory(place)
        except OSError as error:
            if error.errno not in (errno.EXDEV, errno.EACCES):
                raise
            os.rmdir(place)
            place, name = directory, fresh_name("sideeye-kept-")
            os.rename(path, os.path.join(place, name))
        sync_directory(os.path.join(home, "kept"))
    except OSError as error:
        raise unstorable(path, error) from error
    return Kept(place, (os.fsencode(name),))


def new_place(home: str) -> str:
    return os.path.join(make_private(home, "kept"), fresh_name(time.strftime("%Y%m%d-%H%M%S-")))
