"""A real filesystem on a loop image, and a power cut: a copy of the image taken while mounted.

The image holds what the filesystem has written to its device, and nothing of its page cache or
running transaction. Mounting the copy replays the journal as a reboot would.
"""

from __future__ import annotations

import ctypes
import fcntl
import os
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from sideeye.model.define import Filesystem
from spike.kernel.steps import run

FILESYSTEMS: tuple[Filesystem, ...] = ("ext4", "xfs", "btrfs")
_MEBIBYTES = {"ext4": 64, "xfs": 300, "btrfs": 128}
# Background initialisation would write to the image while it is being copied.
_MKFS_OPTIONS = {"ext4": ["-b", "4096", "-E", "lazy_itable_init=0,lazy_journal_init=0"]}
_CLONE_NEWNS = 0x20000
_BTRFS_IOC_START_SYNC, _BTRFS_IOC_WAIT_SYNC = 0x80089418, 0x40089416


def enter_private_mounts() -> None:
    """However this process ends, its mounts go with it, and so do their loop devices."""
    if ctypes.CDLL(None, use_errno=True).unshare(_CLONE_NEWNS):
        raise OSError(ctypes.get_errno(), "cannot make a mount namespace")
    _call("mount", "--make-rprivate", "/")


class Disk:
    def __init__(self, filesystem: str, directory: Path) -> None:
        self.filesystem = filesystem
        self.top = directory / "mounted"
        self._blank, self._image = directory / "blank.img", directory / "running.img"
        self.top.mkdir()
        with self._image.open("wb") as image:
            image.truncate(_MEBIBYTES[filesystem] << 20)
        _call(f"mkfs.{filesystem}", "-q", *_MKFS_OPTIONS.get(filesystem, ()), self._image)
        _copy(self._image, self._blank)

    @contextmanager
    def running(self) -> Iterator[None]:
        """A fresh filesystem at `top`."""
        _copy(self._blank, self._image)
        with self.mounted(self._image):
            yield

    @contextmanager
    def mounted(self, image: Path) -> Iterator[None]:
        # mount(8) sets the loop device to detach itself at the unmount.
        _call("mount", "-t", self.filesystem, "-o", "loop", image, self.top)
        try:
            yield
        finally:
            _call("umount", self.top)

    def power_cuts(self) -> dict[str, Path]:
        """Images of now and of two later moments, when other work has caused commits."""
        images = {"at once": self._cut(0)}
        run("put unrelated 1; fsync unrelated", self.top)
        images["after an unrelated fsync"] = self._cut(1)
        self._commit()
        images["after a commit"] = self._cut(2)
        return images

    def _cut(self, number: int) -> Path:
        copy = self._image.with_name(f"cut{number}.img")
        _copy(self._image, copy)
        return copy

    def _commit(self) -> None:
        """Commit metadata without writing back file data, as the periodic commit does."""
        if self.filesystem != "btrfs":
            run("mkdir elsewhere; fsync .", self.top)
            return
        fd = os.open(self.top, os.O_RDONLY)
        try:
            transaction = fcntl.ioctl(fd, _BTRFS_IOC_START_SYNC, bytes(8))
            fcntl.ioctl(fd, _BTRFS_IOC_WAIT_SYNC, transaction)
        finally:
            os.close(fd)


def _copy(image: Path, copy: Path) -> None:
    copy.unlink(missing_ok=True)
    _call("cp", "--sparse=always", image, copy)


def _call(*argv: str | Path) -> None:
    done = subprocess.run(argv, capture_output=True, text=True)
    if done.returncode:
        raise RuntimeError(f"{' '.join(map(str, argv))} failed: {done.stderr.strip()}")
