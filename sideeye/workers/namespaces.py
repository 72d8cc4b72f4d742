"""Private mount and network namespaces. Only for a helper: they change the calling process.

An ordinary user gets them through a user namespace, which needs a process with one thread. Root
never enters one: only its own id would be mapped there, and chown would fail.
"""

from __future__ import annotations

import os
import stat
import struct
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from sideeye.linux import libc, seccomp
from sideeye.model.refusal import Reason, Refused, refuse
from sideeye.model.text import shown
from sideeye.process.helper import Helper
from sideeye.process.orphan import is_orphaned

_CLONE_NEWNS = 0x00020000
_CLONE_NEWUSER = 0x10000000
_CLONE_NEWNET = 0x40000000
_MS_BIND = 0x1000
_MS_REC = 0x4000
_MS_SLAVE = 0x80000
_CAPABILITY_VERSION_3 = 0x20080522
_CAP_NET_ADMIN = 12
_CAP_SYS_ADMIN = 21
_LOOPBACK_INDEX = 1
_HOW_TO_ALLOW = (
    "allow user namespaces (sysctl user.max_user_namespaces, or on Ubuntu "
    "kernel.apparmor_restrict_unprivileged_userns=0; in Docker, --cap-add SYS_ADMIN)"
)


def namespaces_unavailable(private_network: bool = False) -> str | None:
    """Why workers cannot have their namespaces here, if they cannot. Found out by trying."""

    def attempt(_request: None) -> None:
        enter_mount_namespace()
        bind(os.devnull, os.devnull)
        with _refusing("a seccomp listener, to stop moves into a worker's copy", "use --jobs 1"):
            seccomp.hold_calls(())
        if private_network:
            enter_new_network()

    if private_network:
        prepare_networks()
    try:
        with Helper("the trial of namespaces", lambda: attempt) as helper:
            helper.call(None)
    except Refused as refused:
        if is_orphaned(refused):
            raise
        return refused.refusal.message
    return None


def enter_mount_namespace() -> None:
    with _refusing("a private mount namespace", _HOW_TO_ALLOW):
        _unshare(_CLONE_NEWNS)
        # Mounts made here must not spread to the host. The host's (autofs) may still arrive.
        libc.call("mount", None, b"/", None, _MS_REC | _MS_SLAVE, None)


def bind(source: str, target: str) -> None:
    with _refusing(f"a private mount on {shown(target)}", "make it a directory that you can enter"):
        libc.call("mount", os.fsencode(source), os.fsencode(target), None, _MS_BIND, None)


def make_privately(path: str) -> None:
    """Make a missing directory appear in this mount namespace alone.

    Its nearest ancestor is covered with a tmpfs, into which all that was there is bound again.
    """
    ancestor = path
    while not os.path.lexists(ancestor):
        ancestor = os.path.dirname(ancestor)
    next_step = f"create {shown(path)} on that machine; it is only covered, never written to"
    # A mount on top of / is not seen by a process whose root is already there.
    if os.path.realpath(ancestor) == "/":
        raise refuse(Reason.ENVIRONMENT, f"no part of {shown(path)} exists", next_step)
    with _refusing(f"the missing directory {shown(path)}", next_step):
        covered = os.open(ancestor, os.O_RDONLY | os.O_DIRECTORY)
        try:
            options = b"mode=%o" % stat.S_IMODE(os.fstat(covered).st_mode)
            libc.call("mount", b"tmpfs", os.fsencode(ancestor), b"tmpfs", 0, options)
            for name in os.listdir(covered):
                with suppress(FileNotFoundError):
                    _show_again(f"/proc/self/fd/{covered}/{name}", os.path.join(ancestor, name))
        finally:
            os.close(covered)
        os.makedirs(path)


def prepare_networks() -> None:
    """Pay for the slow import once, before forking."""
    import pyroute2  # noqa: F401


def enter_new_network() -> None:
    """A network that has only a loopback, with no socket left over from an earlier command."""
    from pyroute2 import IPRoute, NetlinkError

    next_step = f"{_HOW_TO_ALLOW}, or leave out private_network: checks then run one at a time"
    with _refusing("the network namespace that private_network asks for", next_step):
        _unshare(_CLONE_NEWNET)
        try:
            with IPRoute() as routes:
                routes.link("set", index=_LOOPBACK_INDEX, state="up")
        except NetlinkError as error:
            raise OSError(error.code, f"bringing up loopback: {os.strerror(error.code)}") from error


@contextmanager
def _refusing(wanted: str, next_step: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        message = f"cannot make {wanted} ({error.strerror})"
        raise refuse(Reason.ENVIRONMENT, message, next_step) from None


def _unshare(flag: int) -> None:
    try:
        libc.call("unshare", flag)
    except PermissionError:
        if os.geteuid() == 0:
            raise
        _enter_user_namespace()
        libc.call("unshare", flag)


def _enter_user_namespace() -> None:
    uid, gid = os.geteuid(), os.getegid()
    libc.call("unshare", _CLONE_NEWUSER)
    maps = {"setgroups": "deny", "uid_map": f"{uid} {uid} 1", "gid_map": f"{gid} {gid} 1"}
    for name, text in maps.items():
        with open(f"/proc/self/{name}", "w") as file:
            file.write(text)
    # We now hold every capability. A program loses them at exec, but a check that is a function
    # would keep them, and could read files whose mode forbids it.
    kept = 1 << _CAP_SYS_ADMIN | 1 << _CAP_NET_ADMIN
    header = struct.pack("Ii", _CAPABILITY_VERSION_3, 0)
    libc.call("capset", header, struct.pack("6I", kept, kept, 0, 0, 0, 0))


def _show_again(source: str, target: str) -> None:
    mode = os.lstat(source).st_mode
    if stat.S_ISLNK(mode):
        os.symlink(os.readlink(source), target)
        return
    if stat.S_ISDIR(mode):
        os.mkdir(target)
    else:
        os.mknod(target)
    libc.call("mount", os.fsencode(source), os.fsencode(target), None, _MS_BIND | _MS_REC, None)
