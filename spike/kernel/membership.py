"""Whether a model allows a tree at all: a search of every legal set, not only the families."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import groupby

from sideeye.faults.power_loss.bits import Mask, lowest, mask_of
from sideeye.faults.power_loss.space import Space
from sideeye.faults.power_loss.units import Data, Grow
from sideeye.model.tree import Kind, Tree

Picture = dict[bytes, tuple[Kind, int, bytes]]


def picture(tree: Tree) -> Picture:
    return {path: (node.kind, node.mode, node.content.read()) for path, _, node in tree.walk()}


def allowed_trees(space: Space) -> Iterator[Tree]:
    """After the last call, without tears. Exponential, so only for programs of a few calls."""
    for kept, _ in _decide(space, space.recording.end, space.issued(space.recording.end)):
        yield space.trees.tree(kept)


def allows(space: Space, found: Picture, point: int | None = None) -> bool:
    """As a search of `allowed_trees`, but once META is decided, files are searched one by one."""
    end = point or space.recording.end
    content: dict[int, list[int]] = {}
    for number, unit in enumerate(space.log.units[: space.log.issued(end)]):
        if isinstance(unit, Data | Grow):
            content.setdefault(unit.inode, []).append(number)
    meta = space.issued(end) & ~sum(map(mask_of, content.values()))

    def can_hold(inode: int, data: bytes, kept: Mask, lost: Mask) -> bool:
        choices = _decide(space, end, mask_of(content.get(inode, ())), kept, lost)
        trees = (space.trees.tree(kept) for kept, _ in choices)
        return any(tree[inode].content.read() == data for tree in trees)

    for kept, lost in _decide(space, end, meta):
        entries = list(space.trees.tree(kept).walk())
        shape = {path: (node.kind, node.mode) for path, _, node in entries}
        wanted = {(inode, found[path][2]) for path, inode, _ in entries if path in found}
        if (
            shape == {path: facts[:2] for path, facts in found.items()}
            and len(wanted) == len(dict(wanted))
            and all(can_hold(inode, data, kept, lost) for inode, data in wanted)
        ):
            return True
    return False


def _decide(
    space: Space, end: int, units: Mask, kept: Mask = 0, lost: Mask = 0
) -> Iterator[tuple[Mask, Mask]]:
    """Each legal way to keep or lose `units`, as what is then kept and what is then lost."""
    graph, issued, stop = space.graph, space.issued(end), space.log.issued(end)
    pending = [(kept | (graph.forced(end) & issued), lost)]
    while pending:
        kept, lost = pending.pop()
        undecided = units & ~kept & ~lost
        if not undecided:
            if space.mended(end, kept) & units == kept & units:
                yield kept, lost
            continue
        unit = [lowest(undecided)]
        pending.append((kept, lost | graph.with_dependants(unit, end, stop)))
        pending.append((kept | (graph.with_needs(unit, end) & issued), lost))


def sketch(found: Picture) -> str:
    """One line, with content as runs: `100a+3996_` is 100 of `a` and then zeros."""

    def content(data: bytes) -> str:
        runs = groupby(data.replace(b"\0", b"_"))
        return "+".join(f"{len(list(run))}{chr(byte)}" for byte, run in runs)

    return " ".join(
        path.decode() + (f"({mode:o})={content(data)}" if kind is Kind.FILE else f"({kind.value})")
        for path, (kind, mode, data) in found.items()
        if path
    )
