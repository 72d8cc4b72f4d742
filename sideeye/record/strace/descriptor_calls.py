"""Calls that open, copy, close and position descriptors."""

from __future__ import annotations

import fcntl
import os

from sideeye.model.effects import Create, Effect, Link, Resize
from sideeye.model.op import OpKind
from sideeye.model.tree import Kind
from sideeye.record.strace.attribute_calls import privileges_dropped
from sideeye.record.strace.call import Fd
from sideeye.record.strace.ledger import Change, Claim, Gap
from sideeye.record.strace.places import Place
from sideeye.record.strace.step import Step
from sideeye.record.strace.tasks import CLONE_FILES, Description, is_tmpfile

_CLOSE_RANGE_UNSHARE = 2
_CLOSE_RANGE_CLOEXEC = 4
_RESOLVE_IN_ROOT = 0x10
_UNNAMED = b"/(unnamed)"
_CHANGING_FLAGS = os.O_WRONLY | os.O_RDWR | os.O_CREAT | os.O_TRUNC
_EXCLUSIVE = os.O_CREAT | os.O_EXCL


def open_(step: Step, at: bool) -> None:
    flags, mode = _open_flags_and_mode(step, at)
    if flags & os.O_PATH:
        flags &= ~_CHANGING_FLAGS
    if not step.succeeded and not flags & _CHANGING_FLAGS:
        return
    follow = not flags & os.O_NOFOLLOW and flags & _EXCLUSIVE != _EXCLUSIVE
    place = step.place(0, at, follow)
    if is_tmpfile(flags) and place.inode is not None and step.places.has_left(place.inode):
        place = Place(place.path)
    if not step.succeeded:
        return _failed_open(step, place, flags)
    fd = step.call.returned_fd
    if not is_tmpfile(flags):
        place = _corrected(step, place, fd)
    if not step.places.is_of_state(place):
        place = _opened_outside(step, place, flags, fd)
    elif flags & _CHANGING_FLAGS and not step.is_special(place):
        place = _opened_to_change(step, place, flags, mode, fd)
    is_stdout = place.through is not None and place.through.is_stdout
    description = Description(place.path, place.inode, flags, is_stdout=is_stdout)
    if place.inode is None:
        step.places.outside.open.setdefault(place.path, set()).add(description)
    step.task.descriptors.install(fd.number, description, bool(flags & os.O_CLOEXEC))


def close(step: Step) -> None:
    step.task.descriptors.close(step.call.fd(0).number)


def close_range(step: Step) -> None:
    if not step.succeeded:
        return
    first, last, flags = step.call.fd(0).number, step.call.fd(1).number, step.call.number(2)
    step.task.unshare(CLONE_FILES if flags & _CLOSE_RANGE_UNSHARE else 0)
    descriptors = step.task.descriptors
    for number in [number for number in descriptors.open if first <= number <= last % (1 << 32)]:
        if flags & _CLOSE_RANGE_CLOEXEC:
            descriptors.close_on_exec.add(number)
        else:
            descriptors.close(number)


def dup(step: Step) -> None:
    if step.succeeded:
        _duplicate(step, step.call.name == "dup3" and step.call.number(2) != 0)


def fcntl_(step: Step) -> None:
    if not step.succeeded:
        return
    command = step.call.number(1)
    if command in (fcntl.F_DUPFD, fcntl.F_DUPFD_CLOEXEC):
        _duplicate(step, command == fcntl.F_DUPFD_CLOEXEC)
    elif command == fcntl.F_SETFD:
        set_close_on_exec(step, bool(step.call.number(2) & fcntl.FD_CLOEXEC))
    elif command == fcntl.F_SETFL:
        description = step.description(0)
        description.flags = description.flags & ~os.O_APPEND | step.call.number(2) & os.O_APPEND
        if description.writable:
            step.claim(Claim(description), step.places.of(description))


def set_close_on_exec(step: Step, wanted: bool) -> None:
    marked = step.task.descriptors.close_on_exec
    (marked.add if wanted else marked.discard)(step.call.fd(0).number)


def lseek(step: Step) -> None:
    if step.succeeded and (description := _tracked(step)):
        contested = _offset_is_contested(step, description, shared=False)
        description.offset = None if contested else step.call.value


