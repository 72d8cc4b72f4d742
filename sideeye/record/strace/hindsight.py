"""Complete a ledger from the state as the run left it.

strace shows neither the bytes of an in-kernel copy nor what a rename brings in from outside. Both
can be read afterwards, but only if no later call has touched them.
"""

from __future__ import annotations

import time
from collections.abc import Callable
from functools import cached_property

from msgspec.structs import replace

from sideeye.model.content import BLOCK_SIZE
from sideeye.model.effects import (
    Create,
    Effect,
    Link,
    Punch,
    Resize,
    SetAttributes,
    SetTimes,
    Write,
)
from sideeye.model.op import Op
from sideeye.model.refusal import Reason, Refused, refuse
from sideeye.model.text import shown
from sideeye.model.tree import NO_ENTRIES, InodeId, Tree
from sideeye.record.outside import OutsideWorld
from sideeye.record.strace.data_file import DataFile
from sideeye.record.strace.ledger import Ledger, Unseen
from sideeye.record.strace.outside import Entered, Outside
from sideeye.record.strace.step import USE_THE_SUPERVISOR

_Edit = Write | Punch | Resize | SetAttributes | SetTimes


class Hindsight:
    def __init__(self, ledger: Ledger, scan: Callable[[], Tree]) -> None:
        self._ledger = ledger
        self._scan = scan

    @cached_property
    def real(self) -> Tree:
        return self._scan()

    def retell(self, outside: Outside, world: OutsideWorld) -> None:
        """Which tells of each thing from before the run that was moved in, if it is still there."""
        for event in outside.history:
            if not isinstance(event, Entered):
                world.take(event)
            elif (found := self._real_id(event.inode)) is not None:
                note = world.linked_in if event.linked else world.renamed_in
                note(event.path, self.real, found)

    def fill_unseen(self, data: DataFile) -> None:
        for unseen in self._ledger.unseen:
            if unseen.op_index == len(self._ledger.ops):
                continue
            found = self._real_id(unseen.inode)
            later = (edit for at, edit in self._edits.get(unseen.inode, ()) if at > unseen.op_index)
            if found is None or any(_disturbs(edit, unseen) for edit in later):
                raise self._gone(unseen.op_index, "the bytes that it placed")
            content = self.real[found].content
            for done in range(0, unseen.length, BLOCK_SIZE):
                length = min(BLOCK_SIZE, unseen.length - done)
                data.fill(unseen.data_offset + done, content.read(unseen.offset + done, length))

    def completed_ops(self) -> list[Op]:
        """With each stand-in for an arrival replaced by the real thing."""
        ops = list(self._ledger.ops)
        for inode, index in self._ledger.arrivals.items():
            if index == len(ops):
                continue
            found = self._real_id(inode)
            if found is None or inode in self._edits or self._is_newer(found, ops[index]):
                raise self._gone(index, "what it brought in from outside the state")
            effects: list[Effect] = []
            for effect in ops[index].effects:
                is_stand_in = isinstance(effect, Create) and effect.inode == inode
                effects += self._built(found, inode) if is_stand_in else [effect]
            ops[index] = replace(ops[index], effects=tuple(effects))
        return ops

    @cached_property
    def _edits(self) -> dict[InodeId, list[tuple[int, _Edit]]]:
        """Of incomplete files, each with the index of its op."""
        edits: dict[InodeId, list[tuple[int, _Edit]]] = {}
        for index, op in enumerate(self._ledger.ops):
            for effect in op.effects:
                if isinstance(effect, _Edit) and effect.inode in self._ledger.incomplete:
                    edits.setdefault(effect.inode, []).append((index, effect))
        return edits

    def _is_newer(self, found: InodeId, arrival: Op) -> bool:
        """It may have been written through a name outside that the trace does not connect to it."""
        below = self.real.walk(self.real.paths(found)[0])
        return any(arrival.time_ns < node.mtime_ns <= time.time_ns() for _, _, node in below)

    def _real_id(self, inode: InodeId) -> InodeId | None:
        paths = self._ledger.tree.paths(inode)
        return self.real.find(paths[0]) if paths else None

    def _built(self, top: InodeId, inode: InodeId) -> list[Effect]:
        ids, effects = {top: inode}, [self._created(top, inode)]
        pending = [top]
        for directory in pending:
            for name, child in sorted(self.real[directory].entries.items()):
                if child not in ids:
                    ids[child] = self._ledger.new_id()
                    effects.append(self._created(child, ids[child]))
                    pending.append(child)
                effects.append(Link(ids[directory], name, ids[child]))
        return effects

    def _created(self, found: InodeId, inode: InodeId) -> Effect:
        return Create(inode, replace(self.real[found], entries=NO_ENTRIES, links=()))

    def _gone(self, index: int, what: str) -> Refused:
        op = self._ledger.ops[index]
        return refuse(
            Reason.UNSUPPORTED_SYSCALL_OBSERVED,
            f"pid {op.pid} called {op.syscall} on {shown(op.paths[-1])}: strace does not show"
            f" {what}, which a later call changed or removed",
            USE_THE_SUPERVISOR,
        )


def _disturbs(edit: _Edit, unseen: Unseen) -> bool:
    end = unseen.offset + unseen.length
    if isinstance(edit, Write | Punch):
        return edit.offset < end and unseen.offset < edit.offset + edit.length
    return isinstance(edit, Resize) and edit.size < end
