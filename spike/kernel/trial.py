"""Record one program on a real filesystem, cut the power, and see what is left."""

from __future__ import annotations

import os
from collections.abc import Iterator
from itertools import pairwise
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
from spike.kernel.membership import picture
from spike.kernel.steps import Program, run

_POINTS = range(1, 200)


class Cut(NamedTuple):
    moment: int
    points: tuple[int, ...]
    """The crash points of which it may be a world: two while a call is under way."""
    when: str


class Trial:
    def __init__(self, disk: Disk, store: Store, recording: Recording, stages: list[Cut]) -> None:
        self._disk, self._store, self.recording = disk, store, recording
        self.stages = stages
        """A cut after each call, and after each piece of background work."""
        self._left: dict[int, Tree] = {}

    def left_by(self, cut: Cut) -> Tree:
        if cut.moment not in self._left:
            with self._disk.cut_at(cut.moment):
                self._left[cut.moment] = scan(str(self._disk.top / "state"), self._store, Limits())
        return self._left[cut.moment]

    def changes_during_writeback(self) -> Iterator[Cut]:
        """Cuts between the blocks written in each stage. Bisection finds each at which the tree
        changes, unless it changes back within the stage."""
        for before, after in pairwise(self.stages):
            points, when = (
                tuple({*before.points, *after.points}),
                f"among the writes up to: {after.when}",
            )
            inner = [m for m in self._disk.writes if before.moment < m < after.moment]
            cuts = [before, *(Cut(moment, points, when) for moment in inner), after]
            pending = [(0, len(cuts) - 1)]
            while pending:
                low, high = pending.pop()
                ends = [picture(self.left_by(cuts[index])) for index in (low, high)]
                if high - low > 1 and ends[0] != ends[1]:
                    yield cuts[middle := (low + high) // 2]
                    pending += [(low, middle), (middle, high)]


def run_trial(disk: Disk, program: Program, store: Store, commit_before: int = 0) -> Trial:
    """`commit_before` is the call in front of which the periodic commit falls, if any."""
    state, limits, stages = disk.top / "state", Limits(), list[Cut]()

    def at_call(point: int, *_: object) -> None:
        stages.append(Cut(disk.now(), (point,), f"before call {point}"))
        if point == commit_before:
            disk.commit()
            stages.append(Cut(disk.now(), (point,), f"after a commit before call {point}"))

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
        recording = record(
            launch,
            site,
            initial,
            store,
            timeout_s=60,
            limits=limits,
            pause_at=_POINTS,
            on_pause=at_call,
        )
        if not recording.outcome.succeeded:
            raise RuntimeError(f"{program.steps} failed: {recording.outcome.stderr.decode()}")
        for work, when in (
            (lambda: None, "at the end"),
            (disk.sync_another_file, "after an unrelated fsync"),
            (disk.commit, "after a commit"),
            (disk.write_back, "after writeback"),
        ):
            work()
            stages.append(Cut(disk.now(), (recording.end,), when))
        account(recording, site)
    return Trial(disk, store, recording, stages)


def _evict(state: Path) -> None:
    """The setup's large folios would make neighbouring blocks reach the disk together."""
    for path in filter(Path.is_file, state.rglob("*")):
        with path.open("rb") as file:
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
