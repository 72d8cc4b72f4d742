"""A call's signature: equal for calls that one line of the program probably made."""

from __future__ import annotations

import re
from collections.abc import Iterator
from functools import lru_cache

from sideeye.model.op import Op
from sideeye.model.recording import Recording

Signature = tuple[str, str, bytes, bytes, bytes]

_WORD = re.compile(rb"[A-Za-z0-9]+")
_VARYING = re.compile(rb"[0-9]|[a-z][A-Z]|^tmp....|^[a-f]{2}$")
# Python's tempfile also draws underscores.
_TEMPORARY = re.compile(rb"tmp[a-z0-9_]{8}(?![a-z0-9_])")
_MARK_BYTES = 32
_MARKS_MAX = 16


def signature(op: Op) -> Signature:
    """A recording has no call sites; the program and the syscall stand in for one."""
    program = op.argv[0] if op.argv else b""
    return op.kind.value, op.syscall, program, masked(op.path), masked(op.new_path or b"")


def output_marks(recording: Recording) -> Iterator[int]:
    """For each op, 0 if nothing was printed since the one before, or else a number for the first
    word printed. Free text would make every call unique, so only a few words are told apart."""
    marks: dict[bytes, int] = {}
    before, output = 0, recording.outcome.stdout
    for op in recording.ops:
        if op.output_size == before:
            yield 0
            continue
        words = output[before : min(op.output_size, before + _MARK_BYTES)].split()
        word, before = masked(words[0]) if words else b"", op.output_size
        if len(marks) < _MARKS_MAX:
            marks.setdefault(word, len(marks) + 1)
        yield marks.get(word, _MARKS_MAX + 1)


@lru_cache(maxsize=1024)
def masked(path: bytes) -> bytes:
    """Numbers and random parts become `#`."""
    path = _TEMPORARY.sub(b"#", path)
    return _WORD.sub(lambda word: b"#" if _VARYING.search(word[0]) else word[0], path)
