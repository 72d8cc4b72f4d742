"""Record the operation with strace in place of the supervisor."""

from __future__ import annotations

import os
from collections.abc import Callable, Collection
from tempfile import TemporaryDirectory

from msgspec.structs import replace

from sideeye.model.command import Launch, Outcome
from sideeye.model.op import Op, OpKind
from sideeye.model.options import Deniable, Limits
from sideeye.model.recording import Recording
from sideeye.model.refusal import Reason, Refusal, Refused, refuse
from sideeye.model.text import last_words, listed, shown
from sideeye.model.tree import InodeId, Tree
from sideeye.process.run import run
from sideeye.record.accounting import Unaccounted
from sideeye.record.strace.command import traced
from sideeye.record.strace.data_file import DataFile
from sideeye.record.strace.finish import finished_ops
from sideeye.record.strace.hindsight import Hindsight
from sideeye.record.strace.ledger import Gap, Ledger
from sideeye.record.strace.reader import Reader, Start
from sideeye.record.strace.step import USE_THE_SUPERVISOR
from sideeye.record.strace.witness import Testimony, watching
from sideeye.state.failures import unstorable
from sideeye.state.site import Site
from sideeye.state.store import Store

OnArrival = Callable[[bytes, Tree, InodeId], None]

_HEX_EXPANSION = 4
_LOG_BYTES_BESIDES_DATA = 1 << 30


def record_with_strace(
    launch: Launch,
    site: Site,
    initial: Tree,
    store: Store,
    *,
    strace: str,
    timeout_s: float,
    limits: Limits,
    deny: Collection[Deniable] = (),
    on_arrival: OnArrival | None = None,
    as_oracle: bool = False,
) -> Recording:
    """As `tracer.record`. With `as_oracle`, only the kinds, paths and results of the ops mean
    anything, and `unverified` says why not even those, if so."""
    with TemporaryDirectory(prefix="strace-", dir=store.directory) as scratch:
        log, data_path = os.path.join(scratch, "log"), os.path.join(scratch, "data")
        command = traced(launch, strace, log, with_data=not as_oracle, deny=deny)
        try:
            with open(log, "xb"), open(data_path, "xb+") as data_file:
                data = DataFile(None if as_oracle else data_file.fileno())
                reader = Reader(_start(launch, deny), initial, data)
                hindsight = Hindsight(reader.ledger, lambda: site.scan(like=initial))
                try:
                    outcome, testimony = _run(command, site, log, timeout_s, limits)
                finally:
                    _read(log, reader, hindsight, on_arrival)
                outcome = _without_strace(outcome)
                recording = _recording(launch, initial, reader, outcome)
                if outcome.timed_out:
                    return recording
                _require_whole_trace(reader, outcome, testimony, limits, strace, as_oracle)
                if as_oracle:
                    blind = reader.ledger.gaps.get(Gap.OPS)
                    return replace(recording, unverified=blind and blind.message)
                _require_complete(reader, outcome, testimony, data, limits)
                hindsight.fill_unseen(data)
        except OSError as error:
            raise unstorable(scratch, error) from error
        source = store.adopt(data_path)
    ops, final = finished_ops(hindsight.completed_ops(), initial, data, source, site.path)
    return replace(
        recording,
        ops=ops,
        final=final,
        unverified=testimony.unverified,
        not_tested=_not_tested(ops),
    )


def _start(launch: Launch, deny: Collection[Deniable]) -> Start:
    with open("/proc/self/status", "rb") as status:
        umask = next(int(line.split()[1], 8) for line in status if line.startswith(b"Umask:"))
    return Start(
        state=os.fsencode(os.path.realpath(launch.state)),
        cwd=os.fsencode(os.path.realpath(launch.cwd)),
        argv=() if callable(launch.program) else tuple(map(os.fsencode, launch.program)),
        stdin=os.fsencode(os.path.realpath(launch.stdin or os.devnull)),
        umask=umask,
        uid=os.geteuid(),
        gid=os.getegid(),
        reflinks_denied="reflink" in deny,
    )


def _run(
    command: Launch, site: Site, log: str, timeout_s: float, limits: Limits
) -> tuple[Outcome, Testimony]:
    log_bytes_max = _HEX_EXPANSION * limits.recorded_bytes + _LOG_BYTES_BESIDES_DATA
    with watching(site.path, log, log_bytes_max) as testimony:
        site.disturbed()
        return run(command, timeout_s=timeout_s, limits=limits), testimony()


def _read(log: str, reader: Reader, hindsight: Hindsight, on_arrival: OnArrival | None) -> None:
    """Also after an interrupt, since the user's files may have been moved into the state."""
    with open(log, encoding="latin-1", newline="\n") as lines:
        reader.read(lines)
    if on_arrival is not None:
        for origin, inode in hindsight.moved_in():
            on_arrival(origin, hindsight.real, inode)


