"""A world: what a fault could leave."""

from __future__ import annotations

from msgspec import Struct

from sideeye.model.overlap import Overlap
from sideeye.model.recording import Injection, Recording
from sideeye.model.tree import Tree


class Loss(Struct, frozen=True, gc=False):
    """What a power cut lost, in the unit numbers of one recording under one filesystem model."""

    units: tuple[tuple[int, int], ...] = ()
    """Half-open ranges."""
    tear: tuple[int, int, bool] | None = None
    """(unit, sector bound within its block, whether the side before the bound is the new one)."""


class LostCall(Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True):
    """A loss in terms that hold for a fresh recording too."""

    point: int
    parts: tuple[str, ...] = ()
    """Which of the call's units were lost; none named means all."""


class Spot(Struct, frozen=True, forbid_unknown_fields=True):
    """A call that the recording lacks, in terms that hold for any run that makes it."""

    kind: str
    path: str
    """Empty for all paths that the initial tree lacks."""
    nth: int
    """Among the calls of that kind and path, from 1."""


class WorldId(Struct, frozen=True, gc=False):
    """Enough to make the world again from its recording. Small, so that it can be kept and sent."""

    point: int
    loss: Loss | None = None
    injection: Injection | None = None
    evicted: bool = False
    """After a failed sync: the view once the kernel has forgotten the dropped data."""
    midway: bool = False
    """The op before the point is a large write, and a kill stopped it between two pages."""
    at_once: bool = False
    """A real kill came as soon as the op before the point was done, not in front of the next."""
    spot: Spot | None = None


class World(Struct, frozen=True, gc=False):
    id: WorldId
    tree: Tree
    output_size: int
    """How much of the run's stdout had been printed."""
    ended: bool = False
    """The operation had exited with its expected status."""
    narrow: bool = False
    """Real, but it needs unlucky timing."""
    stdout: bytes = b""
    """All that the run printed, shared among its worlds."""
    claimed: bool = False
    """The operation had claimed success."""
    at_claim: Tree | None = None
    """The tree at that moment, under a fault that can lose data."""
    run: Recording | None = None
    """The real run that left a live world."""
    saved_for: str | None = None
    """For the world of a case, whose calls are not kept: the rule that it broke."""
    overlap: Overlap | None = None
    """How the two copies fared, if `run` is of both."""

    @property
    def output(self) -> bytes:
        return self.stdout[: self.output_size]