def read(step: Step) -> None:
    # These arguments are printed raw, which keeps what was read out of the log.
    positioned = step.call.name == "preadv2" and step.call.number(3) % (1 << 64) < 1 << 63
    if step.succeeded and not positioned and (description := _tracked(step)):
        advance(step, description, step.call.value)


def advance(step: Step, description: Description, length: int) -> None:
    """Move an offset past bytes that were read, or written outside the state."""
    if _offset_is_contested(step, description, shared=True):
        description.offset = None
    elif description.offset is not None:
        description.offset += length


def _tracked(step: Step) -> Description | None:
    return step.task.descriptors.open.get(step.call.fd(0).number)


def _offset_is_contested(step: Step, description: Description, shared: bool) -> bool:
    claim = Claim(description, shared=shared)
    if description.inode is not None and description.writable:
        step.claim(claim, step.places.of(description))
        return False
    return step.contested(claim)


def _duplicate(step: Step, close_on_exec: bool) -> None:
    number = step.call.value
    if number != step.call.fd(0).number:
        step.task.descriptors.install(number, step.description(0), close_on_exec)


def _open_flags_and_mode(step: Step, at: bool) -> tuple[int, int]:
    call = step.call
    if call.name == "creat":
        return os.O_WRONLY | os.O_CREAT | os.O_TRUNC, call.number(1)
    if call.name == "openat2":
        flags = call.field("flags") if "flags=" in call.text or step.succeeded else 0
        return flags, call.field("mode") if "mode=" in call.text else 0
    flags = call.number(1 + at)
    return flags, call.number(2 + at) if flags & os.O_CREAT or is_tmpfile(flags) else 0


def _failed_open(step: Step, place: Place, flags: int) -> None:
    if is_tmpfile(flags) and place.inode is not None:
        step.record(OpKind.OPEN, Place(place.path + _UNNAMED))
    elif not step.is_special(place):
        step.concerns_state(OpKind.OPEN, place)


def _corrected(step: Step, place: Place, fd: Fd) -> Place:
    """What /proc says of the new descriptor is surer than a walk outside the state.

    Inside, the walk is surer: another task may have renamed the file before strace looked.
    """
    rooted = step.call.name == "openat2" and step.call.field("resolve") & _RESOLVE_IN_ROOT
    # A stand-in for something from outside may really be a symlink.
    is_sure = step.places.is_of_state(place) and place.inode not in step.ledger.arrivals
    if (is_sure and not rooted) or fd.path is None or fd.deleted:
        return place
    return step.places.at(fd.path)._replace(through=place.through)


def _opened_outside(step: Step, place: Place, flags: int, fd: Fd) -> Place:
    outside = step.places.outside
    if is_tmpfile(flags):
        return Place(fd.path or b"")
    if flags & os.O_CREAT and flags & (os.O_EXCL | os.O_TRUNC):
        outside.created(place.path)
    elif flags & (os.O_CREAT | os.O_TRUNC):
        outside.changed(place.path)
    return place


def _opened_to_change(step: Step, place: Place, flags: int, mode: int, fd: Fd) -> Place:
    ledger = step.ledger
    effects: list[Effect] = []
    if is_tmpfile(flags) and place.inode is not None:
        inode = ledger.new_id()
        effects = [Create(inode, step.new_inode(Kind.FILE, mode, place.inode, place))]
        place = Place(place.path + _UNNAMED, inode)
    elif place.inode is None and place.parent is not None and flags & os.O_CREAT:
        inode = ledger.new_id()
        node = step.new_inode(Kind.FILE, mode, place.parent, place)
        effects = [Create(inode, node), Link(place.parent, place.name, inode)]
        place = place._replace(inode=inode)
        step.expect(Change.APPEARED, place.path)
    elif place.inode is None or flags & _EXCLUSIVE == _EXCLUSIVE:
        step.gap(Gap.OPS, place.path, "the calls before it do not explain what it found there")
    elif flags & os.O_TRUNC and ledger.tree[place.inode].kind is Kind.FILE:
        effects = [Resize(place.inode, 0), *privileges_dropped(step, place.inode)]
        step.claim(Claim(place.inode), place)
        step.expect(Change.MODIFIED, place.path if fd.path is None else fd.path)
    step.claim_name(place, shared=True)
    if place.inode is not None:
        ledger.namespace.opened(place.inode, step.places.op_path(place))
    step.record(OpKind.OPEN, place, effects)
    return place
