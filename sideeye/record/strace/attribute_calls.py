"""Calls that change modes, owners, times and extended attributes."""

from __future__ import annotations

import stat
import struct
from collections.abc import Callable

from sideeye.model.effects import Effect, SetAttributes, SetTimes
from sideeye.model.op import OpKind
from sideeye.model.tree import Inode, InodeId, Kind, Xattrs
from sideeye.record.strace.call import Unreadable
from sideeye.record.strace.ledger import Change, Claim, Gap
from sideeye.record.strace.places import Place
from sideeye.record.strace.step import AT_SYMLINK_NOFOLLOW, Step

Subject = Callable[[Step], tuple[Place, int]]
"""Finds the file that a call names, and the index of the argument that follows it."""

_UTIME_NOW = (1 << 30) - 1
_UTIME_OMIT = (1 << 30) - 2
_UNCHANGED_ID = (1 << 32) - 1
_ACCESS_ACL = b"system.posix_acl_access"
_ACL_ENTRY = struct.Struct("<HHI")
_ACL_OWNER, _ACL_GROUP, _ACL_MASK, _ACL_OTHER = 0x01, 0x04, 0x10, 0x20


def by_path(step: Step) -> tuple[Place, int]:
    return step.place(0, at=False, follow=True), 1


def by_link(step: Step) -> tuple[Place, int]:
    return step.place(0, at=False), 1


def by_descriptor(step: Step) -> tuple[Place, int]:
    return step.opened(0), 1


def by_directory(flags_index: int | None = None) -> Subject:
    def subject(step: Step) -> tuple[Place, int]:
        flags = 0 if flags_index is None else step.call.number(flags_index)
        return step.place(0, at=True, follow=not flags & AT_SYMLINK_NOFOLLOW), 2

    return subject


def chmod(step: Step, subject: Subject) -> None:
    place, index = subject(step)
    if (inode := _claimed(step, OpKind.CHMOD, place)) is None:
        return
    mode, xattrs = step.call.number(index) & 0o7777, dict(step.ledger.tree[inode].xattrs)
    if _ACCESS_ACL not in xattrs:
        return step.record(OpKind.CHMOD, place, [SetAttributes(inode, mode=mode)])
    xattrs[_ACCESS_ACL] = _acl_with_mode(xattrs[_ACCESS_ACL], mode)
    step.record(OpKind.CHMOD, place, [SetAttributes(inode, mode=mode, xattrs=_sorted(xattrs))])


def chown(step: Step, subject: Subject) -> None:
    place, index = subject(step)
    if (inode := _claimed(step, OpKind.CHOWN, place)) is None:
        return
    node = step.ledger.tree[inode]
    uid, gid = (step.call.number(index + which) % (1 << 32) for which in (0, 1))
    effect = SetAttributes(
        inode,
        mode=node.mode if node.kind is Kind.DIRECTORY else _without_privileges(node),
        uid=node.uid if uid == _UNCHANGED_ID else uid,
        gid=node.gid if gid == _UNCHANGED_ID else gid,
    )
    step.record(OpKind.CHOWN, place, [effect])


def set_times(step: Step, subject: Subject) -> None:
    place, index = subject(step)
    if (inode := step.changed_inode(OpKind.UTIME, place)) is None:
        return
    node, (atime_ns, mtime_ns) = step.ledger.tree[inode], _times_ns(step, index)
    if atime_ns is None and mtime_ns is not None:
        # The kernel reports a change of the mtime alone as a modification.
        step.expect(Change.MODIFIED, place.path)
    effect = SetTimes(
        inode,
        node.atime_ns if atime_ns is None else atime_ns,
        node.mtime_ns if mtime_ns is None else mtime_ns,
    )
    step.record(OpKind.UTIME, place, [effect])


