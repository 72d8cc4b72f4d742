"""What the faults that need real runs cost."""

from __future__ import annotations

from collections.abc import Iterator

from spike.bench.measure import Bench, Figure, best_of


def every(bench: Bench) -> Iterator[Figure]:
    operation = [bench.work, "replace"]
    crash, ours = best_of(
        3, lambda: bench.explore(operation), lambda: bench.explore(operation, "--fault", "every")
    )
    detail = (
        f"{ours.seconds:.2f} s against {crash.seconds:.2f} s; "
        f"{ours.cpu_seconds:.2f} s of CPU against {crash.cpu_seconds:.2f} s"
    )
    yield Figure("five calls: every fault / crash", ours.seconds / crash.seconds, 40, detail)
