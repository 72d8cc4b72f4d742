"""Whether a model allows a tree at all: a search of every legal set, not only the families."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import groupby

from sideeye.faults.power_loss.bits import Mask, lowest
from sideeye.faults.power_loss.space import Space
from sideeye.model.tree import Kind, Tree

Picture = dict[bytes, tuple[Kind, int, bytes]]


def picture(tree: Tree) -> Picture:
    return {path: (node.kind, node.mode, node.content.read()) for path, _, node in tree.walk()}


def legal_sets(space: Space, point: int) -> Iterator[Mask]:
    """Each once. Their number is exponential, so this is for programs of a few calls."""
    issued, stop = space.issued(point), space.log.issued(point)
    pending = [(space.graph.forced(point) & issued, 0)]
    while pending:
        kept, lost = pending.pop()
        undecided = issued & ~kept & ~lost
        if not undecided:
            yield kept
            continue
        unit = [lowest(undecided)]
        pending.append((kept, lost | space.graph.with_dependants(unit, point, stop)))
        pending.append((kept | (space.graph.with_needs(unit, point) & issued), lost))


def allowed_trees(space: Space, point: int) -> Iterator[Tree]:
    return map(space.trees.tree, legal_sets(space, point))


def allows(space: Space, found: Picture) -> bool:
    """After the last call. Tears are left out: no loop image shows one."""
    return any(picture(tree) == found for tree in allowed_trees(space, space.recording.end))


def sketch(found: Picture) -> str:
    """One line, with content as runs: `f=100a+3996_` is 100 of `a` and then zeros."""

    def content(data: bytes) -> str:
        runs = groupby(data.replace(b"\0", b"_"))
        return "+".join(f"{len(list(run))}{chr(byte)}" for byte, run in runs)

    return " ".join(
        path.decode() + (f"({mode:o})={content(data)}" if kind is Kind.FILE else f"({kind.value})")
        for path, (kind, mode, data) in found.items()
        if path
    )
