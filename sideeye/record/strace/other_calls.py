"""Calls that no op describes: harmless, or refused by name when they reach the state."""

from __future__ import annotations

import errno
import re

from sideeye.native.journal import Ground, Note, Topic
from sideeye.record import notes
from sideeye.record.strace.call import AT_FDCWD, Fd
from sideeye.record.strace.descriptor_calls import set_close_on_exec
from sideeye.record.strace.ledger import Gap
from sideeye.record.strace.places import Place
from sideeye.record.strace.step import Step

FICLONE = 0x40049409
FICLONERANGE = 0x4020940D

_FIONCLEX, _FIOCLEX = 0x5450, 0x5451
# By type and number: FIBMAP, FIGETBSZ, FIEMAP, FIDEDUPERANGE, and the queries of fscrypt,
# fs-verity, ext4, xfs and btrfs that take an argument.
_READING_REQUESTS = frozenset(
    {0x0001, 0x0002, 0x660B, 0x9436, 0x6615, 0x6616, 0x661A, 0x6686, 0x6687, 0x6612, 0x6629}
    | {0x662A, 0x5826, 0x582C, 0x5838, 0x583B, 0x9411, 0x9412, 0x9414, 0x941E, 0x9423, 0x9424}
)
_TERMINAL_TYPE = ord("T")
_ONLY_RETURNS_DATA = 2
# The kernel gives these before it touches the file.
_CLONE_REJECTIONS = frozenset(
    {errno.EOPNOTSUPP, errno.ENOTTY, errno.EXDEV, errno.EINVAL, errno.EBADF, errno.EISDIR}
    | {errno.EPERM, errno.ETXTBSY, errno.ENOSYS}
)
_AIO_REQUEST = re.compile(r"aio_lio_opcode=(\w+),[^{}]*?aio_fildes=([0-9]{1,10})")
_AIO_READS = frozenset({"0", "0x5", "0x6", "0x7"})
# Newer than strace 6.1, so printed as `syscall_0xNNN`. These numbers hold on every architecture.
_HARMLESS_NUMBERS = frozenset(
    {0x14F, 0x150, 451, 453, 454, 455, 456, 457, 458, 459, 460, 461, 462, 464, 465, 468, 470, 471}
)


def ioctl(step: Step) -> None:
    call = step.call
    request = call.number(1) % (1 << 32)
    if request in (_FIOCLEX, _FIONCLEX):
        return set_close_on_exec(step, request == _FIOCLEX)
    place = step.opened(0)
    if not step.places.is_of_state(place) or _only_reads(request) or step.is_special(place):
        return
    if request == FICLONERANGE or (request == FICLONE and call.errno not in _CLONE_REJECTIONS):
        if step.succeeded or not step.reflinks_denied:
            name = "ioctl(FICLONE)" if request == FICLONE else "ioctl(FICLONERANGE)"
            step.unsupported(Ground.CLONE if step.succeeded else Ground.FAILED_CLONE, name, place)
    elif step.succeeded:
        step.gap(Gap.OPS, place.path, f"request {request:#x} may change a file")


def io_submit(step: Step) -> None:
    if not step.succeeded:
        return
    requests = _AIO_REQUEST.findall(step.call.text)
    paths = {fd.number: fd.path for fd in step.call.all_fds()}
    for opcode, number in requests:
        description = step.places.description(step.task, Fd(int(number), paths.get(int(number))))
        place = step.places.of(description)
        if opcode not in _AIO_READS and step.places.is_of_state(place):
            step.unsupported(Ground.AIO, "io_submit", place)
    if len(requests) < step.call.value:
        step.gap(Gap.OPS, b"its requests", "strace did not show them all")


def io_uring_setup(step: Step) -> None:
    note = Note(Topic.RING, step.task.pid, 0)
    if step.succeeded and (caveat := notes.caveat(note, step.task.program)):
        step.ledger.not_tested[caveat] = None


def unknown(step: Step) -> None:
    call = step.call
    if (call.returned and call.errno) or call.name == "???":
        return
    if number := re.fullmatch(r"syscall_0x([0-9a-f]{1,16})", call.name):
        if int(number[1], 16) not in _HARMLESS_NUMBERS:
            step.gap(Gap.OPS, b"an unknown subject", "this strace is too old to decode the call")
        return
    for place in _named_places(step):
        if step.places.is_of_state(place):
            step.gap(Gap.OPS, place.path, "sideeye does not know what that call does to a file")


def _only_reads(request: int) -> bool:
    return (
        request & 0xFFFF in _READING_REQUESTS
        or request >> 8 & 0xFF == _TERMINAL_TYPE
        or request >> 30 == _ONLY_RETURNS_DATA
    )


def _named_places(step: Step) -> list[Place]:
    places, task = step.places, step.task
    fds = [fd for fd in step.call.all_fds() if fd.number != AT_FDCWD]
    found = [places.of(places.description(task, fd)) for fd in fds]
    named = [places.resolve(task, task.surroundings.cwd, s, True) for s in step.call.all_strings()]
    # A string need not be a path, so one that names nothing does not count.
    return found + [place for place in named if place.inode is not None]
