"""The part of a cluster run that lives in a Dask worker.

A Dask worker has threads and is shared with other users, so it enters no namespace itself: it
forks one of our workers for each of its threads. Arguments and answers are pickled by us, so
that Dask neither looks inside them nor needs sideeye on its scheduler.
"""

from __future__ import annotations

import os
import pickle
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from queue import SimpleQueue
from typing import Any

from msgspec import Struct

from sideeye.model.options import Limits
from sideeye.model.refusal import Reason, refuse
from sideeye.model.text import shown
from sideeye.process.channel import Failure
from sideeye.process.helper import Helper
from sideeye.state.store.store import Store
from sideeye.workers.batch import Batch
from sideeye.workers.pool import call_each, forked_workers
from sideeye.workers.worker import Worker

_LEASE_POLL_S = 0.5


class Settings(Struct, frozen=True, kw_only=True):
    make_task: Callable[[bytes, Store], Callable[[Worker, Any], Any]]
    state: str
    limits: Limits
    private_network: bool


class _Team:
    """Our workers for one run."""

    def __init__(self, settings: Settings, blob: bytes, scratch: str, jobs: int) -> None:
        self._stack = ExitStack()
        self._helpers = self._stack.enter_context(
            forked_workers(
                lambda worker: settings.make_task(blob, worker.store),
                jobs=jobs,
                state=settings.state,
                scratch=scratch,
                limits=settings.limits,
                private_network=settings.private_network,
            )
        )
        self._idle: SimpleQueue[Helper] = SimpleQueue()
        for helper in self._helpers:
            self._idle.put(helper)
        self._borrowing = threading.Lock()
        self.closing = threading.Event()

    def run(self, batch: Batch, *, on_each: bool) -> Any:
        with self._borrowed(len(self._helpers) if on_each else 1) as helpers:
            return call_each(helpers, batch)

    def close(self) -> None:
        self.closing.set()
        for helper in self._helpers:
            helper.interrupt()
        with self._borrowed(len(self._helpers)):
            self._stack.close()

    @contextmanager
    def _borrowed(self, count: int) -> Iterator[list[Helper]]:
        # One borrower at a time, or two who need all could each hold some.
        with self._borrowing:
            helpers = [self._idle.get() for _ in range(count)]
        try:
            yield helpers
        finally:
            for helper in helpers:
                self._idle.put(helper)


_teams: dict[str, _Team] = {}


def answer(action: str, token: str, payload: bytes, blob: bytes = b"", lease: bytes = b"") -> bytes:
    """The entry point. Gives a pickled list of Done, a Failure, or None for an unknown run."""
    try:
        reply: object = None
        if action == "start":
            _start(token, pickle.loads(payload), bytes(blob), lease.decode())
            reply = []
        elif team := _teams.get(token):
            reply = team.run(pickle.loads(payload), on_each=action == "on_each")
        return pickle.dumps(reply)
    except Exception as error:
        return pickle.dumps(Failure(error))


def close(token: str) -> None:
    if team := _teams.pop(token, None):
        team.close()


def _start(token: str, settings: Settings, blob: bytes, lease: str) -> None:
    """`lease` is the blob's key. The scheduler frees it when our client goes, even by SIGKILL."""
    from distributed import get_worker

    host = get_worker()
    # Dask removes this directory when its worker has died.
    scratch, state = os.path.realpath(host.local_directory), os.path.realpath(settings.state)
    if os.path.commonpath([scratch, state]) == state:
        raise refuse(
            Reason.ENVIRONMENT,
            f"its local directory {shown(scratch)} is inside the state",
            "start it with another --local-directory",
        )
    close(token)
    team = _teams[token] = _Team(settings, blob, scratch, host.state.nthreads)

    def close_when_lease_ends() -> None:
        while not team.closing.wait(_LEASE_POLL_S):
            if lease not in host.data:
                close(token)

    threading.Thread(target=close_when_lease_ends, name="sideeye-lease", daemon=True).start()
