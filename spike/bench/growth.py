"""Operations on many files. Ratios are of CPU time."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial

from spike.bench.measure import Bench, Cost, Figure, best_of

_ONCE = ("--recordings", "1")


def replacements(bench: Bench) -> Iterator[Figure]:
    for number in range(300):
        (bench.state / f"f{number}").write_text("old\n")
    explore = partial(bench.explore, [bench.work, "replace-each", "300"], *_ONCE)
    power_loss, crash = best_of(3, lambda: explore("--fault", "power-loss", status=1), explore)
    yield _cpu_ratio("300 replacements, one wrong: power loss / crash", power_loss, crash, 8)


def names(bench: Bench) -> Iterator[Figure]:
    for how, what in (("link", "hard links"), ("move-in", "files renamed in")):
        many, few = best_of(3, *(partial(_add, bench, n, how, *_ONCE) for n in (3000, 300)))
        yield _cpu_ratio(f"3,000 {what} / 300", many, few, 12)


def creations(bench: Bench) -> Iterator[Figure]:
    for how, what in (("create", "created"), ("write", "created and written")):
        for recordings in "12":
            cost = _add(bench, 100_000, how, "--recordings", recordings)
            name = f"100,000 files {what}, recorded {recordings}x, peak MB"
            yield Figure(name, cost.peak_mb, 300, f"{cost.cpu_seconds:.1f} s of CPU")


def _add(bench: Bench, count: int, how: str, *flags: str) -> Cost:
    return bench.explore([bench.work, "add", str(count), how], *flags)


def _cpu_ratio(what: str, ours: Cost, theirs: Cost, target: float) -> Figure:
    detail = f"{ours.cpu_seconds:.2f} s of CPU against {theirs.cpu_seconds:.2f} s"
    return Figure(what, ours.cpu_seconds / theirs.cpu_seconds, target, detail)
