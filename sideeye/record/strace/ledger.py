"""What has been read from a trace so far: the ops, the tree they lead to, and the gaps."""

from __future__ import annotations

import sys
from collections import Counter
from collections.abc import Hashable, Sequence
from enum import Enum
from typing import NamedTuple

from sideeye.model.caveat import Caveat
from sideeye.model.effects import Close, Effect
from sideeye.model.op import Op
from sideeye.model.refusal import Refusal
from sideeye.model.tree import InodeId, Tree
from sideeye.record.namespace import Namespace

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
    """Bytes that op number `op_index`, from 0, put in a file without strace showing them."""

    op_index: int
    inode: InodeId
    offset: int
    length: int
    data_offset: int


class Ledger:
    def __init__(self, initial: Tree, output_bytes_max: int) -> None:
        self.output_bytes_max = output_bytes_max
        self.namespace = Namespace(initial)
        self.ops: list[Op] = []
        self.gaps: dict[Gap, Refusal] = {}
        """The first of each kind."""
        self.expected: Counter[tuple[Change, bytes]] = Counter()
        """How many inotify events the calls explain, by file name."""
        self.unseen: list[Unseen] = []
        self.arrivals: dict[InodeId, int] = {}
        """Stand-ins for what came from outside, each with the index of the op that brought it."""
        self.incomplete: set[InodeId] = set()
        """Files whose content in `tree` lacks what is unseen."""
        self.output_size = 0
        self.not_tested: dict[Caveat, None] = {}
        self._pending: list[Effect] = []
        self._claims: list[tuple[int, Claim]] = []
        self._last_id = initial.unused_id() - 1

    @property
    def tree(self) -> Tree:
        return self.namespace.tree

    def new_id(self) -> InodeId:
        self._last_id += 1
        return self._last_id

    def closed(self, inode: InodeId) -> None:
        self._pending.append(Close(inode))

    def apply(self, effects: Sequence[Effect], time_ns: int) -> None:
        """They go into the next op."""
        for effect in effects:
            self.namespace.apply(effect, time_ns)
        self._pending += effects

    def take_effects(self) -> tuple[Effect, ...]:
        effects, self._pending = self._pending, []
        return tuple(effects)

    def contested(self, claim: Claim, entered: int, left: int) -> bool:
        """Note a claim; true if an earlier, conflicting one was still in flight at `entered`."""
        conflict = False
        for other_left, other in reversed(self._claims):
            conflict = entered < other_left != left and claim.conflicts_with(other)
            if conflict or other_left < entered:
                break
        self._claims.append((left, claim))
        return conflict
