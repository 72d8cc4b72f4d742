"""What a worker does with a batch of items."""

from __future__ import annotations

import time
from collections.abc import Callable, Sequence
from typing import Any

from msgspec import Struct

from sideeye.process.channel import Failure
from sideeye.workers.worker import Worker


class Batch(Struct, frozen=True):
    items: Sequence[Any]
    patience_s: float = 0.0
    """After this long, the items not yet begun are handed back for other workers to share."""


class Done(Struct, frozen=True):
    results: list[Any]
    """For the batch's first items."""
    seconds: float
    failure: Failure | None = None
    """What the next item raised."""

    def only_result(self) -> Any:
        if self.failure is not None:
            raise self.failure.error()
        (result,) = self.results
        return result


def run_batch(task: Callable[[Worker, Any], Any], worker: Worker, batch: Batch) -> Done:
    results, started = [], time.monotonic()
    for item in batch.items:
        try:
            worker.cover_state()
            results.append(task(worker, item))
        except Exception as error:
            return Done(results, time.monotonic() - started, Failure(error))
        if time.monotonic() - started > batch.patience_s:
            break
    return Done(results, time.monotonic() - started)
