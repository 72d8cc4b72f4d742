"""The recorder against strace dumping the same calls with their data."""

from __future__ import annotations

import os
import time
from collections.abc import Callable, Iterator
from functools import partial

from sideeye import Define, Options
from sideeye.engine.pipeline import holding
from sideeye.engine.results import Results
from sideeye.record.tracer import record
from spike.bench import workloads
from spike.bench.measure import Bench, Cost, Figure, best_of

_CALLS = (
    "open,openat,creat,write,pwrite64,writev,pwritev,sendfile,copy_file_range,rename,renameat,"
    "renameat2,unlink,unlinkat,rmdir,mkdir,mkdirat,link,linkat,symlink,symlinkat,fsync,fdatasync,"
    "truncate,ftruncate,fallocate,chmod,fchmod,fchmodat,fchown,utimensat,mmap,msync"
)
_STRACE = ["strace", "-f", "--seccomp-bpf", "-y", "-xx", "-s16777216", "-e", f"trace={_CALLS}"]
Workload = Callable[[Bench], list[str]]


def recording(bench: Bench) -> Iterator[Figure]:
    os.environ.update(XDG_STATE_HOME=bench.env["XDG_STATE_HOME"])
    for name, workload in (
        ("100,000 small writes", workloads.small_writes),
        ("a git commit of 500 files", workloads.git_commit),
        ("200 SQLite transactions", workloads.sqlite_transactions),
    ):
        ours, theirs = best_of(
            3, partial(_ours, bench, workload), partial(_strace, bench, workload)
        )
        detail = f"{ours.seconds:.2f} s against {theirs.seconds:.2f} s"
        yield Figure(f"recording {name} / strace", ours.seconds / theirs.seconds, 1, detail)


def _ours(bench: Bench, workload: Workload) -> Cost:
    """Until the ops and the final tree are in memory; strace's text is left unread."""
    define = Define(state=bench.state, cwd=bench.directory, operation=workload(bench))
    with holding(define, Options(project=bench.directory), Results()) as (job, at):
        # Not through the workspace, whose rebuild and accounting strace has no match for.
        place = (job.launch("operation"), at._site, at.found, at._store)
        at._site.show(at.found, stable_order=True)
        os.sync()
        started = time.perf_counter()
        made = record(*place, timeout_s=600, limits=job.options.limits)
        seconds = time.perf_counter() - started
    assert made.outcome.succeeded
    return Cost(seconds, 0, 0)


def _strace(bench: Bench, workload: Workload) -> Cost:
    operation = workload(bench)
    os.sync()
    return bench.run([*_STRACE, "-o", "trace", *operation])
