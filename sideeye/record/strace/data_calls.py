"""Calls that write, copy, resize and sync file data."""

from __future__ import annotations

import errno
import os
import stat
from collections.abc import Callable, Iterator

from sideeye.model.effects import Effect, FailedSync, Punch, Reserve, Resize, Sync, SyncScope, Write
from sideeye.model.op import OpKind
from sideeye.model.tree import ROOT, InodeId
from sideeye.record.strace.attribute_calls import Subject, privileges_dropped
from sideeye.record.strace.call import Unreadable
from sideeye.record.strace.descriptor_calls import advance
from sideeye.record.strace.ledger import UNBOUNDED, Change, Claim, Gap, Unseen
from sideeye.record.strace.places import Place
from sideeye.record.strace.step import Step
from sideeye.record.strace.tasks import Description

_RWF_DSYNC, _RWF_SYNC, _RWF_APPEND, _RWF_NOAPPEND = 0x2, 0x4, 0x10, 0x20
_RWF_KNOWN = 0x1BF
"""All up to RWF_NOSIGNAL, but for RWF_ATOMIC."""
_KEEP_SIZE, _PUNCH_HOLE, _COLLAPSE_RANGE, _ZERO_RANGE, _INSERT_RANGE = 0x1, 0x2, 0x8, 0x10, 0x20
_UNSHARE_RANGE = 0x40
_WRITEBACK_ERRORS = (errno.EIO, errno.ENOSPC, errno.EDQUOT)
_CHUNK_SIZE = 1 << 20
_TRANSFER_MAX = 1 << 31
# A file's ctime comes from a clock that may be a tick behind strace's.
_CLOCK_TICK_NS = 20_000_000

Fill = Callable[[int, int], bool]
"""Puts that many of a call's bytes at that offset of the data file; false if they are unknown."""


def write(step: Step) -> None:
    call = step.call
    position = call.number(3) if call.name.startswith("p") else -1
    flags = call.number(4) if call.name == "pwritev2" else 0

    def fill(data_offset: int, length: int) -> bool:
        data = b"".join(call.strings(1))[:length]
        step.data.fill(data_offset, data)
        return len(data) == length

    _transfer(step, 0, None if position == -1 else position, flags, fill)


def copy(step: Step, source: int, source_position: int, target: int) -> None:
    """Arguments are given by index. sendfile alone takes no position for its target."""
    origin = step.description(source)
    given = _position(step, source_position)
    start = origin.offset if given is None else given
    position = None if step.call.name.startswith("sendfile") else _position(step, target + 1)
    if step.succeeded and given is None:
        advance(step, origin, step.call.value)
        start = None if origin.offset is None else start

    def fill(data_offset: int, length: int) -> bool:
        if start is None or start < 0:
            return False
        if origin.inode is None:
            return _copy_from_outside(step, origin.path, start, data_offset, length)
        step.claim(Claim(origin.inode, start, start + length, True), step.places.of(origin))
        return _copy_within(step, origin.inode, start, data_offset, length)

    _transfer(step, target, position, 0, fill)


def feed_pipe(step: Step, index: int) -> None:
    if step.succeeded and step.description(index).is_stdout:
        step.ledger.output_size += step.call.value


def truncate(step: Step, subject: Subject) -> None:
    place, index = subject(step)
    if (inode := step.changed_inode(OpKind.TRUNCATE, place)) is not None:
        _reshaped(step, OpKind.TRUNCATE, place, inode, [Resize(inode, _size(step, index))])


