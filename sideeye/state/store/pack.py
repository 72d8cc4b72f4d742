"""A pack: one append-only file of chunks, each stored once and checked whenever it is read."""

from __future__ import annotations

import os

from sideeye.linux.descriptor import Descriptor
from sideeye.model.content import BLOCK_SIZE, Block, Content, Extent, block_digest
from sideeye.state.durable import write_all
from sideeye.state.failures import corrupted, unstorable
from sideeye.state.reading import Runs

_BUFFER_SIZE = 1 << 20


class Chunk:
    """The source of one block."""

    __slots__ = ("digest", "file", "length", "offset")

    def __init__(self, file: PackFile, offset: int, length: int, digest: bytes) -> None:
        self.file = file
        self.offset = offset
        self.length = length
        self.digest = digest

    def read(self, offset: int, length: int, /) -> bytes:
        return self.file.read_chunk(self)[offset : offset + length]

    def block(self, runs: Runs) -> Block:
        return Block(tuple([Extent(start, end, self, start) for start, end in runs]), self.digest)


class PackFile:
    """The reading side. It stays readable after its name is gone, and in forked children."""

    def __init__(self, path: str, fd: int) -> None:
        self.path = path
        self.descriptor = Descriptor(fd)
        self._latest: tuple[int, bytes] = (-1, b"")

    def read(self, offset: int, length: int) -> bytes:
        try:
            data = os.pread(self.descriptor.fd, length, offset)
        except OSError as error:
            raise corrupted(self.path, f"{error.strerror} at offset {offset:,}") from error
        if len(data) != length:
            raise corrupted(self.path, f"the file ends before offset {offset + length:,}")
        return data

    def read_checked(self, offset: int, length: int, digest: bytes) -> bytes:
        data = self.read(offset, length)
        if block_digest(data) != digest:
            raise corrupted(self.path, f"the bytes at offset {offset:,} do not match their digest")
        return data

    def read_chunk(self, chunk: Chunk) -> bytes:
        offset, data = self._latest
        if offset != chunk.offset:
            data = self.read_checked(chunk.offset, chunk.length, chunk.digest)
            self._latest = (chunk.offset, data)
        return data


class Pack:
    """The writing side. What is added may be read only after `verify`."""

    def __init__(self, path: str) -> None:
        try:
            self.file = PackFile(path, os.open(path, os.O_RDWR | os.O_CREAT | os.O_EXCL, 0o600))
        except OSError as error:
            raise unstorable(path, error) from error
        self._written = 0
        self._buffer = bytearray()
        self._chunks: dict[bytes, Chunk] = {}
        self._unverified: list[Chunk] = []

    def append(self, data: bytes, digest: bytes) -> Chunk:
        chunk = Chunk(self.file, self._written + len(self._buffer), len(data), digest)
        self._buffer += data
        self._unverified.append(chunk)
        if len(self._buffer) >= _BUFFER_SIZE:
            self._flush()
        return chunk

    def block(self, data: bytes, runs: Runs, digest: bytes) -> Block:
        chunk = self._chunks.get(digest)
        # A digest leaves trailing zeros out, so a longer chunk serves as well.
        if chunk is None or chunk.length < len(data):
            chunk = self._chunks[digest] = self.append(data, digest)
        return chunk.block(runs)

    def content(self, data: bytes) -> Content:
        parts = (data[start : start + BLOCK_SIZE] for start in range(0, len(data), BLOCK_SIZE))
        blocks = (self.block(part, ((0, len(part)),), block_digest(part)) for part in parts)
        return Content.from_blocks(len(data), enumerate(blocks))

    def verify(self, *, from_disk: bool = False) -> None:
        """Read back all that was added; `from_disk` syncs it and drops it from the cache first."""
        self._flush()
        if from_disk:
            try:
                os.fsync(self.file.descriptor.fd)
                os.posix_fadvise(self.file.descriptor.fd, 0, 0, os.POSIX_FADV_DONTNEED)
            except OSError as error:
                raise unstorable(self.file.path, error) from error
        for chunk in self._unverified:
            self.file.read_checked(chunk.offset, chunk.length, chunk.digest)
        self._unverified.clear()

    def _flush(self) -> None:
        try:
            write_all(self.file.descriptor.fd, bytes(self._buffer), self._written)
        except OSError as error:
            raise unstorable(self.file.path, error) from error
        self._written += len(self._buffer)
        self._buffer.clear()
