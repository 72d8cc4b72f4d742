"""A snapshot file: one tree, its data and the place it belongs, complete in itself.

    "sideeye snapshot 1\\n" | header length, header | chunks | rows | footer

The header and the rows are MessagePack. The footer gives the rows' offset, and a digest of header
and rows; the rows hold the digest of each chunk.
"""

from __future__ import annotations

import os
import struct
from collections import defaultdict
from hashlib import sha256
from itertools import islice

from immutables import Map
from msgspec import DecodeError, Struct, msgpack
from msgspec.structs import replace

from sideeye.model.content import EMPTY, Content, block_digest
from sideeye.model.refusal import Reason, refuse
from sideeye.model.text import shown
from sideeye.model.tree import Inode, InodeId, Kind, Tree, Xattrs
from sideeye.state.durable import sync_directory
from sideeye.state.failures import corrupted, unstorable
from sideeye.state.handles import fresh_name
from sideeye.state.reading import Runs
from sideeye.state.store.pack import Chunk, Pack, PackFile

VERSION = 1
_MAGIC = b"sideeye snapshot "
_FIRST_LINE = b"%b%d\n" % (_MAGIC, VERSION)
_LENGTH = struct.Struct("<I")
_FOOTER = struct.Struct("<Q32s")
_ROWS_PER_BATCH = 2000


class Header(Struct, frozen=True):
    path: bytes
    """Where the tree belongs."""
    first_made: bytes | None = None
    """If `path` did not exist, the topmost directory that had to be made for it."""


class _Row(Struct, array_like=True, gc=False):
    inode: InodeId
    kind: Kind
    mode: int
    uid: int
    gid: int
    mtime: tuple[int, int]
    atime: tuple[int, int]
    device: int
    xattrs: Xattrs
    links: tuple[tuple[InodeId, bytes], ...]
    target: bytes
    size: int
    blocks: list[tuple[int, int, int, bytes, Runs]]
    """Index, then the chunk's offset, length and digest, then the runs."""


class SnapshotWriter:
    """Put the contents of a tree's files in `pack`, then commit the tree."""

    def __init__(self, directory: str, header: Header) -> None:
        self.pack = Pack(os.path.join(directory, fresh_name("partial-")))
        self._header = msgpack.encode(header)
        self._append(_FIRST_LINE + _LENGTH.pack(len(self._header)) + self._header)

    def commit(self, tree: Tree, name: str, *, durably: bool) -> None:
        """The file gets its name only once all of it has been read back."""
        nodes = iter({inode: node for _, inode, node in tree.walk()}.items())
        batches = []
        while rows := [_row(inode, node) for inode, node in islice(nodes, _ROWS_PER_BATCH)]:
            batches.append(msgpack.encode(rows))
        table = msgpack.encode(batches)
        self._append(_FOOTER.pack(self._append(table), _digest(self._header, table)))
        self.pack.verify(from_disk=durably)
        file = self.pack.file
        path = os.path.join(os.path.dirname(file.path), name)
        try:
            os.rename(file.path, path)
            file.path = path
            if durably:
                sync_directory(os.path.dirname(path))
        except OSError as error:
            raise unstorable(path, error) from error

    def _append(self, data: bytes) -> int:
        return self.pack.append(data, block_digest(data)).offset


def _digest(header: bytes, table: bytes) -> bytes:
    return sha256(header + sha256(table).digest()).digest()


def _row(inode: InodeId, node: Inode) -> _Row:
    blocks = []
    if node.kind is Kind.FILE:
        for index, block in node.content.blocks():
            chunk = block.extents[0].source
            assert isinstance(chunk, Chunk)
            runs = tuple([extent[:2] for extent in block.extents])
            blocks.append((index, chunk.offset, chunk.length, chunk.digest, runs))
    return _Row(
        inode,
        node.kind,
        node.mode,
        node.uid,
        node.gid,
        # In nanoseconds a time may not fit in 64 bits.
        divmod(node.mtime_ns, 10**9),
        divmod(node.atime_ns, 10**9),
        node.device,
        node.xattrs,
        node.links,
        node.content.read() if node.kind is Kind.SYMLINK else b"",
        node.content.size,
        blocks,
    )


class Snapshot:
    def __init__(self, path: str) -> None:
        """Reads the header only."""
        try:
            self._file = PackFile(path, os.open(path, os.O_RDONLY | os.O_NOFOLLOW))
        except OSError as error:
            raise corrupted(path, f"it cannot be opened ({error.strerror})") from error
        self._require_version(self._file.read(0, len(_FIRST_LINE)))
        (length,) = _LENGTH.unpack(self._file.read(len(_FIRST_LINE), _LENGTH.size))
        self._header = self._file.read(len(_FIRST_LINE) + _LENGTH.size, min(length, 1 << 16))
        try:
            self.header = msgpack.decode(self._header, type=Header)
        except (DecodeError, UnicodeDecodeError) as error:
            raise corrupted(path, "its header cannot be read") from error

    def tree(self) -> Tree:
        """Every chunk is checked now, so that a damaged snapshot changes nothing."""
        table: dict[InodeId, Inode] = {}
        entries: dict[InodeId, dict[bytes, InodeId]] = defaultdict(dict)
        for batch in msgpack.decode(self._table(), type=list[bytes]):
            for row in msgpack.decode(batch, type=list[_Row]):
                table[row.inode] = self._node(row)
                for directory, name in row.links:
                    entries[directory][name] = row.inode
        for directory, names in entries.items():
            table[directory] = replace(table[directory], entries=Map(names))
        return Tree.of(table)

    def _require_version(self, line: bytes) -> None:
        if not line.startswith(_MAGIC):
            raise corrupted(self._file.path, "it does not begin as a snapshot does")
        if line != _FIRST_LINE:
            raise refuse(
                Reason.ENVIRONMENT,
                f"{shown(self._file.path)} is in another version of the format than {VERSION}",
                "run `sideeye restore` with the release of sideeye that wrote it",
            )

    def _table(self) -> bytes:
        end = max(os.fstat(self._file.descriptor.fd).st_size - _FOOTER.size, 0)
        offset, digest = _FOOTER.unpack(self._file.read(end, _FOOTER.size))
        table = self._file.read(offset, end - offset) if offset < end else b""
        if _digest(self._header, table) != digest:
            raise corrupted(self._file.path, "its list of files does not match its digest")
        return table

    def _node(self, row: _Row) -> Inode:
        blocks = []
        for index, offset, length, digest, runs in row.blocks:
            self._file.read_checked(offset, length, digest)
            blocks.append((index, Chunk(self._file, offset, length, digest).block(runs)))
        content = Content.from_blocks(row.size, blocks) if row.size else EMPTY
        return Inode(
            row.kind,
            row.mode,
            row.uid,
            row.gid,
            row.mtime[0] * 10**9 + row.mtime[1],
            row.atime[0] * 10**9 + row.atime[1],
            Content.of(row.target) if row.kind is Kind.SYMLINK else content,
            row.xattrs,
            links=row.links,
            device=row.device,
        )
