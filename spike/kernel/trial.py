"""Record one program on a real filesystem, cut the power, and see what is left."""

from __future__ import annotations

import os
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

from sideeye.model.command import Launch
from sideeye.model.options import Limits
from sideeye.model.recording import Recording
from sideeye.model.tree import Tree
from sideeye.record.accounting import account
from sideeye.record.tracer import record
from sideeye.state.site.scan import scan
from sideeye.state.site.site import Site
from sideeye.state.store.store import Store
from spike.kernel.disk import Disk
from spike.kernel.steps import Program, run


class Trial(NamedTuple):
    recording: Recording
    left: dict[str, Tree]
    """By the moment of the cut."""


def run_trial(disk: Disk, program: Program, store: Store) -> Trial:
    state, limits = disk.top / "state", Limits()
    with TemporaryDirectory(dir=disk.top.parent) as seed:
        run(program.setup, Path(seed), "A")
        initial = scan(seed, store, limits)
    with disk.running():
        state.mkdir()
        site = Site(str(state), store, limits)
        site.show(initial, stable_order=True)
        run("syncfs", state)
        _evict(state)
        launch = Launch(
            role="operation",
            program=lambda top: run(program.steps, top),
            state=str(state),
            cwd="/",
            env=dict(os.environ),
        )
        recording = record(launch, site, initial, store, timeout_s=60, limits=limits)
        if not recording.outcome.succeeded:
            raise RuntimeError(f"{program.steps} failed: {recording.outcome.stderr.decode()}")
        images = disk.power_cuts()
        account(recording, site)
    left = {}
    for moment, image in images.items():
        with disk.mounted(image):
            left[moment] = scan(str(state), store, limits)
    return Trial(recording, left)


def _evict(state: Path) -> None:
    """The setup's large folios would make neighbouring blocks reach the disk together."""
    for path in filter(Path.is_file, state.rglob("*")):
        with path.open("rb") as file:
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
