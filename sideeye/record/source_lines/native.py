"""Source lines of native code, worked out in a contained process once the run is over."""

from __future__ import annotations

import sys
from collections.abc import Collection, Mapping
from pathlib import Path

from msgspec import DecodeError, json

from sideeye.model.command import Launch
from sideeye.model.finding import Frame
from sideeye.model.options import Limits
from sideeye.process.run import run
from sideeye.record.source_lines.snapshot import Snapshot

_TIMEOUT_S = 30.0


def native_frames(
    snapshots: Mapping[int, Snapshot], in_python: Collection[int]
) -> dict[int, tuple[Frame, ...]]:
    """By point. What was found before a crash or the timeout is kept.

    A point `in_python` has a traceback already, which cannot show an extension module's part.
    """

    def unwind_all(_: Path) -> None:
        from sideeye.record.source_lines import libdw
        from sideeye.record.source_lines.unwind import Unwinder

        library = libdw.load()
        unwinders: dict[bytes, Unwinder] = {}
        for point, snapshot in snapshots.items():
            if snapshot.maps not in unwinders:
                unwinders[snapshot.maps] = Unwinder(library, snapshot)
            unwinder = unwinders[snapshot.maps]
            frames = (unwinder.extension_frame if point in in_python else unwinder.frames)(snapshot)
            sys.stdout.write(json.encode((point, frames)).decode() + "\n")

    # With no DEBUGINFOD_URLS in its environment, libdw stays off the network.
    launch = Launch(role="unwinder", program=unwind_all, state="/", cwd="/", env={})
    found = {}
    for line in run(launch, timeout_s=_TIMEOUT_S, limits=Limits()).stdout.splitlines():
        try:
            point, frames = json.decode(line, type=tuple[int, tuple[Frame, ...]])
        except DecodeError:
            break
        found[point] = frames
    return found
