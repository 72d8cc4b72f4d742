"""Reach files through directory descriptors, never through a symlink.

A command may leave a file or directory that its own owner cannot open. The owner may still chmod
it, so such a mode is loosened for as long as it is in the way.
"""

from __future__ import annotations

import errno
import os
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from sideeye.linux.descriptor import Descriptor

HANDLE = os.O_PATH | os.O_NOFOLLOW
DIRECTORY_HANDLE = HANDLE | os.O_DIRECTORY
LISTABLE = os.O_RDONLY | os.O_DIRECTORY


class OtherDevice(OSError):
    """A walk reached a mount or a btrfs subvolume, at `filename`."""

    def __init__(self, path: bytes) -> None:
        super().__init__(errno.EXDEV, "it is a mount or a subvolume", path)


def by_fd(fd: int) -> str:
    """A path to the very inode that is open, be it a symlink. It works for O_PATH too."""
    return f"/proc/self/fd/{fd}"


def fresh_name(prefix: str) -> str:
    return prefix + os.urandom(8).hex()


def widen(fd: int, bits: int = stat.S_IRWXU) -> int | None:
    """Give the owner `bits`, if that is us and we need them. Returns the mode it replaced."""
    user = os.geteuid()
    if user == 0:
        return None
    status = os.fstat(fd)
    if status.st_uid != user or status.st_mode & bits == bits:
        return None
    mode = stat.S_IMODE(status.st_mode)
    os.chmod(by_fd(fd), mode | bits)
    return mode


@contextmanager
def loosened(fd: int, bits: int = stat.S_IRWXU) -> Iterator[None]:
    mode = widen(fd, bits)
    try:
        yield
    finally:
        if mode is not None:
            os.chmod(by_fd(fd), mode)


def open_child(directory_fd: int, name: bytes, flags: int = HANDLE) -> int:
    try:
        return os.open(name, flags, dir_fd=directory_fd)
    except PermissionError:
        with loosened(directory_fd, stat.S_IXUSR):
            return os.open(name, flags, dir_fd=directory_fd)


def reopen(fd: int, flags: int, *, force: bool = True) -> int:
    """Open an inode for real, leaving its atime alone where the kernel allows (to its owner)."""
    try:
        return os.open(by_fd(fd), flags | os.O_NOATIME)
    except PermissionError:
        with loosened(fd, stat.S_IRUSR | stat.S_IWUSR if force else 0):
            return os.open(by_fd(fd), flags)


def open_real_directory(path: str, *, create: bool = False) -> int:
    """A handle on a directory whose absolute path holds no symlink; otherwise ELOOP."""
    with suppress(FileNotFoundError, NotADirectoryError):
        fd = os.open(path, DIRECTORY_HANDLE)
        if os.readlink(by_fd(fd)) == path:
            return fd
        os.close(fd)
    current, reached = Descriptor(os.open("/", DIRECTORY_HANDLE)), ""
    for name in filter(None, path.split("/")):
        reached += "/" + name
        if create:
            with suppress(FileExistsError):
                os.mkdir(name, dir_fd=current.fd)
        current = Descriptor(os.open(name, HANDLE, dir_fd=current.fd))
        mode = os.fstat(current.fd).st_mode
        if not stat.S_ISDIR(mode):
            code = errno.ELOOP if stat.S_ISLNK(mode) else errno.ENOTDIR
            raise OSError(code, os.strerror(code), reached)
    with current as fd:
        return os.dup(fd)


class Cursor:
    """Resolves paths below one directory, keeping the directories of the last path open."""

    def __init__(self, root_fd: int) -> None:
        self.root_fd = root_fd
        self._names: list[bytes] = []
        self._fds: list[int] = []

    def __enter__(self) -> Cursor:
        return self

    def __exit__(self, *_: object) -> None:
        self._retreat(0)

    def parent(self, path: bytes) -> tuple[int, bytes]:
        """The directory that holds `path`, lent until the next call, and the name in it."""
        *names, last = path.split(b"/")
        if names != self._names:
            self._move(names)
        return self._fds[-1] if self._fds else self.root_fd, last

    def handle(self, path: bytes) -> Descriptor:
        return Descriptor(open_child(*self.parent(path)) if path else os.dup(self.root_fd))

    def _move(self, names: list[bytes]) -> None:
        shared = 0
        for wanted, held in zip(names, self._names, strict=False):
            if wanted != held:
                break
            shared += 1
        self._retreat(shared)
        for name in names[shared:]:
            above = self._fds[-1] if self._fds else self.root_fd
            self._fds.append(open_child(above, name, DIRECTORY_HANDLE))
            self._names.append(name)

    def _retreat(self, depth: int) -> None:
        del self._names[depth:]
        while len(self._fds) > depth:
            os.close(self._fds.pop())
