"""Read a command's output in bounded memory, however much it prints."""

from __future__ import annotations

import fcntl
import os
from hashlib import sha256

_READ_BYTES = 1 << 16


class Capture:
    """A pipe, and the start or the end of what came through it.

    The writing end stays open here too. So the pipe never hangs up, which spares a wake-up.
    """

    def __init__(self, bytes_max: int, *, keep_end: bool) -> None:
        self.fd, self.write_fd = os.pipe()
        os.set_blocking(self.fd, False)
        self._bytes_max = bytes_max
        self._keep_end = keep_end
        self._kept = bytearray()
        self._size = 0
        self._hash = sha256()

    def __enter__(self) -> Capture:
        return self

    def __exit__(self, *_: object) -> None:
        os.close(self.fd)
        os.close(self.write_fd)

    @property
    def data(self) -> bytes:
        return bytes(self._kept)

    @property
    def digest(self) -> bytes:
        """Of everything, kept or not."""
        return self._hash.digest()

    @property
    def capped(self) -> bool:
        return self._size > self._bytes_max

    def read(self, bytes_max: int = _READ_BYTES) -> int:
        try:
            data = os.read(self.fd, bytes_max)
        except BlockingIOError:
            return 0
        self._size += len(data)
        self._hash.update(data)
        if self._keep_end:
            self._kept += data
            del self._kept[: max(len(self._kept) - self._bytes_max, 0)]
        else:
            self._kept += data[: self._bytes_max - len(self._kept)]
        return len(data)

    def drain(self) -> None:
        """Take what the pipe holds, and no more: it may have been passed to an outsider."""
        if self.read() == _READ_BYTES:
            self.read(fcntl.fcntl(self.fd, fcntl.F_GETPIPE_SZ))
