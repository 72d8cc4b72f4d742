"""Calls that change a task rather than a file, and those that map files into it."""

from __future__ import annotations

import mmap

from sideeye.model.effects import Sync, SyncScope
from sideeye.model.op import OpKind
from sideeye.record.strace.ledger import Gap
from sideeye.record.strace.step import Step
from sideeye.record.strace.tasks import CLONE_FS, Description, SharedMapping

_CLONE_NEWNS = 0x20000
_CLONE_NEWUSER = 0x10000000
_MS_SYNC = 4
_UNCHANGED_ID = (1 << 32) - 1


def chdir(step: Step) -> None:
    if step.succeeded:
        place = step.opened(0) if step.call.name == "fchdir" else step.place(0, False, True)
        step.task.surroundings.cwd = Description(place.path, place.inode)


def umask(step: Step) -> None:
    step.task.surroundings.umask = step.call.number(0) & 0o777


def unshare(step: Step) -> None:
    if step.succeeded:
        flags = step.call.number(0)
        step.task.unshare(flags | (CLONE_FS if flags & (_CLONE_NEWNS | _CLONE_NEWUSER) else 0))


def set_id(step: Step, which: str, index: int) -> None:
    """Argument `index` becomes the user or group that owns new files."""
    value = step.call.number(index) % (1 << 32)
    if step.succeeded and value != _UNCHANGED_ID:
        setattr(step.task, which, value)


def change_view(step: Step) -> None:
    if step.succeeded:
        step.gap(Gap.OPS, b"its view of the filesystem", "its paths can no longer be followed")


def map_(step: Step) -> None:
    call = step.call
    if not step.succeeded or "<" not in call.text or not call.number(3) & mmap.MAP_SHARED:
        return
    description = step.description(4)
    if description.writable or description.inode is not None:
        end = call.value + call.number(1)
        step.task.mappings.append(SharedMapping(call.value, end, description, call.number(5)))
        if call.number(2) & mmap.PROT_WRITE:
            _may_store(step, description)


def protect(step: Step) -> None:
    if step.task.mappings and step.succeeded and step.call.number(2) & mmap.PROT_WRITE:
        for mapping in _overlapped(step):
            _may_store(step, mapping.description)


def remap(step: Step) -> None:
    if step.task.mappings and step.succeeded:
        old, new = step.call.number(0), step.call.value
        for mapping in [each for each in step.task.mappings if each.start <= old < each.end]:
            offset = mapping.offset + old - mapping.start
            unmap(step)
            moved = SharedMapping(new, new + step.call.number(2), mapping.description, offset)
            step.task.mappings.append(moved)


def unmap(step: Step) -> None:
    if not step.task.mappings or not step.succeeded:
        return
    start, end = _range(step)
    for mapping in _overlapped(step):
        step.task.mappings.remove(mapping)
        low, high, description = mapping.start, mapping.end, mapping.description
        if low < start:
            step.task.mappings.append(SharedMapping(low, start, description, mapping.offset))
        if high > end:
            rest = SharedMapping(end, high, description, mapping.offset + end - low)
            step.task.mappings.append(rest)


def msync(step: Step) -> None:
    start, end = _range(step)
    for mapping in _overlapped(step):
        place = step.places.of(mapping.description)
        if place.inode is not None:
            shift = mapping.offset - mapping.start
            low, high = max(start, mapping.start) + shift, min(end, mapping.end) + shift
            # The kernel syncs a mapping only if its file was opened for writing.
            waits = step.call.number(2) & _MS_SYNC and mapping.description.writable
            promise = Sync(place.inode, SyncScope.DATA, low, high)
            step.record(OpKind.SYNC, place, [promise] if waits and step.succeeded else [])


def _range(step: Step) -> tuple[int, int]:
    start, length = step.call.number(0), step.call.number(1)
    return start, start + length + -length % mmap.PAGESIZE


def _overlapped(step: Step) -> list[SharedMapping]:
    start, end = _range(step)
    return [each for each in step.task.mappings if max(each.start, start) < min(each.end, end)]


def _may_store(step: Step, description: Description) -> None:
    place = step.places.of(description)
    if step.places.is_of_state(place):
        why = "the mapping is shared and writable, and strace does not show stores"
        step.gap(Gap.DATA, place.path, why)
    else:
        step.places.outside.mapped.add(place.path)
        step.places.outside.changed(place.path)
