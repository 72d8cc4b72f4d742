"""What a recording must admit that it could not see."""

from __future__ import annotations

from enum import Enum

from msgspec import Struct


class Blind(Enum):
    """Each value is the sentence of a report, with `{}` for the caveat's argument."""

    RING = "calls made through io_uring, which {} set up: an fsync made that way is not seen"
    HIDDEN = "calls made by a program that this user may run but not read: {}"
    STORES = "the order of stores to a shared mapping between two calls: they count as one step"
    STORES_BY_PAGE_TABLE = (
        "the moment of a store to a large shared mapping if its page is dropped before the next "
        "call, as by madvise: it is then placed at unmapping or exit"
    )
    STORES_DEFERRED = (
        "the order of stores to a large shared mapping among other calls: so much of it is in use "
        "that some stores are placed late, at worst at the next sync call, unmapping or exit"
    )
    OTHER = "{}"
    """Only told to the user; nothing acts on it."""


class Caveat(Struct, frozen=True):
    kind: Blind
    argument: str = ""

    def __str__(self) -> str:
        return self.kind.value.format(self.argument)
