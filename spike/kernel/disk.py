"""A real filesystem on a loop image, and a power cut: the image as it stood after some write.

It holds what the filesystem had written to its device, and nothing of its page cache or running
transaction. Mounting it replays the journal as a reboot would.
"""

from __future__ import annotations

import ctypes
import fcntl
import os
import subprocess
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from sideeye.model.define import Filesystem
from spike.kernel.device import CLONE_NEWNS, Write, logged, read_writes
from spike.kernel.steps import run

FILESYSTEMS: tuple[Filesystem, ...] = ("ext4", "xfs", "btrfs")
_MEBIBYTES = {"ext4": 64, "xfs": 300, "btrfs": 128}
# Background initialisation would add writes that belong to no program.
_MKFS_OPTIONS = {"ext4": ["-b", "4096", "-E", "lazy_itable_init=0,lazy_journal_init=0"]}
_BTRFS_IOC_START_SYNC, _BTRFS_IOC_WAIT_SYNC = 0x80089418, 0x40089416


def enter_private_mounts() -> int:
    """However this process ends, its mounts go with it, and so do their loop devices.

    Returns a descriptor of the namespace that it left.
    """
    outer = os.open("/proc/self/ns/mnt", os.O_RDONLY)
    if ctypes.CDLL(None, use_errno=True).unshare(CLONE_NEWNS):
        raise OSError(ctypes.get_errno(), "cannot make a mount namespace")
    _call("mount", "--make-rprivate", "/")
    return outer


@contextmanager
def new_disk(filesystem: str, outer_mounts: int) -> Iterator[Disk]:
    """The images are in memory, so that no flush waits for a real disk."""
    with TemporaryDirectory(prefix="sideeye-kernel-") as name:
        directory = Path(name)
        _call("mount", "-t", "tmpfs", "tmpfs", directory)
        try:
            image, log = directory / "running.img", directory / "log"
            with image.open("wb") as file:
                file.truncate(_MEBIBYTES[filesystem] << 20)
            _call(f"mkfs.{filesystem}", "-q", *_MKFS_OPTIONS.get(filesystem, ()), image)
            log.touch()
            with logged(image, log, outer_mounts) as device:
                yield Disk(filesystem, image, log, device)
        finally:
            _call("umount", "--lazy", directory)


class Disk:
    """A moment is a size of the log of writes."""

    def __init__(self, filesystem: str, image: Path, log: Path, device: Path) -> None:
        self.filesystem, self.top = filesystem, image.with_name("mounted")
        self._image, self._log, self._device = image, log, device
        self._blank, self._cut = image.with_name("blank.img"), image.with_name("cut.img")
        self.writes: dict[int, Write] = {}
        """Those of the last run, by the moment before each."""
        self.top.mkdir()
        _copy(image, self._blank)

    @contextmanager
    def running(self) -> Iterator[None]:
        """A fresh filesystem at `top`."""
        _copy(self._blank, self._image)
        os.truncate(self._log, 0)
        with self._mounted(self._device):
            yield
        self.writes = read_writes(self._log)

    def now(self) -> int:
        return self._log.stat().st_size

    @contextmanager
    def cut_at(self, moment: int) -> Iterator[None]:
        """What a power cut at a moment of the last run left, at `top`."""
        self._cut.unlink(missing_ok=True)
        _copy(self._blank, self._cut)
        with self._cut.open("r+b") as file:
            for before, (offset, data) in self.writes.items():
                if before < moment:
                    os.pwrite(file.fileno(), data, offset)
        with self._mounted(self._cut):
            yield

    def sync_another_file(self) -> None:
        run("put unrelated 1; fsync unrelated", self.top)

    def commit(self) -> None:
        """Commit metadata without writing back file data, as the periodic commit does."""
        if self.filesystem != "btrfs":
            run(f"mkdir at{time.monotonic_ns()}; fsync .", self.top)
            return
        fd = os.open(self.top, os.O_RDONLY)
        try:
            transaction = fcntl.ioctl(fd, _BTRFS_IOC_START_SYNC, bytes(8))
            fcntl.ioctl(fd, _BTRFS_IOC_WAIT_SYNC, transaction)
        finally:
            os.close(fd)

    def write_back(self) -> None:
        run("syncfs", self.top)

    @contextmanager
    def _mounted(self, image: Path) -> Iterator[None]:
        # mount(8) sets the loop device to detach itself at the unmount.
        _call("mount", "-t", self.filesystem, "-o", "loop", image, self.top)
        try:
            yield
        finally:
            _call("umount", self.top)


def _copy(image: Path, copy: Path) -> None:
    _call("cp", "--sparse=always", image, copy)


def _call(*argv: str | Path) -> None:
    done = subprocess.run(argv, capture_output=True, text=True)
    if done.returncode:
        raise RuntimeError(f"{' '.join(map(str, argv))} failed: {done.stderr.strip()}")
