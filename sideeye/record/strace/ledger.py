"""What has been read from a trace so far: the ops, the tree they lead to, and the gaps."""

from __future__ import annotations

import sys
from collections import Counter
from collections.abc import Hashable
from enum import Enum
from typing import NamedTuple

from sideeye.model.effects import Close, Effect
from sideeye.model.op import Op
from sideeye.model.refusal import Refusal
from sideeye.model.tree import InodeId, Tree

UNBOUNDED = sys.maxsize


class Gap(Enum):
    """What strace left unshown. Any gap makes a recorder refuse."""

    UNSUPPORTED = "unsupported"
    """A line that cannot be read, or a call that no recorder supports. The oracle refuses too."""
    OPS = "ops"
    """The list of ops may be wrong, so the oracle compares nothing."""
    DATA = "data"
    """Only bytes or attributes are unknown, which the oracle does not need."""


class Change(Enum):
    """What inotify says of a name."""

    APPEARED = "created"
    VANISHED = "removed"
    MODIFIED = "modified"


class Claim(NamedTuple):
    """A call's use of something, such that its order among other users decides the result."""

    resource: Hashable
    start: int = 0
    end: int = UNBOUNDED
    shared: bool = False

    def conflicts_with(self, other: Claim) -> bool:
        return (
            self.resource == other.resource
            and not (self.shared and other.shared)
            and max(self.start, other.start) < min(self.end, other.end)
        )


class Unseen(NamedTuple):
    """Bytes that op number `index`, from 0, put in a file without strace showing them."""

    index: int
    inode: InodeId
    offset: int
    length: int
    data_offset: int


class Arrival(NamedTuple):
    """Something that op number `index`, from 0, brought in from outside, sight unseen."""

    index: int
    origin: bytes | None
    """Where it was before the run, if it was anywhere and is there no longer."""


class Ledger:
    def __init__(self, initial: Tree) -> None:
        self.tree = initial
        self.ops: list[Op] = []
        self.gaps: dict[Gap, Refusal] = {}
        """The first of each kind."""
        self.expected: Counter[tuple[Change, bytes]] = Counter()
        """How many inotify events the calls explain, by file name."""
        self.unseen: list[Unseen] = []
        self.arrivals: dict[InodeId, Arrival] = {}
        self.incomplete: set[InodeId] = set()
        """Files whose content in `tree` lacks what is unseen."""
        self.output_size = 0
        self.uses_io_uring = False
        self._closes: list[Effect] = []
        self._claims: list[tuple[int, Claim]] = []
        self._last_id = initial.unused_id() - 1

    def new_id(self) -> InodeId:
        self._last_id += 1
        return self._last_id

    def closed(self, inode: InodeId) -> None:
        self._closes.append(Close(inode))

    def take_closes(self) -> list[Effect]:
        closes, self._closes = self._closes, []
        return closes

    def append(self, op: Op) -> None:
        self.tree = op.apply(self.tree)
        self.ops.append(op)

    def contested(self, claim: Claim, entered: int, left: int) -> bool:
        """Note a claim; true if an earlier, conflicting one was still in flight at `entered`."""
        conflict = False
        for other_left, other in reversed(self._claims):
            if other_left < entered or (conflict := claim.conflicts_with(other)):
                break
        self._claims.append((left, claim))
        return conflict