def set_xattr(step: Step, subject: Subject) -> None:
    place, index = subject(step)
    if (inode := _claimed(step, OpKind.XATTR, place)) is None:
        return
    node, name = step.ledger.tree[inode], step.call.string(index) or b""
    size = step.call.number(index + 2)
    if not 0 <= size <= 1 << 16:
        raise Unreadable("an impossible size")
    # strace leaves out a value's final NUL.
    value = (step.call.string(index + 1) or b"").ljust(size, b"\0")
    xattrs, mode = {**dict(node.xattrs), name: value}, None
    if name == _ACCESS_ACL:
        permissions = {tag: bits for tag, bits, _ in _acl_entries(value)}
        if permissions:
            mode = node.mode & ~0o777 | _acl_mode(permissions)
        if _ACL_MASK not in permissions:
            del xattrs[name]
    step.record(OpKind.XATTR, place, [SetAttributes(inode, mode=mode, xattrs=_sorted(xattrs))])


def remove_xattr(step: Step, subject: Subject) -> None:
    place, index = subject(step)
    if (inode := _claimed(step, OpKind.XATTR, place)) is None:
        return
    xattrs = dict(step.ledger.tree[inode].xattrs)
    xattrs.pop(step.call.string(index) or b"", None)
    step.record(OpKind.XATTR, place, [SetAttributes(inode, xattrs=_sorted(xattrs))])


def privileges_dropped(step: Step, inode: InodeId) -> list[Effect]:
    """A change of content by anyone but root takes a file's setuid and setgid bits away."""
    node = step.ledger.tree[inode]
    mode = _without_privileges(node)
    return [] if step.task.uid == 0 or mode == node.mode else [SetAttributes(inode, mode=mode)]


def _claimed(step: Step, kind: OpKind, place: Place) -> InodeId | None:
    inode = step.changed_inode(kind, place)
    if inode is not None:
        step.claim(Claim((inode, kind)), place, Gap.DATA)
    return inode


def _without_privileges(node: Inode) -> int:
    return node.mode & ~(stat.S_ISUID | (stat.S_ISGID if node.mode & stat.S_IXGRP else 0))


def _times_ns(step: Step, index: int) -> tuple[int | None, int | None]:
    """None is a time that stays."""
    call = step.call
    if call.argument(index) == "NULL":
        return call.time_ns, call.time_ns
    numbers = call.numbers(index)
    if call.name == "utime" and len(numbers) == 2:
        return numbers[0] * 10**9, numbers[1] * 10**9
    if len(numbers) != 4:
        raise Unreadable("no pair of times")

    def time_ns(seconds: int, fraction: int) -> int | None:
        if call.name != "utimensat":
            return seconds * 10**9 + fraction * 1000
        special = {_UTIME_NOW: call.time_ns, _UTIME_OMIT: None}
        return special.get(fraction, seconds * 10**9 + fraction)

    return time_ns(*numbers[:2]), time_ns(*numbers[2:])


def _sorted(xattrs: dict[bytes, bytes]) -> Xattrs:
    return tuple(sorted(xattrs.items()))


def _acl_entries(acl: bytes) -> list[tuple[int, int, int]]:
    entries = acl[4:]
    return [] if len(entries) % _ACL_ENTRY.size else list(_ACL_ENTRY.iter_unpack(entries))


def _acl_mode(permissions: dict[int, int]) -> int:
    """An ACL's mask, where it has one, is what the mode shows as the group's bits."""
    group = permissions.get(_ACL_MASK, permissions.get(_ACL_GROUP, 0))
    return (
        permissions.get(_ACL_OWNER, 0) << 6 | group << 3 | permissions.get(_ACL_OTHER, 0)
    ) & 0o777


def _acl_with_mode(acl: bytes, mode: int) -> bytes:
    from_mode = {_ACL_OWNER: mode >> 6 & 7, _ACL_MASK: mode >> 3 & 7, _ACL_OTHER: mode & 7}
    entries = _acl_entries(acl)
    return acl[:4] + b"".join(
        _ACL_ENTRY.pack(tag, from_mode.get(tag, bits), who) for tag, bits, who in entries
    )
