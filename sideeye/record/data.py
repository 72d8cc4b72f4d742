"""The two files that the supervisor writes: its journal, and the data of the ops."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress

from sideeye.model.content import Source
from sideeye.state.failures import unstorable
from sideeye.state.handles import fresh_name
from sideeye.state.store.store import Store


class Data:
    """A source that is read from the growing file during the run, and from the store after it."""

    def __init__(self, path: str, fd: int) -> None:
        self.path, self.fd = path, fd
        self._adopted: Source | None = None

    def read(self, offset: int, length: int, /) -> bytes:
        if self._adopted is not None:
            return self._adopted.read(offset, length)
        return os.pread(self.fd, length, offset)

    def hand_to(self, store: Store) -> None:
        self._adopted = store.adopt(self.path)


@contextmanager
def run_files(store: Store) -> Iterator[tuple[int, Data]]:
    """The journal's descriptor, and the data. Only data handed to the store outlasts them."""
    with ExitStack() as stack:
        journal_fd = _create(stack, os.path.join(store.directory, fresh_name("journal-")))
        path = os.path.join(store.directory, fresh_name("data-"))
        yield journal_fd, Data(path, _create(stack, path))


def _create(stack: ExitStack, path: str) -> int:
    try:
        fd = os.open(path, os.O_RDWR | os.O_CREAT | os.O_EXCL, 0o600)
    except OSError as error:
        raise unstorable(path, error) from error
    stack.callback(os.close, fd)
    stack.callback(_remove, path)
    return fd


def _remove(path: str) -> None:
    with suppress(FileNotFoundError):
        os.unlink(path)
