"""Workers on this machine, each with its own copy of the state shown at the real path."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

from sideeye.model.options import Limits
from sideeye.process.guardian import Handler
from sideeye.process.helper import Helper, stop_all, wait_for_any
from sideeye.workers.batch import Batch, Done, run_batch
from sideeye.workers.directory import private_directory
from sideeye.workers.dispatch import Item, Pool, Result
from sideeye.workers.namespaces import namespaces_unavailable, prepare_networks
from sideeye.workers.worker import Worker, worker_on_copy

__all__ = ["Pool", "call_each", "forked_workers", "namespaces_unavailable", "open_pool"]


@contextmanager
def open_pool(
    task: Callable[[Worker, Item], Result],
    *,
    jobs: int,
    state: str,
    scratch: str,
    limits: Limits,
    private_network: bool,
) -> Iterator[Pool[Item, Result]]:
    """`task` is inherited as it is now; items and results are pickled."""
    with forked_workers(
        lambda _: task,
        jobs=jobs,
        state=state,
        scratch=scratch,
        limits=limits,
        private_network=private_network,
    ) as helpers:
        yield Pool(_LocalCrew(helpers))


@contextmanager
def forked_workers(
    task_for: Callable[[Worker], Callable[[Worker, Any], Any]],
    *,
    jobs: int,
    state: str,
    scratch: str,
    limits: Limits,
    private_network: bool,
) -> Iterator[list[Helper]]:
    """Helpers that answer a Batch with a Done. Refuses here if they cannot be set up."""

    def start(directory: str) -> Handler:
        worker = worker_on_copy(state, directory, limits, private_network)
        return partial(run_batch, task_for(worker), worker)

    if private_network:
        prepare_networks()
    with ExitStack() as stack:
        directories = [stack.enter_context(private_directory(scratch)) for _ in range(jobs)]
        helpers = [Helper("a worker", partial(start, directory)) for directory in directories]
        stack.push(lambda _type, error, _traceback: stop_all(helpers, error))
        for helper in helpers:
            helper.__enter__()
        call_each(helpers, Batch(()))
        yield helpers


def call_each(helpers: list[Helper], batch: Batch) -> list[Done]:
    for helper in helpers:
        helper.send(batch)
    return [_receive(helper, helpers) for helper in helpers]


def _receive(helper: Helper, team: Collection[Helper]) -> Done:
    """What a task raises is inside the Done. Anything else ends the whole team."""
    try:
        done: Done = helper.receive()
    except BaseException as error:
        stop_all(team, error)
        raise
    return done


class _LocalCrew:
    batch_s = 0.04

    def __init__(self, helpers: list[Helper]) -> None:
        self._tickets: dict[Helper, deque[int]] = {helper: deque() for helper in helpers}
        self._members: dict[Helper, int] = dict.fromkeys(helpers, 1)

    def members(self) -> Mapping[Helper, int]:
        return self._members

    def submit(self, member: Helper, ticket: int, batch: Batch) -> None:
        member.send(batch)
        self._tickets[member].append(ticket)

    def collect(self) -> list[tuple[int, Done | None]]:
        helper = wait_for_any(self._tickets)[0]
        done = _receive(helper, self._tickets)
        return [(self._tickets[helper].popleft(), done)]

    def on_each(self, item: Any) -> list[Any]:
        return [done.only_result() for done in call_each(list(self._tickets), Batch([item]))]
