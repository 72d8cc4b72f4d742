"""The witness's inotify instance, which is kept from one recording of a site to the next.

Closing an instance that has just had watches waits some 15 ms for the kernel, which is longer than
a short recording takes.
"""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import contextmanager
from weakref import WeakKeyDictionary, finalize

from sideeye.native.supervisor import open_witness
from sideeye.state.site.site import Site


class _Instance:
    def __init__(self) -> None:
        self.owner = os.getpid()
        self.fd = open_witness()
        finalize(self, _close, self.fd, self.owner)


def _close(fd: int, owner: int) -> None:
    # A forked child may have closed it, and used its number again.
    if fd >= 0 and owner == os.getpid():
        os.close(fd)


_idle: WeakKeyDictionary[Site, _Instance] = WeakKeyDictionary()


@contextmanager
def witness_for(site: Site) -> Iterator[int]:
    """A descriptor, or minus an errno. After an exception it may have watches, and is dropped."""
    instance = _idle.pop(site, None)
    if instance is None or instance.fd < 0 or instance.owner != os.getpid():
        instance = _Instance()
    yield instance.fd
    _idle[site] = instance
