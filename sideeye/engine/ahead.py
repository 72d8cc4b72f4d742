"""Let workers judge the worlds that a search is about to ask for."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from contextlib import ExitStack
from typing import TYPE_CHECKING

from sideeye.engine.order import Order
from sideeye.engine.workspace import Copy, RealPath
from sideeye.judge.answers import Answers
from sideeye.model.world import World, WorldId

if TYPE_CHECKING:
    from sideeye.workers.pool import Pool
    from sideeye.workers.worker import Worker

_COMMAND_WORTH_WORKERS_S = 0.02
Maker = Callable[[WorldId], World]


class Ahead:
    """For an order whose worlds were judged side by side. Leaving a block stops its workers."""

    def __init__(self, order: Order, at: RealPath) -> None:
        self._order, self._at, self._stack = order, at, ExitStack()
        self._open: tuple[Maker, Pool[WorldId, Answers]] | None = None
        self.width = order.job.workers

    def __enter__(self) -> Ahead:
        return self

    def __exit__(self, *_: object) -> None:
        self._open = None
        self._stack.close()

    @property
    def pays(self) -> bool:
        answers = self._order.panel.new.given.values()
        return sum(answer.seconds for answer in answers) >= _COMMAND_WORTH_WORKERS_S

    def is_answered(self, world: World) -> bool:
        return self._order.key(world) in self._order.answers

    def ask(self, make: Maker, worlds: Iterable[World]) -> None:
        """Only ids travel. The workers inherit `make`, so another one needs new workers."""
        order = self._order
        keys = {order.key(world): world.id for world in worlds if not self.is_answered(world)}
        if len(keys) < 2 or order.job.deadline.is_late:
            return
        replies = self._pool(make).map(keys.values())
        for key, (_, answers) in zip(keys, replies, strict=True):
            if not answers.need_asking_alone:
                order.answers[key] = answers

    def _pool(self, make: Maker) -> Pool[WorldId, Answers]:
        from sideeye.workers.pool import open_pool

        order, job = self._order, self._order.job

        def task(worker: Worker, id: WorldId) -> Answers:
            return order.ask(order.with_claim(make(id), can_lose_data=False), Copy(job, worker))

        if self._open is None or self._open[0] != make:
            self.__exit__()
            opening = open_pool(
                task,
                jobs=job.workers,
                state=job.state,
                scratch=self._at.scratch,
                limits=job.options.limits,
                private_network=job.plan.define.private_network,
            )
            self._open = make, self._stack.enter_context(opening)
        return self._open[1]
