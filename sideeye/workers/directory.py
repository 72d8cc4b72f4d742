"""A directory of one worker's own."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from sideeye.state.failures import unstorable
from sideeye.state.handles import fresh_name
from sideeye.state.site.removal import remove_path


@contextmanager
def private_directory(parent: str) -> Iterator[str]:
    path = os.path.join(os.path.realpath(parent), fresh_name("worker-"))
    try:
        os.mkdir(path, 0o700)
    except OSError as error:
        raise unstorable(path, error) from error
    try:
        yield path
    finally:
        # What cannot be removed is no reason to lose a verdict; the parent's owner tries again.
        with suppress(OSError):
            remove_path(path)
