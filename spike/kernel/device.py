"""A file that remembers every write to it, in order. A loop device on it is a disk whose power
can be cut afterwards, between any two blocks."""

from __future__ import annotations

import ctypes
import os
import signal
import stat
import struct
import subprocess
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

CLONE_NEWNS = 0x20000
_HEADER = struct.Struct("<QI")
_START_S = 10.0

Write = tuple[int, bytes]


@contextmanager
def logged(image: Path, log: Path, outer_mounts: int) -> Iterator[Path]:
    """`image` under another name, through which each write is also appended to `log`."""
    top = image.with_name("device")
    top.mkdir()
    if not (server := os.fork()):
        try:
            _serve(top, image, log, outer_mounts)
        finally:
            os._exit(1)
    deadline = time.monotonic() + _START_S
    while not (top / "disk").exists():
        if os.waitpid(server, os.WNOHANG)[0] or time.monotonic() > deadline:
            raise RuntimeError("the logging device did not start; it needs /dev/fuse and libfuse")
        time.sleep(0.01)
    try:
        yield top / "disk"
    finally:
        # A loop device lets go of its file a moment after the unmount.
        subprocess.run(["umount", "--lazy", top], check=True)
        os.waitpid(server, 0)


def read_writes(log: Path) -> dict[int, Write]:
    """By the size that the log had before each."""
    data, position, writes = log.read_bytes(), 0, {}
    while position < len(data):
        offset, length = _HEADER.unpack_from(data, position)
        start = position + _HEADER.size
        writes[position], position = (offset, data[start : start + length]), start + length
    return writes


def _serve(top: Path, image: Path, log: Path, outer_mounts: int) -> None:
    import mfusepy

    disk, journal = os.open(image, os.O_RDWR), os.open(log, os.O_WRONLY | os.O_APPEND)

    class Device(mfusepy.Operations):
        use_ns = True

        def init(self, path: str) -> None:
            # The last process to leave the private mounts unmounts them, and waits for the writes
            # that this takes. Were it this one, it would wait for itself for ever.
            if ctypes.CDLL(None).setns(outer_mounts, CLONE_NEWNS):
                os._exit(1)

        def destroy(self, path: str) -> None:
            os._exit(0)

        def getattr(self, path: str, fh: int | None = None) -> dict[str, Any]:
            kind = stat.S_IFDIR if path == "/" else stat.S_IFREG
            return {"st_mode": kind | 0o700, "st_nlink": 1, "st_size": os.fstat(disk).st_size}

        def read(self, path: str, size: int, offset: int, fh: int) -> bytes:
            return os.pread(disk, size, offset)

        def write(self, path: str, data: bytes, offset: int, fh: int) -> int:
            os.write(journal, _HEADER.pack(offset, len(data)) + data)
            return os.pwrite(disk, data, offset)

    # After Ctrl-C it still has to serve the unmount.
    os.setsid()
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    mfusepy.FUSE(
        Device(), str(top), foreground=True, nothreads=True, direct_io=True, max_write=4096
    )