def fallocate(step: Step) -> None:
    place = step.opened(0)
    if (inode := step.changed_inode(OpKind.FALLOCATE, place)) is None:
        return
    mode, offset, length = step.call.number(1), _size(step, 2), _size(step, 3)
    size = step.ledger.tree[inode].content.size
    effects: list[Effect] = []
    if mode in (_COLLAPSE_RANGE, _INSERT_RANGE):
        effects = _shifted(step, place, inode, offset, length if mode == _INSERT_RANGE else -length)
    elif mode & ~(_KEEP_SIZE | _PUNCH_HOLE | _ZERO_RANGE | _UNSHARE_RANGE):
        step.gap(Gap.DATA, place.path, f"its mode, {mode:#x}, is not known")
    else:
        if mode & (_PUNCH_HOLE | _ZERO_RANGE):
            effects.append(Punch(inode, offset, length))
        if not mode & _KEEP_SIZE and offset + length > size:
            effects.append(Resize(inode, offset + length))
        if not mode & _PUNCH_HOLE:
            effects.append(Reserve(inode, offset, length))
    _reshaped(step, OpKind.FALLOCATE, place, inode, effects)


def fsync(step: Step, scope: SyncScope) -> None:
    place = step.opened(0)
    if not step.places.is_of_state(place):
        return
    if place.inode is None:
        step.lost(OpKind.FSYNC, place)
    elif step.succeeded:
        step.record(OpKind.FSYNC, place, [Sync(place.inode, scope)])
    else:
        dropped = step.call.errno in _WRITEBACK_ERRORS
        step.record(OpKind.FSYNC, place, [FailedSync(place.inode)] if dropped else [])


def sync(step: Step) -> None:
    state = step.places.state
    if step.call.name == "sync" or _is_on_filesystem_of(step.opened(0), state):
        effects = [Sync(ROOT, SyncScope.EVERYTHING)] if step.succeeded else []
        step.record(OpKind.SYNC, Place(state), effects)


def sync_file_range(step: Step) -> None:
    """It writes no metadata and flushes no cache, so it promises nothing."""
    place = step.opened(0)
    if step.places.is_of_state(place):
        step.record(OpKind.SYNC, place)


def _transfer(step: Step, index: int, position: int | None, flags: int, fill: Fill) -> None:
    description = step.description(index)
    place, ledger = step.places.of(description), step.ledger
    length = step.call.value if step.succeeded else 0
    if length > _TRANSFER_MAX:
        raise Unreadable("an impossible length")
    if not step.places.is_of_state(place):
        return _written_outside(step, description, position, length)
    if length and not step.call.fd(index).deleted:
        step.expect(Change.MODIFIED, place.path, 1 + _interruptions(step))
    if step.is_special(place):
        return
    if (inode := step.changed_inode(OpKind.WRITE, place)) is None:
        return
    effects: list[Effect] = []
    if length and (unknown := flags & ~_RWF_KNOWN):
        step.gap(Gap.DATA, place.path, f"this recorder does not know its flag {unknown:#x}")
    if length:
        offset = _placed(step, description, place, inode, position, flags, length)
        data_offset = step.data.reserve(length)
        if step.data.keeps_bytes and not fill(data_offset, length):
            ledger.unseen.append(Unseen(len(ledger.ops), inode, offset, length, data_offset))
            ledger.incomplete.add(inode)
        effects = [Write(inode, offset, length, step.data, data_offset)]
        effects += privileges_dropped(step, inode)
        if scope := _sync_scope(description.flags, flags):
            effects.append(Sync(inode, scope, offset, offset + length))
    step.record(OpKind.WRITE, place, effects)


def _placed(
    step: Step,
    description: Description,
    place: Place,
    inode: InodeId,
    position: int | None,
    flags: int,
    length: int,
) -> int:
    """Where a write lands. On Linux even pwrite appends to a file opened with O_APPEND."""
    appends = flags & _RWF_APPEND or (description.flags & os.O_APPEND and not flags & _RWF_NOAPPEND)
    offset = description.offset if position is None else position
    if appends:
        offset = step.ledger.tree[inode].content.size
    if offset is None or offset < 0 or not description.descriptors:
        why = "the trace does not show where its descriptor points, as after SCM_RIGHTS"
        step.gap(Gap.DATA, place.path, why)
        offset = 0
    step.claim(Claim(inode) if appends else Claim(inode, offset, offset + length), place)
    if position is None:
        step.claim(Claim(description), place)
        description.offset = offset + length
    return offset


