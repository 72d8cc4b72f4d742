"""A call's signature: equal for calls that one line of the program probably made."""

from __future__ import annotations

import re
from functools import lru_cache

from sideeye.model.op import Op

Signature = tuple[str, str, bytes, bytes, bytes]

_WORD = re.compile(rb"[A-Za-z0-9]+")
_VARYING = re.compile(rb"[0-9]|[a-z][A-Z]|^tmp....|^[a-f]{2}$")
# Python's tempfile also draws underscores.
_TEMPORARY = re.compile(rb"tmp[a-z0-9_]{8}(?![a-z0-9_])")


def signature(op: Op) -> Signature:
    """A recording has no call sites; the program and the syscall stand in for one."""
    program = op.argv[0] if op.argv else b""
    return op.kind.value, op.syscall, program, masked(op.path), masked(op.new_path or b"")


@lru_cache(maxsize=1024)
def masked(path: bytes) -> bytes:
    """Numbers and random parts become `#`."""
    path = _TEMPORARY.sub(b"#", path)
    return _WORD.sub(lambda word: b"#" if _VARYING.search(word[0]) else word[0], path)
