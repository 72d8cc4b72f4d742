"""Find the new files that take the place of an old one, as `data.zst` does of `data`.

Reads are not recorded, so names and bytes must tell a successor from a log of the removal.
"""

from __future__ import annotations

import re
import zlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cache
from os.path import basename, splitext

from msgspec import Struct

from sideeye.model.content import Content
from sideeye.model.effects import Close, Rename, Sync, Unlink, Write
from sideeye.model.op import Op
from sideeye.model.tree import InodeId, Tree

_LOG_NAME = re.compile(rb"(^|[/._-])logs?([/._-]|$)|\.(out|err)$", re.IGNORECASE)
_WORD = re.compile(rb"[0-9a-z\x80-\xff]+")
_CONTROL_BYTE = re.compile(rb"[\x00-\x06\x0e-\x1a]")
_GZIP, _SQLITE = b"\x1f\x8b", b"SQLite format 3\0"
_SEALED = (
    b"BZh",
    b"\xfd7zXZ\0",
    b"\x28\xb5\x2f\xfd",  # zstd
    b"\x04\x22\x4d\x18",  # lz4
    b"LZIP",
    b"PK\x03\x04",
    b"7z\xbc\xaf",
    b"age-encryption.org/",
    b"Salted__",  # openssl enc
)
"""How files begin that were compressed or encrypted from others, and show none of their words."""
_HOLDS_NO_DATA = (b".pid", b".lock", b".lck")
_MARK_BYTES_MAX = 64
"""Beside so small a file, any `job.done` would be as large as a conversion."""
_SAMPLE_BYTES = 1024
_SEARCHED_BYTES = 1 << 20


class Removal(Struct, frozen=True):
    tree: Tree
    """Just after it."""
    unfinished: frozenset[InodeId] = frozenset()
    """The files that had been written since they were last closed or synced."""


class Conversions(Struct, frozen=True):
    sources: Mapping[bytes, frozenset[bytes]] = {}
    """By the path of their successor."""
    removals: Mapping[bytes, Removal] = {}
    """By the path of the source."""


def conversions(
    initial: Tree,
    final: Tree,
    ops: Sequence[Op],
    removed: Mapping[bytes, Content],
    created: Mapping[bytes, Content],
) -> Conversions:
    """A saved world comes without its ops; then every removal is taken to have come last."""
    if not removed or not created:
        return Conversions()
    removals = _removals(initial, ops, removed) if ops else dict.fromkeys(removed, Removal(final))
    by_name = _namesakes(removed, created)
    unclaimed = sorted(set(created).difference(*by_name.values()))
    sources: dict[bytes, set[bytes]] = {}
    could_hold = _evidence(removed, created)
    for source, removal in removals.items():
        for paths, is_namesake in ((by_name[source], True), (unclaimed, False)):
            for path in paths:
                inode = final.find(path)
                assert inode is not None
                was_begun = not ops or (removal.tree.get(inode) and not initial.get(inode))
                if was_begun and could_hold(source, path, is_namesake):
                    sources.setdefault(path, set()).add(source)
    return Conversions({path: frozenset(of) for path, of in sources.items()}, removals)


def _removals(
    tree: Tree, ops: Sequence[Op], removed: Mapping[bytes, Content]
) -> dict[bytes, Removal]:
    """A file that is moved out of the state still exists, so it has none."""
    names: dict[InodeId | None, list[bytes]] = {}
    for path in removed:
        names.setdefault(tree.find(path), []).append(path)
    found: dict[bytes, Removal] = {}
    unfinished: set[InodeId] = set()
    for op in ops:
        tree = op.apply(tree)
        for effect in op.effects:
            if isinstance(effect, Write):
                unfinished.add(effect.inode)
            elif isinstance(effect, Close | Sync):
                unfinished.discard(effect.inode)
            elif isinstance(effect, Unlink | Rename) and not op.paths[-1].startswith(b"/"):
                inode = effect.inode if isinstance(effect, Unlink) else effect.replaced
                if inode is not None and inode in names and not tree.paths(inode):
                    found |= dict.fromkeys(names[inode], Removal(tree, frozenset(unfinished)))
    return found


def _namesakes(
    removed: Mapping[bytes, Content], created: Mapping[bytes, Content]
) -> dict[bytes, list[bytes]]:
    """For each old file, the new ones whose names differ least from its own, by extensions."""
    by_stem: dict[bytes, list[bytes]] = {}
    for path in created:
        for stem in _stems(path):
            by_stem.setdefault(stem, []).append(path)
    return {
        source: next((by_stem[stem] for stem in _stems(source) if stem in by_stem), [])
        for source in removed
    }


def _stems(path: bytes) -> Iterator[bytes]:
    for stem in (b"/" + path, basename(path)):
        yield stem
        while splitext(stem)[1]:
            stem = splitext(stem)[0]
            yield stem


def _evidence(
    removed: Mapping[bytes, Content], created: Mapping[bytes, Content]
) -> Callable[[bytes, bytes, bool], bool]:
    @cache
    def sample(source: bytes) -> frozenset[bytes]:
        # A log names the file that it removes.
        return _words(removed[source].read(0, _SAMPLE_BYTES)) - _words(source)

    @cache
    def words(path: bytes) -> bytes | frozenset[bytes] | None:
        """None for an archive that cannot be searched."""
        data = created[path].read(0, _SEARCHED_BYTES)
        if data.startswith(_GZIP):
            unpacker = zlib.decompressobj(wbits=zlib.MAX_WBITS | 16)
            try:
                data = unpacker.decompress(data, _SEARCHED_BYTES)
            except zlib.error:
                return None
            if not unpacker.eof or unpacker.unused_data:
                return None
        is_long_tar = data[257:262] == b"ustar" and len(data) == _SEARCHED_BYTES
        if data.startswith(_SEALED) or is_long_tar:
            return None
        # In a row of a database nothing stands between the values.
        return data.lower() if data.startswith(_SQLITE) else _words(data)

    @cache
    def is_binary(path: bytes) -> bool:
        return bool(_CONTROL_BYTE.search(created[path].read(0, _SAMPLE_BYTES)))

    def could_hold(source: bytes, path: bytes, is_namesake: bool) -> bool:
        if source.lower().endswith(_HOLDS_NO_DATA):
            return False
        if source.startswith(path + b"."):
            return True
        if is_binary(path) and (is_namesake or path.lower().endswith(b"log")):
            return is_namesake
        is_as_large = 2 * created[path].size >= removed[source].size > _MARK_BYTES_MAX
        if is_namesake and is_as_large and not _LOG_NAME.search(path):
            return True
        if (held := words(path)) is None:
            return True
        # Any binary file has short words by chance.
        telling = [word for word in sample(source) if len(word) > 2 or not is_binary(path)]
        return 2 * sum(word in held for word in telling) > len(telling)

    return could_hold


def _words(data: bytes) -> frozenset[bytes]:
    return frozenset(_WORD.findall(data.lower()))
