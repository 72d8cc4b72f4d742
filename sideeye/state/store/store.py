"""The run's store: file contents by digest, and the data that the operation wrote."""

from __future__ import annotations

import os
from contextlib import suppress

from sideeye.model.content import Content, Source, block_digest
from sideeye.state.failures import unstorable
from sideeye.state.handles import fresh_name
from sideeye.state.store.pack import Pack, PackFile

_PAGE_SIZE = 1 << 14
_CACHED_PAGES_MAX = 256


class Store:
    """Leaving the context removes its files. Their space is freed once no source is in use."""

    def __init__(self, directory: str) -> None:
        self.directory = os.fspath(directory)
        self._made_directory = not os.path.isdir(directory)
        self._packs: dict[int, Pack] = {}
        try:
            os.makedirs(directory, 0o700, exist_ok=True)
        except OSError as error:
            raise unstorable(self.directory, error) from error

    def __enter__(self) -> Store:
        return self

    def __exit__(self, *_: object) -> None:
        pack = self._packs.pop(os.getpid(), None)
        with suppress(OSError):
            if pack is not None:
                os.unlink(pack.file.path)
            if self._made_directory:
                os.rmdir(self.directory)

    @property
    def pack(self) -> Pack:
        """Where this process adds data. A forked child gets a pack of its own."""
        pid = os.getpid()
        if pid not in self._packs:
            self._packs[pid] = Pack(os.path.join(self.directory, fresh_name("pack-")))
        return self._packs[pid]

    def content(self, data: bytes) -> Content:
        content = self.pack.content(data)
        self.pack.verify()
        return content

    def adopt(self, path: str) -> Source:
        """Take over a finished file. It loses its name, and lasts as long as the source does."""
        try:
            source = _Adopted(PackFile(path, os.open(path, os.O_RDONLY | os.O_NOFOLLOW)))
            os.unlink(path)
        except OSError as error:
            raise unstorable(path, error) from error
        return source


class _Adopted:
    """A file whose pages are held to the digests that they had when it was adopted."""

    def __init__(self, file: PackFile) -> None:
        self._file = file
        self._size = os.fstat(file.descriptor.fd).st_size
        self._cache: dict[int, bytes] = {}
        self._digests = [
            block_digest(file.read(start, min(_PAGE_SIZE, self._size - start)))
            for start in range(0, self._size, _PAGE_SIZE)
        ]

    def read(self, offset: int, length: int, /) -> bytes:
        length = min(length, self._size - offset)
        if length <= 0:
            return b""
        first, start = divmod(offset, _PAGE_SIZE)
        if start + length <= _PAGE_SIZE:
            return self._page(first)[start : start + length]
        pages = range(first, (offset + length - 1) // _PAGE_SIZE + 1)
        return b"".join(map(self._page, pages))[start : start + length]

    def _page(self, index: int) -> bytes:
        page = self._cache.get(index)
        if page is None:
            if len(self._cache) >= _CACHED_PAGES_MAX:
                self._cache.clear()
            start = index * _PAGE_SIZE
            length = min(_PAGE_SIZE, self._size - start)
            page = self._cache[index] = self._file.read_checked(start, length, self._digests[index])
        return page
