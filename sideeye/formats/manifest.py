"""The manifest of an archive: one definition for its writer, its reader and its JSON Schema."""

from __future__ import annotations

import re
from typing import Annotated, Literal

from msgspec import Meta, Struct

from sideeye.model.content import BLOCK_SIZE
from sideeye.model.tree import Kind

MANIFEST_VERSION = 1

ArchiveKind = Literal["states", "bundle", "recording"]
Count = Annotated[int, Meta(ge=0, le=2**63 - 1)]
OwnerId = Annotated[int, Meta(ge=0, lt=2**32)]
InBlock = Annotated[int, Meta(ge=0, le=BLOCK_SIZE)]
Name = Annotated[
    str, Meta(description="UTF-8 text in which a backslash or any other byte is written as \\xNN.")
]

_ESCAPED_BYTE = re.compile(rb"\\x([0-9a-f]{2})")


class Stored(
    Struct, frozen=True, kw_only=True, forbid_unknown_fields=True, omit_defaults=True, gc=False
):
    pass


class Chunk(Stored, frozen=True, array_like=True):
    """The bytes of one block, less its trailing zeros. Chunks lie end to end in `data`.

    One whose `stored_size` is below its `size` is a zlib stream. One with a `lender` N lies at
    `offset` in the `data` of the archive `<this one's stem>.N.zip`.
    """

    sha256: Annotated[bytes, Meta(min_length=32, max_length=32)]
    size: InBlock
    stored_size: InBlock
    lender: Count = 0
    offset: Count = 0


class StoredBlock(Stored, frozen=True, array_like=True):
    """64 KiB of a file. What lies outside the `runs` is a hole; no `chunk` means all zeros."""

    index: Count
    chunk: Count | None
    runs: tuple[tuple[InBlock, InBlock], ...]


class StoredContent(Stored, frozen=True, kw_only=True):
    size: Count = 0
    blocks: tuple[StoredBlock, ...] = ()


class StoredNode(StoredContent, frozen=True, kw_only=True):
    kind: Kind
    mode: Annotated[int, Meta(ge=0, le=0o7777)]
    uid: OwnerId
    gid: OwnerId
    mtime_ns: int
    atime_ns: int
    xattrs: tuple[tuple[Name, bytes], ...] = ()
    device: Count = 0
    stamped: bool = False


class StoredEntry(StoredNode, frozen=True, kw_only=True):
    """`path` is relative to the state, which is itself "". Hard links share their `inode`."""

    path: Name
    inode: Count


class TreeChanges(Stored, frozen=True, kw_only=True):
    """How a tree differs from the initial one."""

    removed: tuple[Name, ...] = ()
    entries: tuple[StoredEntry, ...] = ()


class StoredOmission(Stored, frozen=True, kw_only=True):
    """A file left out of all three trees to meet the size budget."""

    path: Name
    size: Count
    sha256: Annotated[str, Meta(pattern="^[0-9a-f]{64}$")]


class StoredStates(Stored, frozen=True, kw_only=True):
    case_fingerprint: str
    saved_by_uid: OwnerId
    saved_by_gid: OwnerId
    final: TreeChanges
    crashed: TreeChanges
    output: StoredContent
    final_output: StoredContent
    success_claimed: bool


class Manifest(Stored, frozen=True, kw_only=True):
    """The `manifest.json` of saved states, a bundle or a recording."""

    schema: Literal["sideeye/manifest"]
    manifest_version: Annotated[int, Meta(ge=1)]
    sideeye_version: str
    kind: ArchiveKind
    omissions: tuple[StoredOmission, ...]
    initial: tuple[StoredEntry, ...]
    states: StoredStates | None = None
    chunks: tuple[Chunk, ...]


def name_text(name: bytes) -> str:
    return name.replace(b"\\", b"\\x5c").decode("utf-8", "backslashreplace")


def name_bytes(text: str) -> bytes:
    data = text.encode()
    return _ESCAPED_BYTE.sub(lambda m: bytes([int(m[1], 16)]), data) if b"\\" in data else data
