"""Calls that make, move and remove names.

`at` says that each path comes after a directory descriptor.
"""

from __future__ import annotations

import stat

from msgspec.structs import replace

from sideeye.model.content import Content
from sideeye.model.effects import Create, Effect, Exchange, Link, Rename, Unlink
from sideeye.model.op import OpKind
from sideeye.model.tree import ROOT, Inode, InodeId, Kind, is_within
from sideeye.native.journal import Ground
from sideeye.record.strace.ledger import Change, Gap
from sideeye.record.strace.outside import Entered
from sideeye.record.strace.places import Place
from sideeye.record.strace.step import Step
from sideeye.record.strace.tasks import is_tmpfile

_AT_REMOVEDIR = 0x200
_AT_SYMLINK_FOLLOW = 0x400
_RENAME_EXCHANGE = 2
_RENAME_WHITEOUT = 4
_SPECIAL_KINDS = {
    stat.S_IFIFO: Kind.FIFO,
    stat.S_IFSOCK: Kind.SOCKET,
    stat.S_IFCHR: Kind.CHARACTER_DEVICE,
    stat.S_IFBLK: Kind.BLOCK_DEVICE,
}


def mkdir(step: Step, at: bool) -> None:
    _make(step, OpKind.MKDIR, step.place(0, at), Kind.DIRECTORY, step.call.number(1 + at))


def mknod(step: Step, at: bool) -> None:
    mode = step.call.number(1 + at)
    kind = _SPECIAL_KINDS.get(stat.S_IFMT(mode & 0xFFFF), Kind.FILE)
    is_device = kind in (Kind.CHARACTER_DEVICE, Kind.BLOCK_DEVICE)
    device = step.call.number(2 + at) if is_device else 0
    _make(step, OpKind.MKNOD, step.place(0, at), kind, mode, device=device)


def symlink(step: Step, at: bool) -> None:
    target, place = step.call.string(0) or b"", step.place(1, at)
    _make(step, OpKind.SYMLINK, place, Kind.SYMLINK, 0o777, content=Content.of(target))
    if step.succeeded and not step.places.is_of_state(place):
        step.places.outside.symlinks[place.path] = target


def bind(step: Step) -> None:
    if 'sun_path="' in step.call.text and (paths := step.call.strings(1)):
        place = step.places.resolve(step.task, step.task.surroundings.cwd, paths[0], False)
        _make(step, OpKind.BIND, place, Kind.SOCKET, 0o777)


def unlink(step: Step, at: bool) -> None:
    is_rmdir = step.call.number(2) & _AT_REMOVEDIR if at else step.call.name == "rmdir"
    kind, place = OpKind.RMDIR if is_rmdir else OpKind.UNLINK, step.place(0, at)
    step.places.note_whereabouts(place)
    if step.succeeded and place.inode == ROOT:
        step.unsupported(Ground.ROOT, step.call.name, place)
    elif not _holds_name(step, place):
        if step.succeeded:
            step.places.outside.removed(place.path)
    elif not step.succeeded:
        step.record(kind, place)
    elif place.parent is None or place.inode is None:
        step.lost(kind, place)
    else:
        _names_change(step, vanished=place)
        step.record(kind, place, [Unlink(place.parent, place.name, place.inode)])


def link(step: Step, at: bool) -> None:
    follow = at and bool(step.call.number(4) & _AT_SYMLINK_FOLLOW)
    old, new = step.place(0, at, follow), step.place(1 + at, at)
    if not step.places.is_of_state(old) and not _holds_name(step, new):
        if step.succeeded:
            step.places.outside.created(new.path)
    elif not step.succeeded:
        step.record(OpKind.LINK, old, (), new)
    elif _is_unexplained(step, old, new) or (new.parent is not None and new.inode is not None):
        step.lost(OpKind.LINK, old, new)
    else:
        _link(step, old, new)


def rename(step: Step, at: bool) -> None:
    flags = step.call.number(4) if step.call.name == "renameat2" else 0
    kind = OpKind.EXCHANGE if flags & _RENAME_EXCHANGE else OpKind.RENAME
    old, new = step.place(0, at), step.place(1 + at, at)
    step.places.note_whereabouts(new)
    holders = [place for place in (old, new) if is_within(step.places.state, place.path or b"?")]
    if step.succeeded and holders and old.path != new.path:
        step.unsupported(Ground.ROOT, step.call.name, holders[0])
    elif not _holds_name(step, old) and not _holds_name(step, new):
        if step.succeeded:
            step.places.outside.moved(old.path, new.path, kind is OpKind.EXCHANGE)
    elif not step.succeeded or (old.inode is not None and old.inode == new.inode):
        step.record(kind, old, (), new)
    elif _is_unexplained(step, old, new) or _encloses(old, new) or _encloses(new, old):
        step.lost(kind, old, new)
    elif kind is OpKind.EXCHANGE:
        _exchange(step, old, new)
    else:
        _rename(step, old, new, bool(flags & _RENAME_WHITEOUT))