def _without_strace(outcome: Outcome) -> Outcome:
    """strace waits for whatever the operation left running, and is killed with it."""
    traced_ones = [name for name in outcome.leftovers if not name.startswith("strace (pid ")]
    return replace(outcome, leftovers=tuple(traced_ones))


def _recording(launch: Launch, initial: Tree, reader: Reader, outcome: Outcome) -> Recording:
    return Recording(
        state=launch.state,
        initial=initial,
        ops=tuple(reader.ledger.ops),
        final=reader.ledger.tree,
        outcome=outcome,
        outside_changes=frozenset(filter(_counts, reader.places.outside.changed)),
        children_created=reader.children_created,
        threads_created=reader.threads_created,
        image_changes=reader.image_changes,
    )


def _counts(path: bytes) -> bool:
    return path.startswith(b"/") and not path.startswith((b"/dev/", b"/proc/", b"/sys/"))


def _require_whole_trace(
    reader: Reader,
    outcome: Outcome,
    testimony: Testimony,
    limits: Limits,
    strace: str,
    as_oracle: bool,
) -> None:
    said = f"; stderr ends:\n{last_words(outcome.stderr)}" if outcome.stderr.strip() else ""
    if testimony.log_overflowed:
        raise _too_large("recorded_bytes", limits.recorded_bytes)
    if len(reader.ledger.ops) > limits.ops:
        raise _too_large("ops", limits.ops)
    if reader.first_pid is None:
        raise refuse(
            Reason.ORACLE_SAW_NOTHING if as_oracle else Reason.ENVIRONMENT,
            f"{shown(strace)} traced nothing{said}",
            "check that it is strace 5.15 or later, and that `strace true` works here; in a"
            " container, ptrace needs --cap-add SYS_PTRACE",
        )
    if Gap.UNSUPPORTED in reader.ledger.gaps:
        raise Refused(reader.ledger.gaps[Gap.UNSUPPORTED])
    if not reader.first_ended and outcome.signal is None:
        raise refuse(
            Reason.TRACE_TRUNCATED,
            f"strace's output ends before the operation did{said}",
            "free some disk space or memory, and see that nothing kills strace",
        )


def _require_complete(
    reader: Reader, outcome: Outcome, testimony: Testimony, data: DataFile, limits: Limits
) -> None:
    ledger = reader.ledger
    if data.size > limits.recorded_bytes:
        raise _too_large("recorded_bytes", limits.recorded_bytes)
    if outcome.leftovers and (writers := reader.leftover_writers()):
        task, path = writers[0]
        raise refuse(
            Reason.STATE_NOT_QUIESCENT,
            f"{shown(b' '.join(task.argv))} (pid {task.pid}) outlived the operation with"
            f" {shown(path)} open for writing",
            "make the operation stop it, or wait for it",
        )
    for gap in (Gap.OPS, Gap.DATA):
        if gap in ledger.gaps:
            raise Refused(ledger.gaps[gap])
    _require_explained(testimony, ledger)
    if ledger.output_size != len(outcome.stdout) and not outcome.output_capped:
        raise refuse(
            Reason.UNSUPPORTED_SYSCALL_OBSERVED,
            f"strace showed {ledger.output_size:,} bytes of the {len(outcome.stdout):,} that the"
            " operation printed, so it cannot tell what was printed before each call",
            "run again with --deny io_uring" if ledger.uses_io_uring else USE_THE_SUPERVISOR,
        )


def _require_explained(testimony: Testimony, ledger: Ledger) -> None:
    if unexplained := testimony.unexplained(ledger.expected):
        paths = list(unexplained)
        message = (
            f"the kernel saw {listed(paths)} {unexplained[paths[0]].value} more often than the"
            " traced calls explain"
        )
        next_step = "stop whatever else uses the state directory during the run"
        if ledger.uses_io_uring:
            message += "; the operation uses io_uring"
            next_step = "run again with --deny io_uring"
        raise Unaccounted(Refusal(Reason.STATE_CHANGED_UNACCOUNTED, message, next_step), paths)


def _too_large(name: str, limit: int) -> Refused:
    message = f"the trace is larger than the limit {name} = {limit:,} allows"
    return refuse(Reason.TRACE_TOO_LARGE, message, f"raise it with --limit {name}=VALUE")


def _not_tested(ops: tuple[Op, ...]) -> tuple[str, ...]:
    notes = ["exact mtimes between the start and the end: strace shows only when a call was made"]
    if any(op.kind is OpKind.MKDIR and not op.errno for op in ops):
        notes.append(
            "unrecorded changes that were undone again, in the first moments of a new directory:"
            " under strace the kernel witness starts to watch it a little late"
        )
    return tuple(notes)
