"""The one container of saved states, bundles and recordings: a zip file with fixed members.

`data` is stored as it is, so that any chunk can be read with one `pread`, also after a fork.
Nothing is ever extracted under a member's name.
"""

from __future__ import annotations

import io
import os
import struct
import zipfile
import zlib
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from functools import cached_property
from typing import BinaryIO, TypeVar

import msgspec

from sideeye.formats.chunks import ChunkReader, Damaged, offsets, unpacked
from sideeye.formats.documents import refuse_later_version
from sideeye.formats.files import cause, open_regular, shown_path
from sideeye.formats.manifest import (
    MANIFEST_VERSION,
    ArchiveKind,
    Chunk,
    Manifest,
    StoredEntry,
    StoredOmission,
    StoredStates,
)
from sideeye.formats.output import archive_mark
from sideeye.model.content import BytesSource, Source
from sideeye.model.define import AnyPath
from sideeye.model.options import Limits
from sideeye.model.refusal import Reason, Refused, refuse
from sideeye.model.text import shown
from sideeye.model.version import VERSION

T = TypeVar("T")

DATA = "data"
MANIFEST = "manifest.json"
_MEMBERS: dict[ArchiveKind, set[str]] = {
    "states": {DATA, MANIFEST},
    "bundle": {DATA, MANIFEST, "case.json", "evidence.json"},
    "recording": {DATA, MANIFEST, "recording.json", "ops.json"},
}
_NOUNS = {"states": "saved states", "bundle": "bundle", "recording": "recording"}
_ENCODED_ITEMS_MAX = 1000
_LOCAL_HEADER = struct.Struct("<26xHH")
# What zipfile raises for damage depends on the byte that was hit.
_ZIP_ERRORS = (
    zipfile.BadZipFile,
    zlib.error,
    struct.error,
    EOFError,
    OSError,
    OverflowError,
    RuntimeError,
    ValueError,
)


class _Versioned(msgspec.Struct):
    manifest_version: int


class _Treeless(msgspec.Struct):
    kind: ArchiveKind
    chunks: tuple[Chunk, ...]


def new_manifest(
    kind: ArchiveKind,
    initial: Iterable[StoredEntry],
    states: StoredStates | None = None,
    chunks: Iterable[Chunk] = (),
    omissions: Iterable[StoredOmission] = (),
) -> Manifest:
    return Manifest(
        schema="sideeye/manifest",
        manifest_version=MANIFEST_VERSION,
        sideeye_version=VERSION,
        kind=kind,
        omissions=tuple(omissions),
        initial=tuple(initial),
        states=states,
        chunks=tuple(chunks),
    )


def write_archive(
    file: BinaryIO,
    manifest: Manifest,
    data: Iterable[tuple[Chunk, bytes]],
    members: Mapping[str, bytes],
    level: int,
) -> None:
    """`data` is streamed, and its chunks become the manifest's. Equal input gives equal bytes."""
    with zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED, compresslevel=level) as archive:
        archive.comment = archive_mark(manifest.kind)
        chunks = []
        with archive.open(zipfile.ZipInfo(DATA), "w", force_zip64=True) as member:
            for chunk, stored in data:
                chunks.append(chunk)
                member.write(stored)
        with archive.open(MANIFEST, "w", force_zip64=True) as member:
            for piece in _encoded(msgspec.structs.replace(manifest, chunks=tuple(chunks))):
                member.write(piece)
        for name, text in members.items():
            archive.writestr(zipfile.ZipInfo(name), text, zipfile.ZIP_DEFLATED, level)


def _encoded(manifest: Manifest) -> Iterator[bytes]:
    """Its JSON in pieces: the whole takes some 300 bytes for each file of the state."""
    encode = msgspec.json.encode
    fields = [field for field in msgspec.structs.asdict(manifest).items() if field[1] is not None]
    for index, (name, value) in enumerate(fields):
        yield (b"," if index else b"{") + encode(name) + b":"
        if not isinstance(value, tuple):
            yield encode(value)
            continue
        yield b"["
        for start in range(0, len(value), _ENCODED_ITEMS_MAX):
            yield (b"," if start else b"") + encode(value[start : start + _ENCODED_ITEMS_MAX])[1:-1]
        yield b"]"
    yield b"}"


def lender_path(path: AnyPath, lender: int) -> str:
    return f"{os.path.splitext(path)[0]}.{lender}.zip"


@contextmanager
def open_archive(
    where: AnyPath | bytes, kind: ArchiveKind, limits: Limits, *, trees: bool = True
) -> Iterator[Archive]:
    """Without `trees`, the manifest that is read lists only the chunks."""
    with ExitStack() as files:
        yield Archive(where, kind, limits, files, trees)


