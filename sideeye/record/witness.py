"""The second oracle: every change that inotify reports must be one that a call in flight made."""

from __future__ import annotations

from sideeye.linux import inotify
from sideeye.model.effects import Close
from sideeye.model.op import OpKind
from sideeye.model.tree import InodeId, Kind, Tree, join
from sideeye.native.journal import Event, OpRecord
from sideeye.record.namespace import Namespace

_MODIFYING = frozenset({OpKind.OPEN, OpKind.WRITE, OpKind.TRUNCATE, OpKind.FALLOCATE, OpKind.UTIME})


class Witness:
    def __init__(self, namespace: Namespace) -> None:
        self._namespace = namespace
        self._in_flight: list[Event] = []
        self.closes: list[Close] = []
        """Since the previous op. The next one takes them."""
        self.unaccounted: set[bytes] = set()

    def take(self, event: Event) -> None:
        if event.in_flight:
            self._in_flight.append(event)
        else:
            self._judge(event, None, self._namespace.names)

    def settle(self, call: OpRecord, before: Tree) -> None:
        """The op has been applied. Judge what was seen while it was in flight."""
        for event in self._in_flight:
            self._judge(event, call, before)
        self._in_flight.clear()

    def _judge(self, event: Event, call: OpRecord | None, before: Tree) -> None:
        entry = event.directory, event.name
        if event.mask not in (inotify.MODIFY, inotify.CLOSE_WRITE):
            named = (
                ((call.directory, call.name), (call.new_directory, call.new_name)) if call else ()
            )
            if entry not in named or (call and call.errno):
                self._accuse(event)
            return
        inode = _file_at(self._namespace.names, event)
        if inode is None:
            inode = _file_at(before, event)
        # No such file: it is a FIFO, or has been unlinked, or its creation was unaccounted.
        if inode is None:
            return
        if event.mask == inotify.CLOSE_WRITE:
            self.closes.append(Close(inode))
        elif call is None or not self._modifies(call, event, inode):
            self._accuse(event)

    def _modifies(self, call: OpRecord, event: Event, inode: InodeId) -> bool:
        # Truncating an unlinked file is reported under its old name, whoever has that now.
        return call.kind in _MODIFYING and (
            call.inode == inode
            or (call.directory, call.name) == (event.directory, event.name)
            or self._namespace.had_name(event.directory, event.name, call.inode)
        )

    def _accuse(self, event: Event) -> None:
        # A directory that was moved out still reports until its watch is removed.
        for parent in self._namespace.names.paths(event.directory):
            self.unaccounted.add(join(parent, event.name))


def _file_at(tree: Tree, event: Event) -> InodeId | None:
    directory = tree.get(event.directory)
    inode = None if directory is None else directory.entries.get(event.name)
    return inode if inode is not None and tree[inode].kind is Kind.FILE else None
