"""What has its place on disk as a recorded run goes on, and so which calls a full disk can fail."""

from __future__ import annotations

from collections.abc import Iterable

from sideeye.faults.power_loss.live_inode import blocks_of
from sideeye.faults.power_loss.rules import BLOCK_BYTES, Rules
from sideeye.faults.power_loss.units import extents_within
from sideeye.model.content import Content
from sideeye.model.effects import Create, Link, Punch, Rename, Reserve, Resize, Unlink, Write
from sideeye.model.op import Op, OpKind
from sideeye.model.tree import InodeId, Tree

_BEYOND_ANY_FILE = 1 << 63


class Allocation:
    def __init__(self, initial: Tree, rules: Rules) -> None:
        self._tree, self._rules = initial, rules
        self._reserved: dict[InodeId, list[range]] = {}
        """Block numbers, in ranges that ascend and do not touch."""
        self._freed_name: dict[InodeId, int] = {}
        """By directory, the length of the name that its last change removed."""

    def take(self, op: Op) -> None:
        for effect in op.effects:
            match effect:
                case Reserve(inode, offset, length):
                    self._reserve(inode, blocks_of(offset, offset + length))
                case Punch(inode, offset, length):
                    self._release(inode, offset, offset + length)
                # A truncation gives back all that lies beyond it, unless it makes the file longer.
                case Resize(inode, size) if op.kind is not OpKind.FALLOCATE:
                    if size <= self._tree[inode].content.size:
                        self._release(inode, size, _BEYOND_ANY_FILE)
                # Only a fallocate that shifts the rest of the file has writes.
                case Write(inode) if op.kind is OpKind.FALLOCATE:
                    self._reserved.pop(inode, None)
                case Link(parent):
                    self._freed_name.pop(parent, None)
                case Unlink(parent, name):
                    self._freed_name[parent] = len(name)
                case Rename(parent, name, new_parent):
                    self._freed_name.pop(new_parent, None)
                    self._freed_name[parent] = len(name)
            self._tree = effect.apply(self._tree, op.time_ns)

    def is_reserved(self, wanted: Reserve) -> bool:
        blocks = blocks_of(wanted.offset, wanted.offset + wanted.length)
        held = self._reserved.get(wanted.inode, ())
        return any(run.start <= blocks.start and blocks.stop <= run.stop for run in held)

    def name_needs_space(self, op: Op) -> bool:
        """For a rename or a link: whether a directory may have to grow for it."""
        arrived = {effect.inode for effect in op.effects if isinstance(effect, Create)}
        for effect in op.effects:
            match effect:
                case Rename(new_parent=parent, new_name=name) | Link(parent, name):
                    if parent not in arrived and self._may_grow(parent, name):
                        return True
        return False

    def first_byte_needing_space(self, op: Op) -> int | None:
        """For a write, which may be recorded in several pieces."""
        writes = [effect for effect in op.effects if isinstance(effect, Write)]
        inode, start, end = writes[0].inode, writes[0].offset, writes[-1].offset + writes[-1].length
        content, reserved = self._tree[inode].content, self._reserved.get(inode, ())
        for block in blocks_of(start, end):
            first = max(start, block * BLOCK_BYTES)
            if any(block in run for run in reserved):
                # btrfs writes in place only once. POSIX promises room for every write.
                if self._rules.copy_on_write and _has_data(content, block):
                    return first
            elif self._rules.overwrites_need_space or not _has_data(content, block):
                return first
            elif end > content.size and (first >= content.size or end <= (block + 1) * BLOCK_BYTES):
                # An append is refused even if it would fit in the file's last block.
                return first
        return None

    def _may_grow(self, directory: InodeId, name: bytes) -> bool:
        if name in self._tree[directory].entries:
            return False
        # Where directories are changed in place, a name fits where one as long has just been.
        return self._rules.overwrites_need_space or self._freed_name.get(directory, 0) < len(name)

    def _reserve(self, inode: InodeId, blocks: range) -> None:
        apart = []
        for run in self._reserved.get(inode, ()):
            if run.stop < blocks.start or blocks.stop < run.start:
                apart.append(run)
            else:
                blocks = range(min(run.start, blocks.start), max(run.stop, blocks.stop))
        self._reserved[inode] = sorted([*apart, blocks], key=lambda run: run.start)

    def _release(self, inode: InodeId, start: int, end: int) -> None:
        """Only whole blocks are given back."""
        first, stop = -(-start // BLOCK_BYTES), end // BLOCK_BYTES
        if inode in self._reserved and first < stop:
            self._reserved[inode] = list(_without(self._reserved[inode], first, stop))


def _without(runs: list[range], first: int, stop: int) -> Iterable[range]:
    for run in runs:
        parts = range(run.start, min(run.stop, first)), range(max(run.start, stop), run.stop)
        yield from filter(None, parts)


def _has_data(content: Content, block: int) -> bool:
    return any(extents_within(content, block * BLOCK_BYTES, (block + 1) * BLOCK_BYTES))
