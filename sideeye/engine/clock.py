"""Make a world look as if its fault had just struck, however long ago it was recorded.

The mtimes that the clock gave during the run all move forward, and their order stays. Times that
were found, or that the operation chose, do not move.
"""

from __future__ import annotations

import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from heapq import nlargest

from msgspec import Struct
from msgspec.structs import replace

from sideeye.judge.answers import Runs
from sideeye.judge.panel import Panel
from sideeye.linux.libc import file_clock_ns
from sideeye.model.command import Launch, Outcome
from sideeye.model.effects import Create, Write
from sideeye.model.guard import Aftermath, Trespass
from sideeye.model.op import OpKind
from sideeye.model.recording import Recording
from sideeye.model.tree import ROOT, InodeId, Tree

_SECOND_NS = 10**9
# One tick of the coarsest kernel clock: whatever a command writes is newer than the world.
_YOUNGEST_NS = 10_000_000
# Moving a time costs a call. So all but the newest few wait, the longer the more there are.
_ALWAYS_MOVED = 8
_SLACK_PER_FILE_NS = 5_000_000
# Far enough to show in a time that is printed to the minute.
_CONTROL_AHEAD_NS = 61_500_000_000
_SEARCHED_PER_WRITE = 1 << 16
_SEARCHED_MAX = 64 << 20
_SECONDS_MAX = 8
_STAMPING = (OpKind.OPEN, OpKind.WRITE, OpKind.RENAME, OpKind.MKDIR, OpKind.STORE)


class Clock:
    """Follows one tree after another. On average each has only a few files touched."""

    def __init__(self, initial: Tree, now_ns: Callable[[], int] = file_clock_ns) -> None:
        self._now_ns = now_ns
        self._tree = self._moved = initial
        self._stamps: dict[InodeId, int] = {}
        self._newest: set[InodeId] = set()
        self._shift_ns = 0
        """Of all but the newest."""

    def before(self, at: Runs) -> Runs:
        """Runs each command on its tree as `just_struck` has it at that moment."""
        return _Retimed(at, self)

    def just_struck(self, tree: Tree) -> Tree:
        """The tree with its last change made a moment ago."""
        edited = tree.edited_inodes(self._tree)
        self._tree = tree
        if edited is None:
            self._stamps.clear()
        for inode in (i for _, i, _ in tree.walk()) if edited is None else edited:
            node = tree.get(inode)
            if node is not None and node.stamped and (node.links or inode == ROOT):
                self._stamps[inode] = node.mtime_ns
            else:
                self._stamps.pop(inode, None)
        if not self._stamps:
            self._moved, self._newest = tree, set()
            return tree
        times = nlargest(_ALWAYS_MOVED, self._stamps.values())
        wanted_ns = max(0, self._now_ns() - _YOUNGEST_NS - times[0])
        slack_ns = _SLACK_PER_FILE_NS * len(self._stamps)
        is_near = 0 <= wanted_ns - self._shift_ns <= slack_ns
        if is_near and edited is not None and all(map(tree.get, {*edited, *self._newest})):
            moved = self._shifted(self._moved, {*edited, *self._newest}, self._shift_ns)
        else:
            # Where the worlds run ahead of the clock, leave room for the next ones.
            room_ns = slack_ns // 2 if wanted_ns < self._shift_ns else 0
            self._shift_ns = max(0, wanted_ns - room_ns)
            moved = self._shifted(tree, self._stamps, self._shift_ns)
        self._newest = {inode for inode, time_ns in self._stamps.items() if time_ns >= times[-1]}
        self._moved = self._shifted(moved, self._newest, wanted_ns)
        return self._moved

    def _shifted(self, onto: Tree, inodes: Iterable[InodeId], shift_ns: int) -> Tree:
        for inode in inodes:
            node = self._tree[inode]
            if inode in self._stamps:
                node = replace(node, mtime_ns=node.mtime_ns + shift_ns)
            onto = onto.with_inode(inode, node)
        return onto


class _Retimed(Struct, frozen=True):
    at: Runs
    clock: Clock

    def run(self, tree: Tree, output: bytes, launch: Launch, timeout_s: float) -> Outcome:
        return self.at.run(self.clock.just_struck(tree), output, launch, timeout_s)

    def run_guarded(
        self, tree: Tree, launches: Sequence[Launch], timeout_s: float
    ) -> Aftermath | Trespass:
        return self.at.run_guarded(self.clock.just_struck(tree), launches, timeout_s)


def notices_moved_times(panel: Panel, recording: Recording, at: Runs) -> bool:
    """As a view does that prints mtimes, or a check that holds them to an index."""
    ahead = Clock(recording.initial, lambda: file_clock_ns() + _CONTROL_AHEAD_NS).before(at)
    final = recording.final, recording.outcome.stdout
    for judge in panel.judges:
        if moved := judge.observe(*final, ahead, panel.timeout_s):
            kept = panel.new.given.get(judge.role) or judge.observe(*final, at, panel.timeout_s)
            if kept and kept.gist != moved.gist:
                return True
    return False


def may_hold_its_times(recording: Recording) -> bool:
    """Whether the run may have noted an mtime in a file, as an index or a cache does.

    Moving that mtime would make the note look stale. Without its calls, a run may have.
    """
    if not recording.ops:
        return True
    stamping = (op for op in recording.ops if op.time_ns > 0 and op.kind in _STAMPING)
    seconds = sorted({op.time_ns // _SECOND_NS for op in stamping})
    forms = {form for each in seconds[:: len(seconds) // _SECONDS_MAX + 1] for form in _forms(each)}
    searched = 0
    for data in _written(recording):
        searched += max(len(data), _SEARCHED_PER_WRITE // 64)
        if any(form in data for form in forms):
            return True
        if searched > _SEARCHED_MAX:
            break
    return False


def _forms(second: int) -> Iterator[bytes]:
    """As text and as an integer, in seconds or finer, less the digits that change fastest."""
    yield (b"%d" % second)[:-2]
    yield b"%x" % second
    yield time.strftime(":%M:%S", time.gmtime(second)).encode()
    for per_second in (1, 10**3, 10**6, 10**9):
        for value in (second * per_second, (second + 1) * per_second - 1):
            width = 4 if per_second == 1 else 8
            top = value.to_bytes(8, "big")[-width:][: 8 - (per_second.bit_length() + 7) // 8]
            yield from (top, top[::-1])


def _written(recording: Recording) -> Iterator[bytes]:
    for effect in (effect for op in recording.ops for effect in op.effects):
        if isinstance(effect, Write):
            yield effect.source.read(effect.source_offset, min(effect.length, _SEARCHED_PER_WRITE))
        elif isinstance(effect, Create):
            yield effect.node.content.read(0, _SEARCHED_PER_WRITE)
