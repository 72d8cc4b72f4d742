"""The bytes that a traced run wrote, gathered in one file for the store to adopt."""

from __future__ import annotations

import os


class DataFile:
    """A Source. Without a descriptor it keeps nothing and reads as zeros, for the oracle."""

    def __init__(self, fd: int | None, bytes_max: int = 0) -> None:
        self._fd = fd
        self._bytes_max = bytes_max
        self.size = 0

    @property
    def keeps_bytes(self) -> bool:
        return self._fd is not None and self.size <= self._bytes_max

    def reserve(self, length: int) -> int:
        self.size += length
        return self.size - length

    def fill(self, offset: int, data: bytes) -> None:
        rest = memoryview(data)
        while rest and self._fd is not None:
            written = os.pwrite(self._fd, rest, offset)
            rest, offset = rest[written:], offset + written

    def read(self, offset: int, length: int, /) -> bytes:
        data = b"" if self._fd is None else os.pread(self._fd, length, offset)
        return data.ljust(length, b"\0")
