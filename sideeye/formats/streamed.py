"""A durable file that is too large to hand over in one piece."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import BinaryIO

from sideeye.state.durable import sync_directory
from sideeye.state.handles import fresh_name

TEMPORARY_PREFIX = ".sideeye-partial-"


@contextmanager
def streamed_file(path: str, mode: int = 0o666) -> Iterator[BinaryIO]:
    """`path` appears, whole and synced, only when the block ends without an exception."""
    directory = os.path.dirname(path) or "."
    temporary = os.path.join(directory, fresh_name(TEMPORARY_PREFIX))
    try:
        with open(os.open(temporary, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode), "wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        os.rename(temporary, path)
    except BaseException:
        with suppress(OSError):
            os.unlink(temporary)
        raise
    sync_directory(directory)