class Archive:
    def __init__(
        self,
        where: AnyPath | bytes,
        kind: ArchiveKind,
        limits: Limits,
        files: ExitStack,
        trees: bool,
    ) -> None:
        self.limits = limits
        self._kind = kind
        self._files = files
        self._path = "" if isinstance(where, bytes) else os.fspath(where)
        self.subject = f"the {_NOUNS[kind]} {shown_path(self._path)}".rstrip()
        with self.reading():
            self._zip, own = self._open(where)
            self._data = {0: own}
            self.manifest = self._read_manifest(trees)
        self.offsets = offsets(self.manifest.chunks)

    @contextmanager
    def reading(self) -> Iterator[None]:
        """Turns damage that is found inside into a refusal that names this archive."""
        try:
            yield
        except Damaged as damage:
            raise self._damaged(str(damage)) from damage

    def member_size(self, name: str) -> int:
        return self._zip.getinfo(name).file_size

    def member(self, name: str) -> bytes:
        """The caller bounds `member_size`; no more than that is ever inflated."""
        with self.reading(), _zip_errors(), self._zip.open(name) as member:
            return member.read(self.member_size(name) + 1)

    def listing(self, name: str) -> bytes:
        """A member whose size follows the number of entries, blocks and ops."""
        limits, size = self.limits, self.member_size(name)
        items = 3 * limits.entries + (limits.ops if self._kind == "recording" else 0)
        if size > limits.case_bytes + 200 * items + limits.state_bytes // 256:
            raise refuse(
                Reason.DEFINE_INVALID,
                f"{name} in {self.subject} unpacks to {size:,} bytes, more than the limits allow",
                f"if you trust the file, pass --limit case_bytes={size}",
            )
        return self.member(name)

    @cached_property
    def chunks(self) -> ChunkReader:
        return ChunkReader(self.manifest.chunks, self._verified_chunk)

    def verify(self) -> None:
        """Read every chunk once, so that damage is refused before anything is written or judged."""
        size = sum(chunk.size for chunk in self.manifest.chunks)
        if size > 3 * self.limits.state_bytes + self.limits.recorded_bytes:
            raise refuse(
                Reason.STATE_TREE_TOO_LARGE,
                f"{self.subject} unpacks to {size:,} bytes, more than the limits allow",
                f"if you trust the file, pass --limit state_bytes={size}",
            )
        for number in range(len(self.manifest.chunks)):
            self._verified_chunk(number)

    def chunk_data(self, number: int) -> bytes | None:
        """None when the chunk is damaged."""
        chunk = self.manifest.chunks[number]
        if chunk.lender not in self._data:
            with self.reading():
                self._data[chunk.lender] = self._open(lender_path(self._path, chunk.lender))[1]
        source, start = self._data[chunk.lender]
        try:
            return unpacked(chunk, source.read(start + self.offsets[number], chunk.stored_size))
        except (OSError, OverflowError):
            return None

    def _verified_chunk(self, number: int) -> bytes:
        data = self.chunk_data(number)
        if data is None:
            raise self._damaged(f"chunk {number} of its data does not match its digest")
        return data

    def _open(self, where: AnyPath | bytes) -> tuple[zipfile.ZipFile, tuple[Source, int]]:
        """The zip file, and where its `data` starts."""
        source: Source
        if isinstance(where, bytes):
            file: BinaryIO = io.BytesIO(where)
            source = BytesSource(where)
        else:
            file = self._files.enter_context(open_regular(where, _NOUNS[self._kind]))
            source = _FileSource(file)
        with _zip_errors():
            archive = self._files.enter_context(zipfile.ZipFile(file))
            for info in archive.infolist():
                deflated = info.compress_type == zipfile.ZIP_DEFLATED and info.filename != DATA
                if info.compress_type != zipfile.ZIP_STORED and not deflated:
                    raise Damaged(f"{info.filename} was packed by another program")
            if not {DATA, MANIFEST} <= set(archive.namelist()):
                raise Damaged(f"it lacks {MANIFEST} or {DATA}")
            header = archive.getinfo(DATA).header_offset
            name_and_extra = _LOCAL_HEADER.unpack(source.read(header, _LOCAL_HEADER.size))
        return archive, (source, header + _LOCAL_HEADER.size + sum(name_and_extra))

    def _read_manifest(self, trees: bool) -> Manifest:
        text = self.listing(MANIFEST)
        version = decoded_member(text, _Versioned, MANIFEST).manifest_version
        refuse_later_version(version, MANIFEST_VERSION, "manifest_version", self.subject)
        if trees:
            manifest = decoded_member(text, Manifest, MANIFEST)
        else:
            treeless = decoded_member(text, _Treeless, MANIFEST)
            manifest = new_manifest(treeless.kind, (), chunks=treeless.chunks)
        if manifest.kind != self._kind:
            raise refuse(
                Reason.DEFINE_INVALID,
                f'{shown_path(self._path)} is an archive of kind "{manifest.kind}", '
                f'not "{self._kind}"',
                "a case or bundle goes to replay, evidence and checkout; "
                "a recording goes to explore --recording",
            )
        names = self._zip.namelist()
        if sorted(names) != sorted(_MEMBERS[self._kind]):
            odd = set(names) ^ _MEMBERS[self._kind] or names
            raise Damaged(
                f"these members are foreign, repeated or missing: {', '.join(sorted(odd))}"
            )
        if self._kind != "states" and any(chunk.lender for chunk in manifest.chunks):
            raise Damaged("its data points outside the archive")
        return manifest

    def _damaged(self, why: str) -> Refused:
        if self._kind == "states":
            return refuse(
                Reason.STORE_CORRUPTED,
                f"{self.subject} are damaged: {shown(why[:400])}",
                "explore again to save them afresh; a replay without --stored does not need them",
            )
        return refuse(
            Reason.DEFINE_INVALID,
            f"{self.subject} is damaged: {shown(why[:400])}",
            "copy it again from where it was made, or have it made again",
        )


def decoded_member(text: bytes | msgspec.Raw, shape: type[T], name: str) -> T:
    try:
        return msgspec.json.decode(text, type=shape)
    except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
        raise Damaged(f"{name}: {error}") from error


@contextmanager
def _zip_errors() -> Iterator[None]:
    try:
        yield
    except _ZIP_ERRORS as error:
        raise Damaged(cause(error) or "it ends too early") from error


class _FileSource:
    def __init__(self, file: BinaryIO) -> None:
        self._file = file

    def read(self, offset: int, length: int, /) -> bytes:
        return os.pread(self._file.fileno(), length, offset)
