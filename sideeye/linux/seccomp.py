"""Hold chosen system calls until another process has looked at them: seccomp_unotify(2).

- It is no ptrace, so a debugger works beneath it. But a held call skips a tracer's own seccomp
  stop, so the supervisor must never run beneath it.
- Without CAP_SYS_ADMIN a filter needs no_new_privs, under which a setuid program gains nothing.
- Once no process has the listener open, held calls fail with ENOSYS.
"""

from __future__ import annotations

import errno
import fcntl
import os
import re
import struct
from collections.abc import Collection
from contextlib import suppress
from typing import NamedTuple

from sideeye.linux import libc

_ON_X86_64_AND_AARCH64 = {
    "architecture": (0xC000003E, 0xC00000B7),
    "seccomp": (317, 277),
    "rename": (82, None),
    "renameat": (264, 38),
    "renameat2": (316, 276),
    "link": (86, None),
    "linkat": (265, 37),
    "unlink": (87, None),
    "unlinkat": (263, 35),
    "execve": (59, 221),
    "execveat": (322, 281),
}
_NUMBERS = {
    name: number
    for name, numbers in _ON_X86_64_AND_AARCH64.items()
    for machine, number in zip(("x86_64", "aarch64"), numbers, strict=True)
    if number and machine == os.uname().machine
}
_NAMES = {number: name for name, number in _NUMBERS.items()}

_PR_SET_NO_NEW_PRIVS = 38
_SET_MODE_FILTER = 1
_SPEC_ALLOW, _NEW_LISTENER, _WAIT_KILLABLE = 0x4, 0x8, 0x20
_LOAD, _JUMP_IF_EQUAL, _RETURN = 0x20, 0x15, 0x06
_ALLOW, _NOTIFY = 0x7FFF0000, 0x7FC00000
_RECEIVE, _SEND, _CONTINUE = 0xC0502100, 0xC0182101, 1
_NOTIFICATION = struct.Struct("QIIiIQ6Q")
_RESPONSE = struct.Struct("QqiI")
_CONTINUE_SINCE = (5, 5)


class HeldCall(NamedTuple):
    id: int
    tid: int
    name: str
    arguments: tuple[int, ...]


def hold_calls(names: Collection[str]) -> int:
    """Of this process and all that it starts. Returns the listener.

    PermissionError asks for `give_up_new_privileges`; any other OSError means that it cannot be.
    """
    import ctypes

    release = tuple(map(int, re.findall(r"\d+", os.uname().release)[:2]))
    if not _NUMBERS or release < _CONTINUE_SINCE:
        raise OSError(errno.ENOSYS, "this kernel cannot resume a held call")
    numbers = [_NUMBERS[name] for name in names if name in _NUMBERS]
    steps = [
        (_LOAD, 0, 0, 4),
        (_JUMP_IF_EQUAL, 0, len(numbers) + 1, _NUMBERS["architecture"]),
        (_LOAD, 0, 0, 0),
        *((_JUMP_IF_EQUAL, len(numbers) - at, 0, number) for at, number in enumerate(numbers)),
        (_RETURN, 0, 0, _ALLOW),
        (_RETURN, 0, 0, _NOTIFY),
    ]
    code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *step) for step in steps))
    program = struct.pack("HP", len(steps), ctypes.addressof(code))

    def install(flags: int) -> int:
        return libc.call("syscall", _NUMBERS["seccomp"], _SET_MODE_FILTER, flags, program)

    # Since Linux 5.19 a signal need not cut short a call that is being looked at.
    with suppress(OSError):
        return install(_SPEC_ALLOW | _NEW_LISTENER | _WAIT_KILLABLE)
    return install(_SPEC_ALLOW | _NEW_LISTENER)


def give_up_new_privileges() -> None:
    libc.call("prctl", _PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0)


def receive(listener: int) -> HeldCall | None:
    """None if its thread was killed or interrupted meanwhile."""
    buffer = bytearray(_NOTIFICATION.size)
    try:
        fcntl.ioctl(listener, _RECEIVE, buffer)
    except (FileNotFoundError, InterruptedError):
        return None
    id, tid, _, number, _, _, *arguments = _NOTIFICATION.unpack(buffer)
    return HeldCall(id, tid, _NAMES[number], tuple(arguments))


def resume(listener: int, call: HeldCall) -> None:
    with suppress(FileNotFoundError):
        fcntl.ioctl(listener, _SEND, _RESPONSE.pack(call.id, 0, 0, _CONTINUE))
