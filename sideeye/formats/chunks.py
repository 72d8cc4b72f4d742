"""File data in an archive: each distinct block once, checked against its digest when read."""

from __future__ import annotations

import zlib
from collections.abc import Callable, Sequence
from functools import lru_cache
from hashlib import sha256

from sideeye.formats.manifest import Chunk, StoredBlock, StoredContent
from sideeye.model.content import BLOCK_SIZE, EMPTY, Block, Content, Extent, Source

_CACHED_CHUNKS = 512


class Damaged(Exception):
    """An archive contradicts itself. The message completes "it is damaged: "."""


class ChunkTable:
    """Numbers the distinct blocks of what is to be written. It holds none of their bytes."""

    def __init__(self) -> None:
        self.blocks: list[Block] = []
        self._numbers: dict[bytes, int] = {}

    def add(self, content: Content) -> StoredContent:
        blocks = [self.add_block(index, block) for index, block in content.blocks()]
        return StoredContent(size=content.size, blocks=tuple(blocks))

    def add_block(self, index: int, block: Block) -> StoredBlock:
        runs: list[tuple[int, int]] = []
        for start, end, _, _ in block.extents:
            runs.append((runs.pop()[0] if runs and runs[-1][1] == start else start, end))
        if not block.digest:
            return StoredBlock(index, None, tuple(runs))
        number = self._numbers.setdefault(block.digest, len(self.blocks))
        if number == len(self.blocks):
            self.blocks.append(block)
        return StoredBlock(index, number, tuple(runs))


def packed(block: Block, level: int) -> tuple[Chunk, bytes]:
    """A block as it is stored, at a zlib level; 0 is uncompressed."""
    data = block.read().rstrip(b"\0")
    stored = min(data, zlib.compress(data, level), key=len) if level else data
    return Chunk(block.digest, len(data), len(stored)), stored


def offsets(chunks: Sequence[Chunk]) -> list[int]:
    """Where each chunk starts, in the archive's own data or its lender's."""
    starts, position = [], 0
    for chunk in chunks:
        starts.append(chunk.offset if chunk.lender else position)
        position += 0 if chunk.lender else chunk.stored_size
    return starts


def unpacked(chunk: Chunk, stored: bytes) -> bytes | None:
    """None when the bytes are not the chunk's."""
    try:
        compressed = chunk.stored_size < chunk.size
        data = zlib.decompressobj().decompress(stored, chunk.size + 1) if compressed else stored
    except zlib.error:
        return None
    whole = len(data) == chunk.size and data[-1:] not in (b"", b"\0")
    return data if whole and sha256(data).digest() == chunk.sha256 else None


class ChunkReader:
    """Makes contents whose bytes stay in the archive until they are read."""

    def __init__(self, chunks: Sequence[Chunk], read: Callable[[int], bytes]) -> None:
        self._chunks = chunks
        self._read = lru_cache(_CACHED_CHUNKS)(read)

    def content(self, stored: StoredContent) -> Content:
        if not stored.size and not stored.blocks:
            return EMPTY
        blocks = [(block.index, self._block(block, stored.size)) for block in stored.blocks]
        return Content.from_blocks(stored.size, blocks)

    def _block(self, stored: StoredBlock, file_size: int) -> Block:
        source, digest, size = _ZEROS, b"", 0
        if stored.chunk is not None:
            if stored.chunk >= len(self._chunks):
                raise Damaged(f"a file names chunk {stored.chunk}, which is not listed")
            chunk = self._chunks[stored.chunk]
            source, digest, size = _ChunkSource(self._read, stored.chunk), chunk.sha256, chunk.size
        position = 0
        for start, end in stored.runs:
            if not position <= start < end:
                raise Damaged("the data of a file overlaps itself")
            position = end
        if not max(size, 1) <= position <= file_size - stored.index * BLOCK_SIZE:
            raise Damaged("the data of a file does not fit its size")
        return Block(tuple(Extent(start, end, source, start) for start, end in stored.runs), digest)


class _ChunkSource:
    __slots__ = ("_number", "_read")

    def __init__(self, read: Callable[[int], bytes], number: int) -> None:
        self._read = read
        self._number = number

    def read(self, offset: int, length: int, /) -> bytes:
        return self._read(self._number)[offset : offset + length].ljust(length, b"\0")


class _Zeros:
    def read(self, offset: int, length: int, /) -> bytes:
        return bytes(length)


_ZEROS: Source = _Zeros()
