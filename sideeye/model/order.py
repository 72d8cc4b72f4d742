"""Compare the order of ops between runs, whatever random names they use."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from errno import EEXIST
from hashlib import sha256

from msgspec import Struct

from sideeye.model.op import Op, OpKind
from sideeye.model.recording import Recording
from sideeye.model.tree import Tree

SYNC_KINDS = frozenset({OpKind.FSYNC, OpKind.SYNC})


def is_ordered(op: Op) -> bool:
    """Failed calls, mkdir and time changes come and go with the clock and with hashed names."""
    return not op.errno and op.kind is not OpKind.MKDIR and op.kind is not OpKind.UTIME


def named_paths(ops: Iterable[Op]) -> set[bytes]:
    return {path for op in ops for path in op.paths}


def components(ops: Iterable[Op]) -> set[bytes]:
    return {name for path in named_paths(ops) for name in path.split(b"/")}


class Numbering:
    """Rewrites paths, numbering by first appearance each component that is not `fixed`."""

    def __init__(self, fixed: set[bytes]) -> None:
        self._fixed = fixed
        self._numbers: dict[bytes, bytes] = {}
        self._paths: dict[bytes, bytes] = {}

    def __call__(self, path: bytes) -> bytes:
        if path not in self._paths:
            self._paths[path] = b"/".join(map(self._name, path.split(b"/")))
        return self._paths[path]

    def _name(self, name: bytes) -> bytes:
        if name in self._fixed:
            return name
        return self._numbers.setdefault(name, b"\0%d" % len(self._numbers))


Step = tuple[OpKind, bytes, bytes | None] | None
"""An op as far as order goes; None is the success claim."""


def steps(recording: Recording, claim_size: int | None) -> list[Step]:
    """All that must be kept of a recording to compare its order later."""
    shared: dict[Step, Step] = {}
    found: list[Step] = []
    for op in filter(is_ordered, recording.ops):
        if claim_size is not None and op.output_size >= claim_size:
            found.append(None)
            claim_size = None
        step = (op.kind, op.path, op.new_path)
        found.append(shared.setdefault(step, step))
    return found


def order_key(order: Sequence[Step], fixed: set[bytes]) -> bytes:
    """Equal for runs with one order. `fixed` holds the components seen in every recording."""
    number = Numbering(fixed)
    lines = {
        step: b"%b\0\0%b\0\0%b" % (step[0].encode(), number(step[1]), number(step[2] or b""))
        for step in dict.fromkeys(order)
        if step is not None
    }
    return sha256(b"\0\0\0".join(lines[step] if step else b"claim" for step in order)).digest()


class Divergence(Struct, frozen=True):
    """The first op out of place. None stands for the end of that run."""

    point: int
    recorded: Op | None
    live: Op | None
    shift: int = 0
    """If not 0, the live run went the same way, and the point lies this many ops further on."""


def divergence(recording: Recording, point: int, live: Sequence[Op]) -> Divergence | None:
    """Hold the ops that a live run made before its fault to the recording's before `point`."""
    expected = [(at, op) for at, op in enumerate(recording.ops[: point - 1], 1) if _is_held(op)]
    seen = [op for op in live if _is_held(op)]
    recorded_paths, live_paths = named_paths(recording.ops), named_paths(live)

    def same(mine: bytes, theirs: bytes) -> bool:
        return mine == theirs or (
            mine.count(b"/") == theirs.count(b"/")
            and is_unknown(mine, recording.initial, live_paths)
            and is_unknown(theirs, recording.initial, recorded_paths)
        )

    for (at, recorded), op in zip(expected, seen, strict=False):
        if recorded.kind is not op.kind or not all(map(same, recorded.paths, op.paths)):
            return Divergence(at, recorded, op)
    if len(seen) < len(expected):
        at, recorded = expected[len(seen)]
        return Divergence(at, recorded, None, shift=len(expected) - len(seen))
    if len(seen) > len(expected):
        return Divergence(point, None, seen[len(expected)], shift=len(expected) - len(seen))
    return None


def is_unknown(path: bytes, initial: Tree, named: set[bytes]) -> bool:
    """Whether a run never met this path, as it never meets another run's random names."""
    return path not in named and initial.find(path) is None


def _is_held(op: Op) -> bool:
    return op.kind not in SYNC_KINDS and (op.kind is not OpKind.MKDIR or op.errno != EEXIST)
