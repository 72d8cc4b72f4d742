"""Real programs for the benchmarks."""

from __future__ import annotations

from spike.bench.measure import Bench

_GIT = "git -C state -c user.name=bench -c user.email=bench@example.invalid -c gc.auto=0"


def small_writes(bench: Bench) -> list[str]:
    bench.reset()
    return [bench.work, "append", "100000"]


def git_commit(bench: Bench) -> list[str]:
    bench.reset()
    bench.add_files(499, 2000)
    bench.run(["git", "init", "-q", "state"])
    return ["sh", "-c", f"{_GIT} add . && {_GIT} commit -qm files"]


def sqlite_transactions(bench: Bench) -> list[str]:
    bench.reset()
    bench.run(["sqlite3", "state/db", "CREATE TABLE t(n INTEGER)"])
    return ["sqlite3", "state/db", "".join(f"INSERT INTO t VALUES ({n});" for n in range(200))]