def _written_outside(
    step: Step, description: Description, position: int | None, length: int
) -> None:
    if description.is_stdout:
        step.ledger.output_size += length
    elif length and description.flags:
        step.places.outside.changed(description.path)
        if description.flags & os.O_APPEND:
            description.offset = None
        elif position is None:
            advance(step, description, length)


def _interruptions(step: Step) -> int:
    """A copy may notify once for each chunk; only other tasks' lines keep those from merging."""
    return 0 if "write" in step.call.name else 2 * (step.call.left - step.call.entered)


def _sync_scope(open_flags: int, write_flags: int) -> SyncScope | None:
    if open_flags & os.O_SYNC == os.O_SYNC or write_flags & _RWF_SYNC:
        return SyncScope.FULL
    return SyncScope.DATA if open_flags & os.O_DSYNC or write_flags & _RWF_DSYNC else None


def _position(step: Step, index: int) -> int | None:
    """The value before the call, from `NULL`, `[0]` or `[0] => [5]`."""
    if not step.succeeded or step.call.argument(index) == "NULL":
        return None
    numbers = step.call.numbers(index)
    if not numbers or not step.call.argument(index).startswith("["):
        raise Unreadable("no position")
    return numbers[0]


def _size(step: Step, index: int) -> int:
    size = step.call.number(index)
    if not 0 <= size <= UNBOUNDED:
        raise Unreadable("an impossible size")
    return size


def _reshaped(
    step: Step, kind: OpKind, place: Place, inode: InodeId, effects: list[Effect]
) -> None:
    step.claim(Claim(inode), place)
    step.expect(Change.MODIFIED, place.path)
    step.record(kind, place, [*effects, *privileges_dropped(step, inode)])


def _shifted(step: Step, place: Place, inode: InodeId, offset: int, by: int) -> list[Effect]:
    """Move the end of a file up, leaving a hole at `offset`, or down onto `offset`."""
    content = step.ledger.tree[inode].content
    if inode in step.ledger.incomplete or content.size + by < offset:
        step.gap(Gap.DATA, place.path, "it moves bytes that strace did not show")
        return []
    first = offset - min(by, 0)
    effects: list[Effect] = [Resize(inode, offset), Resize(inode, content.size + by)]
    for start, end, source, source_offset in content.extents():
        if end > first:
            skipped = max(first - start, 0)
            length = end - start - skipped
            effects.append(
                Write(inode, start + skipped + by, length, source, source_offset + skipped)
            )
    return effects


def _chunks(length: int) -> Iterator[tuple[int, int]]:
    return ((done, min(_CHUNK_SIZE, length - done)) for done in range(0, length, _CHUNK_SIZE))


def _copy_within(step: Step, inode: InodeId, start: int, data_offset: int, length: int) -> bool:
    node = step.ledger.tree[inode]
    if inode in step.ledger.incomplete or start + length > node.content.size:
        return False
    for done, size in _chunks(length):
        step.data.fill(data_offset + done, node.content.read(start + done, size))
    return True


def _copy_from_outside(step: Step, path: bytes, start: int, data_offset: int, length: int) -> bool:
    """Read the source again now, if it is a plain file that has not changed since the call."""
    if not path.startswith(b"/") or path in step.places.outside.touched:
        return False
    try:
        found = os.lstat(path)
        if not stat.S_ISREG(found.st_mode) or found.st_size < start + length:
            return False
        if found.st_ctime_ns > step.call.time_ns - _CLOCK_TICK_NS or not found.st_blocks:
            return False
        with open(path, "rb") as file:
            for done, size in _chunks(length):
                step.data.fill(data_offset + done, os.pread(file.fileno(), size, start + done))
    except (OSError, ValueError):
        return False
    return True


def _is_on_filesystem_of(place: Place, state: bytes) -> bool:
    if place.inode is not None:
        return True
    try:
        return os.stat(place.path).st_dev == os.stat(state).st_dev
    except (OSError, ValueError):
        return False