def _make(step: Step, op: OpKind, place: Place, kind: Kind, mode: int, **fields: object) -> None:
    if not step.concerns_state(op, place):
        if step.succeeded:
            step.places.outside.created(place.path)
    elif place.parent is None or place.inode is not None:
        step.lost(op, place)
    else:
        _names_change(step, appeared=place)
        step.record(op, place, _made(step, place.parent, place, kind, mode, **fields))


def _made(
    step: Step, parent: InodeId, place: Place, kind: Kind, mode: int, **fields: object
) -> list[Effect]:
    inode = step.ledger.new_id()
    node = replace(step.new_inode(kind, mode, parent, place), **fields)
    return [Create(inode, node), Link(parent, place.name, inode)]


def _holds_name(step: Step, place: Place) -> bool:
    """An outside name of a state file is not a name in the state."""
    return place.parent is not None or step.places.is_inside(place.path)


def _is_unexplained(step: Step, old: Place, new: Place) -> bool:
    return (_holds_name(step, old) and old.inode is None) or (
        _holds_name(step, new) and new.parent is None
    )


def _encloses(top: Place, below: Place) -> bool:
    return below.path.startswith(top.path + b"/")


def _names_change(step: Step, vanished: Place | None = None, appeared: Place | None = None) -> None:
    for change, place in ((Change.VANISHED, vanished), (Change.APPEARED, appeared)):
        if place is not None:
            step.claim_name(place)
            step.expect(change, place.path)


def _link(step: Step, old: Place, new: Place) -> None:
    outside = step.places.outside
    step.claim_name(old, shared=True)
    _names_change(step, appeared=new)
    inode, effects = _entering(step, old)
    if new.parent is not None:
        effects.append(Link(new.parent, new.name, inode))
    step.record(OpKind.LINK, old, effects, new)
    if new.parent is None:
        outside.created(new.path)
        outside.aliases[new.path] = inode
    elif old.inode is None and not (old.through and is_tmpfile(old.through.flags)):
        outside.aliases[old.path] = inode
        outside.history.append(Entered(old.path, inode, linked=True))


def _rename(step: Step, old: Place, new: Place, whiteout: bool) -> None:
    _names_change(step, vanished=old, appeared=new)
    inode, effects = _entering(step, old)
    if old.parent is not None and new.parent is not None:
        effects.append(Rename(old.parent, old.name, new.parent, new.name, inode, new.inode))
    elif new.parent is not None:
        effects.append(Link(new.parent, new.name, inode))
    elif old.parent is not None:
        effects.append(Unlink(old.parent, old.name, inode))
    if whiteout and old.parent is not None:
        effects += _made(step, old.parent, old, Kind.CHARACTER_DEVICE, 0)
    step.record(OpKind.RENAME, old, effects, new)
    _crossed(step, old, new, inode, exchanged=False)


def _exchange(step: Step, one: Place, other: Place) -> None:
    _names_change(step, vanished=one, appeared=other)
    step.expect(Change.VANISHED, other.path)
    step.expect(Change.APPEARED, one.path)
    outer, inner = (one, other) if one.parent is None else (other, one)
    if inner.parent is None or inner.inode is None or _is_unexplained(step, other, one):
        return step.lost(OpKind.EXCHANGE, one, other)
    inode, effects = _entering(step, outer)
    if outer.parent is None:
        effects.append(Link(inner.parent, inner.name, inode))
    else:
        effects.append(
            Exchange(inner.parent, inner.name, inner.inode, outer.parent, outer.name, inode)
        )
    step.record(OpKind.EXCHANGE, one, effects, other)
    _crossed(step, outer, inner, inode, exchanged=True)


def _crossed(step: Step, old: Place, new: Place, inode: InodeId, exchanged: bool) -> None:
    """Bring the outside up to date after a rename with an end there."""
    outside, is_inside = step.places.outside, step.places.is_inside
    if is_inside(old.path) and is_inside(new.path):
        return
    outside.moved(old.path, new.path, exchanged)
    outside.aliases.pop(new.path, None)
    if new.parent is None:
        outside.aliases[new.path] = inode
    elif old.inode is None:
        outside.history.append(Entered(old.path, inode, linked=False))
    if exchanged and old.parent is None and new.inode is not None:
        outside.aliases[old.path] = new.inode


def _entering(step: Step, place: Place) -> tuple[InodeId, list[Effect]]:
    """The inode at `place`. One from outside gets a stand-in until the run's end shows it."""
    if place.inode is not None:
        return place.inode, []
    ledger, outside = step.ledger, step.places.outside
    inode = ledger.new_id()
    ledger.arrivals[inode] = len(ledger.ops)
    ledger.incomplete.add(inode)
    if any(is_within(path, place.path) for path in outside.mapped):
        step.gap(Gap.DATA, place.path, "it was mapped writable, and strace does not show stores")
    if any(is_within(path, place.path) for path in outside.aliases):
        step.gap(Gap.OPS, place.path, "it holds a file of the state among others that are unknown")
    for description in outside.open.pop(place.path, ()):
        description.inode = inode
    target = outside.symlinks.get(place.path)
    node = Inode(Kind.FILE) if target is None else Inode(Kind.SYMLINK, content=Content.of(target))
    return inode, [Create(inode, node)]
