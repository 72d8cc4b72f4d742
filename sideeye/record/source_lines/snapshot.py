"""What is kept of a stopped thread, so that its stack can be unwound later."""

from __future__ import annotations

import os
import platform
import re
from pathlib import Path

from msgspec import Struct

EXTENSION_MODULE = re.compile(
    rb"^(?!.*/lib-dynload/).*\.(?:cpython-[^/\n]*|abi3)\.so$", re.MULTILINE
)
"""A line that ends in the path of a compiled Python module from outside the standard library."""

_STACK_BYTES_MAX = 1 << 20


class _Layout(Struct):
    """Indices into the kernel's structure of registers."""

    in_dwarf_order: tuple[int, ...]
    stack_pointer: int
    pc: int


_LAYOUTS = {
    # rax rdx rcx rbx rsi rdi rbp rsp r8 to r15, rip
    "x86_64": _Layout((10, 12, 11, 5, 13, 14, 4, 19, 9, 8, 7, 6, 3, 2, 1, 0, 16), 19, 16),
    "aarch64": _Layout(tuple(range(32)), 31, 32),
}


class Snapshot(Struct, frozen=True):
    maps: bytes
    """The lines of /proc/PID/maps that name a file."""
    registers: tuple[int, ...]
    """In DWARF's numbering."""
    pc: int
    stack_start: int
    stack: bytes


def take_snapshot(tid: int, kernel_registers: bytes) -> Snapshot:
    layout, words = _LAYOUTS[platform.machine()], memoryview(kernel_registers).cast("Q")
    start = words[layout.stack_pointer]
    with open(f"/proc/{tid}/mem", "rb", buffering=0) as memory:
        # The read stops short where the stack ends.
        stack = os.pread(memory.fileno(), _STACK_BYTES_MAX, start)
    lines = Path(f"/proc/{tid}/maps").read_bytes().splitlines(keepends=True)
    return Snapshot(
        b"".join(line for line in lines if b" /" in line),
        tuple(words[index] for index in layout.in_dwarf_order),
        words[layout.pc],
        start,
        stack,
    )
