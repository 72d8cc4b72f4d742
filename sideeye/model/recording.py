"""One traced run of the operation, and the ways to ask for one."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Literal

from msgspec import Struct

from sideeye.model.caveat import Blind, Caveat
from sideeye.model.command import Outcome
from sideeye.model.op import Op
from sideeye.model.tree import Tree

Into = Literal["changes", "crossings", "reads"]
"""In the order of `enum sideeye_into`."""


class Injection(Struct, frozen=True, kw_only=True):
    """Make op number `point` fail with `errno`, without effect."""

    point: int
    errno: int
    lasting: bool = False
    """Later ops fail too: after EIO all of them; after ENOSPC those that need space, until an
    op frees some."""
    short_bytes: int = 0
    """The op is a write that places this many bytes; the error goes to the next write."""
    overwrites_need_space: bool = False
    into: Into = "changes"
    """Of crossings, the renames and links into the state from outside, every one fails. With
    reads, those of the state are ops too; after a lasting error each of that kind fails."""
    signal: int = 0
    """With no errno: the op runs, and this is sent as it returns."""
    grace_s: float = 0.0
    """How much longer than usual processes may outlive the first one."""
    kill_before: int = 0
    """If not 0, the run is also killed in front of this op."""


class Recording(Struct, frozen=True, kw_only=True):
    state: str
    initial: Tree
    ops: tuple[Op, ...]
    final: Tree
    """`initial` with every op applied."""
    outcome: Outcome
    killed_before: Op | None = None
    """The op, without effects, in front of which the run was killed as asked."""
    unverified: str | None = None
    """Why the kernel witness cannot vouch for this run, if it cannot."""
    outside_changes: frozenset[bytes] = frozenset()
    """Absolute paths outside the state that the operation created, changed or removed."""
    not_tested: tuple[Caveat, ...] = ()
    ports: frozenset[int] = frozenset()
    """As in an Excursion. They are not saved."""
    children_created: int = 0
    threads_created: int = 0
    image_changes: int = 0
    """Execs after the first."""
    parents: Mapping[int, int] = {}
    """By pid, for a run with a hold. They are not saved."""

    @property
    def end(self) -> int:
        """The point after the last op. Point k, from 1, lies just before op k."""
        return len(self.ops) + 1

    def admits(self, kind: Blind) -> bool:
        return any(caveat.kind is kind for caveat in self.not_tested)

    def output_size_at(self, point: int) -> int:
        return self.ops[point - 1].output_size if point < self.end else len(self.outcome.stdout)
