"""Choose how to judge an order's worlds: the fast way only where it is safe."""

from __future__ import annotations

import io
import os
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from functools import cached_property
from typing import TYPE_CHECKING, Any, Literal

from msgspec import Struct

from sideeye.engine.habits import Habits, operation_habits, trace_commands
from sideeye.engine.live import Judged, judge_live
from sideeye.engine.order import Order
from sideeye.engine.recorder import Recorder
from sideeye.engine.tasks import Healthy, Live, LocalTask, Question, RemoteTaskMaker
from sideeye.judge.answers import Answers, ending_with_words
from sideeye.model.refusal import Reason, Refused, refuse
from sideeye.model.text import counted, listed, shown
from sideeye.model.world import World, WorldId
from sideeye.process.orphan import is_orphaned

if TYPE_CHECKING:
    from sideeye.workers.pool import Pool

WayName = Literal["model", "parallel", "serial", "live", "cluster"]
_WORLDS_WORTH_WORKERS = 24


class Way(Struct, frozen=True):
    name: WayName
    reason: str


class Distrust(Exception):
    """A judgement did not hold up. Everything is judged again, in a more careful way."""

    def __init__(self, way: Way) -> None:
        super().__init__(way)
        self.way = way


class Judging:
    """Gets an order's worlds to the view and the check. Close it to stop its workers."""

    def __init__(
        self, order: Order, recorder: Recorder, forced: Way | None, *, alone: bool = False
    ) -> None:
        self.order, self.recorder = order, recorder
        self._run, self._forced = order.run, forced
        self._stack = ExitStack()
        self._pool: Pool[Any, Any] | None = None
        self._jobs = 1 if alone else self._run.options.jobs or len(os.sched_getaffinity(0))
        self._scheduler = None if alone else self._run.options.scheduler
        self.ran_live_in_workers = False

    def close(self) -> None:
        self._stack.close()

    @cached_property
    def derived_worlds_mislead(self) -> str | None:
        """Why a world that sideeye built cannot stand for the real one, if so."""
        if self._forced and self._forced.name == "live":
            return self._forced.reason
        changes = self.recorder.outside_changes
        if self._run.commands.launches and changes and (shared := self._habits.among(changes)):
            return (
                f"{self._run.commands.name} looks at {listed(sorted(shared))}, "
                "which the operation changes outside the state"
            )
        return None

    @cached_property
    def way(self) -> Way:
        """For crash worlds."""
        if self._run.options.worlds == "live":
            return Way("live", "--worlds live was given")
        reason = self.derived_worlds_mislead
        return Way("live", reason) if reason else self.derived_way

    @cached_property
    def derived_way(self) -> Way:
        if not self._run.commands.launches:
            return Way("model", "there is no check or view, so no world touched the disk")
        if address := self._scheduler:
            if obstacle := self._unsafe_side_by_side():
                return Way("serial", obstacle)
            self._pool = self._open_cluster(address)
            return Way("cluster", f"on the workers of the Dask scheduler at {shown(address)}")
        if obstacle := self._obstacle_to_workers:
            return Way("serial", obstacle)
        return Way("parallel", f"{counted(self._jobs, 'worker')}, each with its own copy")

    def ask(self, worlds: Iterable[World]) -> Iterator[Answers]:
        """One answer for each world, in order."""
        if self.derived_way.name == "serial" or self._pool is None:
            return map(self.order.ask_alone, worlds)
        return (answers for _, answers in self._pool.map(world.id for world in worlds))

    def live(self, ids: Iterable[WorldId]) -> Iterator[list[Judged]]:
        if not self._operation_runs_in_workers:
            return (judge_live(self.order, id) for id in ids)
        assert self._pool is not None
        self.ran_live_in_workers = True
        return (judged for _, judged in self._pool.map(map(Live, ids)))

    @cached_property
    def _habits(self) -> Habits:
        return trace_commands(self.order, self.recorder.fixed_names)

    @cached_property
    def _obstacle_to_workers(self) -> str | None:
        """None once a local pool is open and has passed the controls."""
        if self._jobs == 1:
            return "there is one job"
        if self._run.options.jobs is None and self._few_worlds():
            return "there are only a few"
        from sideeye.workers.pool import namespaces_unavailable

        obstacle = namespaces_unavailable(self._run.plan.define.private_network)
        return obstacle or self._unsafe_side_by_side() or self._open_pool()

    def _few_worlds(self) -> bool:
        weight = sum(1 if fault == "crash" else 3 for fault in self._run.plan.faults)
        return self.order.recording.end * weight < _WORLDS_WORTH_WORKERS

    def _unsafe_side_by_side(self) -> str | None:
        if self._forced:
            return self._forced.reason
        if not self._run.commands.launches:
            return None
        return self._habits.obstacle(self._run.commands.name, self._run.plan.define.private_network)

    @cached_property
    def _operation_runs_in_workers(self) -> bool:
        if self._scheduler or self.recorder.outside_changes:
            return False
        # The order in which a directory lists, and what a call can do, depend on the filesystem.
        if os.stat(self._run.state).st_dev != os.stat(self._run.custody.scratch).st_dev:
            return False
        if self._obstacle_to_workers or operation_habits(self.order).obstacle("", False):
            return False
        assert self._pool is not None
        try:
            return all(self._pool.on_each(Live(None)))
        except Refused as refused:
            if is_orphaned(refused):
                raise
            return False

    def _open_pool(self) -> str | None:
        from sideeye.workers.pool import open_pool

        run = self._run
        pool = self._stack.enter_context(
            open_pool(
                LocalTask(self.order),
                jobs=self._jobs,
                state=run.state,
                scratch=run.custody.scratch,
                limits=run.limits,
                private_network=run.plan.define.private_network,
            )
        )
        if self._failed_control(pool):
            self._stack.close()
            return f"{run.commands.name} answers differently inside a private mount namespace"
        self._pool = pool
        return None

    def _open_cluster(self, address: str) -> Pool[Any, Any]:
        from sideeye.formats.recording import SavedRecordings, write_recordings
        from sideeye.workers.cluster import open_cluster

        run, blob = self._run, io.BytesIO()
        saved = SavedRecordings(define=run.plan.define, orders=(self.order.recording,), facts={})
        write_recordings(blob, saved)
        pool = self._stack.enter_context(
            open_cluster(
                address,
                RemoteTaskMaker(run.state, self.order.timeout_s, run.limits),
                blob.getvalue(),
                state=run.state,
                limits=run.limits,
                private_network=run.plan.define.private_network,
                agree=Answers.agree_with,
            )
        )
        if failure := self._failed_control(pool):
            raise refuse(
                Reason.ENVIRONMENT,
                f"on a worker of the cluster a control came out differently: {failure}",
                "install the check, the view and their programs at the same paths on every worker",
            )
        return pool

    def _failed_control(self, pool: Pool[Any, Any]) -> str | None:
        order = self.order
        if not self._run.commands.launches:
            return None
        expected: dict[Question, Answers] = {
            Healthy(False): order.judges.old,
            Healthy(True): order.judges.new,
        }
        for corruption in dict.fromkeys(order.corruptions):
            expected[corruption] = LocalTask(order).asker(self._run.worker, corruption)
        for question, here in expected.items():
            for there in pool.on_each(question):
                for role, answer in there.given.items():
                    if answer.gist != here.given[role].gist:
                        return f"the {role} {ending_with_words(answer)}"
        return None
