"""Hand a finding to someone else: as evidence, as a directory, or as a bundle."""

from __future__ import annotations

import os
import stat
from contextlib import suppress
from pathlib import Path

from msgspec import Struct
from msgspec.structs import replace

from sideeye.formats.bundle import write_bundle
from sideeye.formats.evidence import read_evidence_file
from sideeye.formats.files import cause, shown_path
from sideeye.formats.output import output_file, reserve_output
from sideeye.formats.saved import Opened, is_archive, open_saved
from sideeye.model.case import Omission, SavedStates
from sideeye.model.define import AnyPath
from sideeye.model.evidence import Evidence
from sideeye.model.options import Limits
from sideeye.model.refusal import Reason, Refused, refuse
from sideeye.model.text import decoded, pasteable
from sideeye.model.tree import Kind, Tree
from sideeye.state.site.rebuild import write_tree

_DEVICES = (Kind.CHARACTER_DEVICE, Kind.BLOCK_DEVICE)


class Bundled(Struct, frozen=True):
    size: int
    omissions: tuple[Omission, ...]


class CheckedOut(Struct, frozen=True):
    omissions: tuple[Omission, ...]
    devices: tuple[bytes, ...]
    """Of a bundle: a stranger's device node would give access to that device."""


def evidence(path: AnyPath, limits: Limits) -> tuple[Evidence, tuple[Omission, ...]]:
    """`path` is a case, a bundle or an evidence file."""
    if not is_archive(path) and (alone := read_evidence_file(path, limits)):
        return alone, ()
    with open_saved(path, limits) as opened:
        found = _evidence(opened, path)
        return _pointing_at(found, path) if opened.is_bundle else found, opened.omissions


def checkout(path: AnyPath, directory: AnyPath, limits: Limits) -> CheckedOut:
    """Write the crashed state. Returns what is missing from it."""
    with open_saved(path, limits) as opened:
        states = _states(opened, path)
        devices = write_out(states.crashed, directory, is_foreign=opened.is_bundle)
        return CheckedOut(states.omissions, devices)


def write_out(tree: Tree, directory: AnyPath, *, is_foreign: bool) -> tuple[bytes, ...]:
    """Into a new directory. Returns the devices that were left out of a foreign tree."""
    tree, devices = _disarmed(tree) if is_foreign else (tree, ())
    target = Path(directory)
    _prepare(target)
    try:
        write_tree(tree, str(target))
    except Refused as refused:
        raise refuse(
            Reason.ENVIRONMENT,
            f"{shown_path(target)} is incomplete: {refused.refusal.message}",
            "remove it, and check out where there is room and you may write",
        ) from refused
    return devices


def bundle(case_path: AnyPath, output: AnyPath, budget_bytes: int, limits: Limits) -> Bundled:
    """`case_path` may itself be a bundle, to fit a smaller budget."""
    with suppress(OSError):
        if os.path.samefile(case_path, output):
            raise refuse(
                Reason.DEFINE_INVALID,
                f"{shown_path(output)} is both the input and the output",
                "give -o a path of its own",
            )
    with open_saved(case_path, limits) as opened:
        found, states = _evidence(opened, case_path), _states(opened, case_path)
        reserve_output(output, "bundle")
        with output_file(output) as file:
            omissions = write_bundle(file, opened.case, found, states, budget_bytes)
            return Bundled(file.tell(), omissions)


def _evidence(opened: Opened, path: AnyPath) -> Evidence:
    if opened.evidence is None:
        raise _not_beside("evidence", "evidence", path)
    return opened.evidence


def _states(opened: Opened, path: AnyPath) -> SavedStates:
    if opened.states is None:
        raise _not_beside("saved states", "states", path)
    return opened.states


def _not_beside(what: str, directory: str, path: AnyPath) -> Refused:
    return refuse(
        Reason.ENVIRONMENT,
        f"the case {shown_path(path)} has no {what} of its own in ../{directory}/ beside it",
        "use the case in the work directory that it was saved in, or a bundle made from it there; "
        "or explore again to save it afresh",
    )


def _pointing_at(found: Evidence, path: AnyPath) -> Evidence:
    """The paths in a bundle's evidence are those of the machine that made it."""
    where = os.fspath(path)
    case = decoded(where)
    replay = "-" if found.replay == "-" else pasteable(["sideeye", "replay", where])
    finding = found.finding and replace(found.finding, case=case, replay=replay, evidence=None)
    return replace(found, case=case, replay=replay, finding=finding)


def _prepare(target: Path) -> None:
    try:
        if not os.path.lexists(target):
            target.parent.mkdir(parents=True, exist_ok=True)
            target.mkdir(0o700)
        elif target.is_symlink() or not target.is_dir() or os.listdir(target):
            raise refuse(
                Reason.ENVIRONMENT,
                f"{shown_path(target)} exists and is not an empty directory",
                "name a new directory; checkout overwrites nothing",
            )
    except OSError as error:
        raise refuse(
            Reason.ENVIRONMENT,
            f"cannot check out into {shown_path(target)}: {cause(error)}",
            "name a new directory in a place where you may write",
        ) from error


def _disarmed(tree: Tree) -> tuple[Tree, tuple[bytes, ...]]:
    """A stranger's tree with nothing that grants a privilege, and the devices taken from it."""
    uid, gid = os.geteuid(), os.getegid()
    devices = []
    for path, inode, node in tree.walk():
        if node.kind in _DEVICES:
            devices.append(path)
            for parent, name in node.links:
                tree = tree.unlink(parent, name)
            continue
        privileged = 0 if node.kind is Kind.DIRECTORY else stat.S_ISUID | stat.S_ISGID
        # File capabilities and ACLs are xattrs too.
        xattrs = tuple(xattr for xattr in node.xattrs if xattr[0].startswith(b"user."))
        tree = tree.edit(inode, mode=node.mode & ~privileged, uid=uid, gid=gid, xattrs=xattrs)
    return tree, tuple(devices)
