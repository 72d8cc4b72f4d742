"""Workers on an existing Dask cluster.

Each batch is pinned to a Dask worker that has been admitted: it holds the blob, and has answered
every `on_each` as the others did. Dask would wait for ever for a pinned worker that is gone, so
the list of workers is read again every so often, and lost batches go back to the Pool.
"""

from __future__ import annotations

import operator
import pickle
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import closing, contextmanager
from queue import Empty, SimpleQueue
from typing import Any

from sideeye.model.options import Limits
from sideeye.model.refusal import Reason, Refused, refuse
from sideeye.model.text import shown
from sideeye.process.orphan import is_orphaned
from sideeye.state.store.store import Store
from sideeye.workers.batch import Batch, Done
from sideeye.workers.dask_link import ROSTER_AGE_S, DaskLink, Request
from sideeye.workers.dispatch import Item, Pool, Result
from sideeye.workers.remote import Settings
from sideeye.workers.worker import Worker

_LOSSES_PER_WORKER_MAX = 3


@contextmanager
def open_cluster(
    address: str,
    make_task: Callable[[bytes, Store], Callable[[Worker, Item], Result]],
    blob: bytes,
    *,
    state: str,
    limits: Limits,
    private_network: bool,
    agree: Callable[[Result, Result], bool] = operator.eq,
    wait_s: float = 30.0,
) -> Iterator[Pool[Item, Result]]:
    """`make_task` is pickled, and called once in each remote worker.

    `agree` compares the `on_each` results of a worker that joins later with the earlier ones.
    `wait_s` is how long to wait for the scheduler, and for a worker when there is none.
    """
    settings = Settings(
        make_task=make_task, state=state, limits=limits, private_network=private_network
    )
    with closing(DaskLink(address, wait_s)) as link:
        crew = _ClusterCrew(link, pickle.dumps(settings), blob, agree, wait_s)
        crew.members()
        yield Pool(crew)


class _ClusterCrew:
    # A Dask task costs several milliseconds.
    batch_s = 0.25

    def __init__(
        self,
        link: DaskLink,
        settings: bytes,
        blob: bytes,
        agree: Callable[[Any, Any], bool],
        wait_s: float,
    ) -> None:
        self._link = link
        self._settings = settings
        self._blob = blob
        self._agree = agree
        self._wait_s = wait_s
        self._admitted: dict[str, int] = {}
        self._rejected: dict[str, str] = {}
        self._trials: list[tuple[Any, list[Any]]] = []
        self._out: dict[int, Request] = {}
        self._finished: SimpleQueue[int] = SimpleQueue()
        self._has_begun = False
        self._losses = 0
        self._workers_most = 0

    def members(self) -> Mapping[str, int]:
        deadline = time.monotonic() + self._wait_s
        self._follow_roster()
        while not self._admitted:
            if time.monotonic() > deadline:
                raise self._no_worker()
            time.sleep(ROSTER_AGE_S)
            self._follow_roster()
        self._has_begun = True
        return dict(self._admitted)

    def submit(self, member: str, ticket: int, batch: Batch) -> None:
        call = self._out[ticket] = self._link.call(member, "batch", pickle.dumps(batch))
        call.future.add_done_callback(lambda _: self._finished.put(ticket))

    def collect(self) -> list[tuple[int, Done | None]]:
        try:
            tickets = {self._finished.get(timeout=ROSTER_AGE_S)} & self._out.keys()
        except Empty:
            tickets = set()
        roster = self._link.roster()
        tickets.update(ticket for ticket, call in self._out.items() if call.address not in roster)
        replies = [(ticket, self._reply(self._out.pop(ticket))) for ticket in tickets]
        if any(reply for _, reply in replies):
            self._losses = 0
        return [(ticket, None if reply is None else reply[0]) for ticket, reply in replies]

    def on_each(self, item: Any) -> list[Any]:
        results: list[Any] = []
        while not results:
            self.members()
            for call in self._try_on(list(self._admitted), item):
                results.extend(self._results(call) or ())
        self._trials.append((item, results))
        return results

    def _follow_roster(self) -> None:
        roster = self._link.roster()
        for address in self._admitted.keys() - roster.keys():
            self._lose(address)
        for address in self._rejected.keys() - roster.keys():
            del self._rejected[address]
        joined = sorted(roster.keys() - self._admitted.keys() - self._rejected.keys())
        starts = []
        for address in joined:
            if call := self._link.start(address, self._settings, self._blob):
                starts.append(call)
            else:
                self._rejected[address] = f"the recording could not be sent to {shown(address)}"
        passing = self._passing(starts, None)
        for item, expected in self._trials:
            passing = self._passing(self._try_on(passing, item), expected)
        self._admitted.update((address, roster[address]) for address in passing)
        self._workers_most = max(self._workers_most, len(self._admitted))

    def _try_on(self, addresses: list[str], item: Any) -> list[Request]:
        payload = pickle.dumps(Batch([item]))
        return [self._link.call(address, "on_each", payload) for address in addresses]

    def _passing(self, calls: list[Request], expected: list[Any] | None) -> list[str]:
        """A worker that was there at the start and cannot be used is the user's to hear of."""
        for call in calls:
            try:
                results = self._results(call)
            except Exception as error:
                if not self._has_begun or is_orphaned(error):
                    raise
                self._rejected[call.address] = shown(str(error))
                continue
            if results is None:
                self._rejected[call.address] = f"{shown(call.address)} left during its controls"
            elif expected and not all(self._is_among(each, expected) for each in results):
                self._rejected[call.address] = f"{shown(call.address)} failed the controls"
        return [call.address for call in calls if call.address not in self._rejected]

    def _is_among(self, result: Any, expected: list[Any]) -> bool:
        return any(self._agree(result, other) for other in expected)

    def _results(self, call: Request) -> list[Any] | None:
        reply = self._reply(call)
        with call.naming_the_worker():
            return None if reply is None else [done.only_result() for done in reply]

    def _reply(self, call: Request) -> list[Done] | None:
        reply = self._link.reply(call)
        if reply is None:
            self._lose(call.address)
        return reply

    def _lose(self, address: str) -> None:
        """Nannies restart workers, so a world that kills each would otherwise go round for ever."""
        if self._admitted.pop(address, None) is not None:
            self._losses += 1
        if self._losses > _LOSSES_PER_WORKER_MAX * self._workers_most:
            raise refuse(
                Reason.CHILD_WAIT_FAILED,
                f"{self._losses} Dask workers died in a row, the last of them {shown(address)}",
                "see their logs: a check may be running them out of memory",
            )

    def _no_worker(self) -> Refused:
        reasons = "".join(f"; {reason}" for reason in list(self._rejected.values())[:3])
        return refuse(
            Reason.CHILD_WAIT_FAILED if self._has_begun else Reason.ENVIRONMENT,
            f"the Dask cluster has had no usable worker for {self._wait_s:g} s{reasons}",
            "start workers that have sideeye and the check, or run without --scheduler",
        )
