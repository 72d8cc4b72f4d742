"""Share items among workers in batches, and give the results back in order.

A batch is a run of consecutive items, since neighbouring worlds differ little. It is sized to
last `Crew.batch_s`, and a second one waits behind it, so that no worker waits for the host.
"""

from __future__ import annotations

import heapq
from collections import Counter
from collections.abc import Hashable, Iterable, Iterator, Mapping
from itertools import count, islice
from typing import Any, Generic, Protocol, TypeVar

from msgspec import Struct

from sideeye.process.channel import Failure
from sideeye.workers.batch import Batch, Done

Item = TypeVar("Item")
Result = TypeVar("Result")

_BATCH_ITEMS_MAX = 256
_BATCH_GROWTH = 4
_PATIENCE_BATCHES = 3
_ITEMS_AHEAD_MIN = 1024


class Crew(Protocol):
    """The workers behind a Pool."""

    batch_s: float

    def members(self) -> Mapping[Any, int]:
        """At least one, each with the number of batches that it runs side by side."""

    def submit(self, member: Any, ticket: int, batch: Batch) -> None: ...

    def collect(self) -> list[tuple[int, Done | None]]:
        """Wait for news of tickets. None means that the batch was lost with its worker."""

    def on_each(self, item: Any) -> list[Any]:
        """Called only while no batch is out."""


class _Stream:
    """One call of `map`. Items are numbered from 0, and a span is (first number, items)."""

    def __init__(self, items: Iterable[Any]) -> None:
        self._source = iter(items)
        self._taken = 0
        self._given = 0
        self._handed_back: list[tuple[int, list[Any]]] = []
        self._finished: dict[int, tuple[list[tuple[Any, Any]], Failure | None]] = {}
        self._exhausted = False

    @property
    def is_over(self) -> bool:
        return self._exhausted and self._given == self._taken

    @property
    def has_results(self) -> bool:
        return self._given in self._finished

    def take(self, size: int, ahead_max: int) -> tuple[int, list[Any]] | None:
        if self._handed_back:
            first, items = heapq.heappop(self._handed_back)
            self._hand_back(first + size, items[size:])
            return first, items[:size]
        # Results wait in memory for a slow item before them, so only so many may be begun.
        if self._exhausted or self._taken - self._given >= ahead_max:
            return None
        first, items = self._taken, list(islice(self._source, size))
        self._taken += len(items)
        self._exhausted = len(items) < size
        return (first, items) if items else None

    def settle(self, first: int, items: list[Any], done: Done | None) -> None:
        if done is None:
            self._hand_back(first, items)
            return
        self._finished[first] = (list(zip(items, done.results, strict=False)), done.failure)
        if done.failure is None:
            self._hand_back(first + len(done.results), items[len(done.results) :])
        else:
            self._exhausted = True

    def give(self) -> Iterator[tuple[Any, Any]]:
        """A failure is raised in its place, so it is the same for any number of workers."""
        pairs, failure = self._finished.pop(self._given)
        self._given += len(pairs)
        yield from pairs
        if failure is not None:
            raise failure.error()

    def _hand_back(self, first: int, items: list[Any]) -> None:
        if items:
            heapq.heappush(self._handed_back, (first, items))


class _Assignment(Struct, frozen=True):
    member: Hashable
    stream: _Stream
    first: int
    items: list[Any]


class Pool(Generic[Item, Result]):
    """Workers that all run one task. For use from one thread."""

    def __init__(self, crew: Crew) -> None:
        self._crew = crew
        self._tickets = count()
        self._out: dict[int, _Assignment] = {}
        self._load: Counter[Hashable] = Counter()
        self._batch_size = 1
        self._items_are_short = False

    def map(self, items: Iterable[Item]) -> Iterator[tuple[Item, Result]]:
        """Each item with its result, in order. Reads `items` only a little ahead.

        It may be abandoned: batches that are out then run on, and their results are dropped.
        """
        stream = _Stream(items)
        self._batch_size, self._items_are_short = 1, False
        while True:
            self._dispatch(stream)
            if stream.has_results:
                yield from stream.give()
            elif stream.is_over:
                return
            else:
                self._collect()

    def on_each(self, item: Item) -> list[Result]:
        """Run one item on every worker."""
        self.wait_until_idle()
        return self._crew.on_each(item)

    def wait_until_idle(self) -> None:
        """A `map` that is under way gives the workers more only when it is next read."""
        while self._out:
            self._collect()

    def _dispatch(self, stream: _Stream) -> None:
        members = self._crew.members()
        ahead_max = max(_ITEMS_AHEAD_MIN, 4 * self._batch_size * sum(members.values()))
        patience_s = _PATIENCE_BATCHES * self._crew.batch_s
        # A long item that waited behind another might wait while other workers have nothing.
        for depth in (1, 2) if self._items_are_short else (1,):
            for member, width in members.items():
                while self._load[member] < depth * width:
                    span = stream.take(self._batch_size, ahead_max)
                    if span is None:
                        return
                    ticket = next(self._tickets)
                    self._crew.submit(member, ticket, Batch(span[1], patience_s))
                    self._out[ticket] = _Assignment(member, stream, *span)
                    self._load[member] += 1

    def _collect(self) -> None:
        for ticket, done in self._crew.collect():
            assignment = self._out.pop(ticket)
            self._load[assignment.member] -= 1
            assignment.stream.settle(assignment.first, assignment.items, done)
            if done is not None and done.results:
                self._resize(len(done.results), done.seconds)

    def _resize(self, items: int, seconds: float) -> None:
        fitting = int(self._crew.batch_s * items / max(seconds, 1e-9))
        self._items_are_short = fitting >= 1
        self._batch_size = max(min(fitting, _BATCH_GROWTH * items, _BATCH_ITEMS_MAX), 1)
