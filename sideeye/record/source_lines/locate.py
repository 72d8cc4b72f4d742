"""Find the source lines of chosen ops, in a run of their own that no verdict depends on."""

from __future__ import annotations

import os
import stat
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from itertools import islice
from tempfile import TemporaryDirectory

from msgspec.structs import replace

from sideeye.model.command import Launch
from sideeye.model.finding import CallSite, Frame
from sideeye.model.op import Op, OpKind
from sideeye.model.recording import Recording
from sideeye.model.refusal import Refused
from sideeye.model.text import decoded, pasteable, shown
from sideeye.process.orphan import is_orphaned
from sideeye.record.source_lines.native import native_frames
from sideeye.record.source_lines.python import Tracebacks
from sideeye.record.source_lines.snapshot import EXTENSION_MODULE, Snapshot, take_snapshot
from sideeye.record.tracer import OnPause

_SOURCE_BYTES_MAX = 16 << 20
_TEXT_LENGTH_MAX = 200


def call_sites(
    launch: Launch,
    points: Collection[int],
    scratch: str,
    record: Callable[[Launch, OnPause], Recording],
) -> tuple[Sequence[tuple[OpKind, bytes]], dict[int, CallSite]]:
    """The ops that this run made, as (kind, path), and the sites by point.

    `record` runs a launch, pausing at the points. Whatever goes wrong only leaves less to tell.
    """
    snapshots: dict[int, Snapshot] = {}

    def on_pause(point: int, pid: int, tid: int, registers: bytes) -> None:
        with suppress(OSError, LookupError, OverflowError):
            if point not in snapshots:
                tracebacks.request(point, pid, tid)
                snapshots[point] = take_snapshot(tid, registers)

    try:
        with TemporaryDirectory(prefix="sites-", dir=scratch) as directory:
            tracebacks = Tracebacks(directory)
            ops = record(tracebacks.prepared(launch), on_pause).ops
            python = {point: tracebacks.frames(point, launch.cwd) for point in points}
        in_python = {point for point in points if python[point]}
        compiled = {
            point: snapshot
            for point, snapshot in snapshots.items()
            if point not in in_python or EXTENSION_MODULE.search(snapshot.maps)
        }
        native = native_frames(compiled, in_python) if compiled else {}
    except (OSError, Refused) as error:
        if is_orphaned(error):
            raise
        return [], {}
    sites = {
        point: _site(ops[point - 1], python[point], native.get(point, ()))
        for point in points
        if 1 <= point <= len(ops)
    }
    return [(op.kind, op.path) for op in ops], sites


def _site(op: Op, python: tuple[Frame, ...], native: tuple[Frame, ...]) -> CallSite:
    return CallSite(
        program=pasteable(map(os.fsdecode, op.argv)),
        language="python" if python else "native" if native else None,
        frames=tuple(replace(frame, text=_source_line(frame)) for frame in (*python, *native)),
    )


def _source_line(frame: Frame) -> str:
    if not os.path.isabs(frame.file) or frame.line < 1:
        return ""
    with suppress(OSError, ValueError):
        found = os.stat(frame.file)
        if stat.S_ISREG(found.st_mode) and found.st_size <= _SOURCE_BYTES_MAX:
            with open(frame.file, "rb") as source:
                line = next(islice(source, frame.line - 1, None), b"")
            return shown(decoded(line).strip()[:_TEXT_LENGTH_MAX])
    return ""
