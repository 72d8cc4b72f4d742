"""Record the operation, as often as it takes, and hold each recording to the oracles."""

from __future__ import annotations

import time
from collections.abc import Iterator
from contextlib import contextmanager

from msgspec.structs import replace

from sideeye.engine.run import Run
from sideeye.judge.answers import ending_with_words
from sideeye.judge.file_rules import changed_values
from sideeye.judge.judges import claim_size
from sideeye.model.order import Step, components, named_paths, order_key, steps
from sideeye.model.recording import Recording
from sideeye.model.refusal import Reason, Refused, refuse
from sideeye.model.text import counted, last_words, listed, shown
from sideeye.model.tree import Kind, Tree
from sideeye.record.accounting import Unaccounted, account
from sideeye.record.tracer import record

RECORDINGS_ENOUGH = 2
RECORDINGS_BEFORE_A_PASS = 8
_RECORDING_BUDGET_S = 30.0
_STRACE_RETRIES = 3


class Recorder:
    def __init__(self, run: Run) -> None:
        self._run = run
        self._orders: list[list[Step]] = []
        self._common: set[bytes] | None = None
        self._file_names: set[bytes] = set()
        self._seconds = 0.0
        self._several_files_change = False
        self.count = 0
        self.distinct_orders = 0
        self.finals: list[Tree] = []
        """How each recording ended."""
        self.unverified: str | None = None
        self.outside_changes: set[bytes] = set()

    @property
    def is_out_of_time(self) -> bool:
        return self._seconds >= _RECORDING_BUDGET_S

    @property
    def fixed_names(self) -> set[bytes]:
        """Path components that are not random: seen every time, or a file from the start."""
        return (self._common or set()) | self._file_names

    def wants_more(self, *, settled: bool) -> bool:
        """`settled`: another order could not change the verdict, or it is too early to say."""
        if self._run.options.recordings is not None:
            return self.count < self._run.options.recordings
        if self.is_out_of_time:
            return False
        settled = settled or not self._several_files_change
        return self.count < (RECORDINGS_ENOUGH if settled else RECORDINGS_BEFORE_A_PASS)

    def record(self) -> tuple[Recording, bool]:
        """A verified recording, and whether its order is new."""
        self._run.progress("recording", self.count)
        if self._run.options.recorder == "strace" and not self.count:
            _require_safe_for_strace(self._run)
        started = time.monotonic()
        recording = record_once(self._run)
        self._seconds += time.monotonic() - started
        self.adopt(recording)
        order = steps(recording, claim_size(self._run.plan, recording.outcome.stdout))
        is_new = order not in self._orders
        if is_new and self._orders:
            fixed = self.fixed_names
            is_new = order_key(order, fixed) not in {order_key(o, fixed) for o in self._orders}
        if is_new:
            self._orders.append(order)
            self.distinct_orders += 1
        return recording, is_new

    def adopt(self, recording: Recording) -> None:
        """Learn from a recording, made here or elsewhere."""
        initial, final = recording.initial, recording.final
        self.count += 1
        self.finals.append(final)
        self.unverified = self.unverified or recording.unverified
        self.outside_changes |= recording.outside_changes
        names = components(recording.ops)
        self._common = names if self._common is None else self._common & names
        for path in named_paths(recording.ops):
            if (node := initial.at(path)) and node.kind is not Kind.DIRECTORY:
                self._file_names.add(path.rpartition(b"/")[2])
        self._several_files_change |= len(changed_values(initial, final)) > 1
        for text in recording.not_tested:
            self._run.notes.untested(text)
        self._run.notes.set(recordings=self.count)


def record_once(run: Run) -> Recording:
    with keeping_unaccounted(run):
        run.site.show(run.initial, stable_order=True)
        if run.options.recorder == "strace":
            recording = _record_with_strace(run, run.options.oracle or "strace", as_oracle=False)
        else:
            recording = _record_with_supervisor(run)
        require_expected_end(run, recording)
        account(recording, run.site)
    require_marker(run, recording)
    _warn_of_excess(run, recording)
    return recording


@contextmanager
def keeping_unaccounted(run: Run) -> Iterator[None]:
    """Someone else may have written what is unaccounted, so it must outlive the restore."""
    try:
        yield
    except Unaccounted as unaccounted:
        place = run.custody.keep_aside(unaccounted.paths)
        message = f"{unaccounted.refusal.message}; a copy is kept in {shown(place)}"
        raise Refused(replace(unaccounted.refusal, message=message)) from None


def consult_strace(run: Run, recorder: Recorder, orders: list[Recording]) -> None:
    run.notes.set(oracle=f"{run.notes.report().oracle}; {_strace_opinion(run, recorder, orders)}")


def _strace_opinion(run: Run, recorder: Recorder, orders: list[Recording]) -> str:
    """The third oracle. A difference counts only if the operation otherwise repeats itself."""
    from sideeye.record.strace.compare import compare, unsafe_to_trace

    assert run.options.oracle
    if danger := next(filter(None, map(unsafe_to_trace, orders)), None):
        return f"strace was not compared, because {danger}"
    candidates = list(orders)
    while True:
        run.progress("strace oracle")
        with keeping_unaccounted(run):
            run.site.show(run.initial, stable_order=True)
            theirs = _record_with_strace(run, run.options.oracle, as_oracle=True)
        best = min((compare(ours, theirs) for ours in candidates), key=lambda c: bool(c.refusal))
        if best.refusal is None:
            break
        if recorder.distinct_orders > 1 or any(compare(orders[0], r).refusal for r in candidates):
            return "strace was not compared, because the operation's calls vary between runs"
        if len(candidates) > _STRACE_RETRIES:
            raise Refused(best.refusal)
        candidates.append(record_once(run))
    run.notes.set(oracle_operations_agreed=best.agreed)
    if not best.agreed:
        return f"strace was not compared ({best.not_compared or 'no op that it compares'})"
    left_out = f" (not compared: {best.not_compared})" if best.not_compared else ""
    return f"strace saw the same {counted(best.agreed, 'op')}{left_out}"


def _require_safe_for_strace(run: Run) -> None:
    """Only the supervisor can save a file as it is moved in, so it goes first."""
    from sideeye.record.strace.compare import unsafe_to_trace

    try:
        with keeping_unaccounted(run):
            run.site.show(run.initial, stable_order=True)
            danger = unsafe_to_trace(_record_with_supervisor(run))
    except Refused as refused:
        # strace reads some calls that the supervisor refuses, and refuses the others itself.
        if refused.refusal.reason is not Reason.UNSUPPORTED_SYSCALL_OBSERVED:
            raise
        danger = None
    if danger:
        raise refuse(
            Reason.UNSUPPORTED_SYSCALL_OBSERVED,
            f"{danger}, so under strace that file could not be returned",
            "use the default recorder",
        )


def _record_with_supervisor(run: Run) -> Recording:
    return record(
        run.launch("operation"),
        run.site,
        run.initial,
        run.store,
        timeout_s=run.options.operation_timeout_s,
        limits=run.limits,
        deny=run.options.deny,
        on_arrival=run.custody.note_arrival,
    )


def _record_with_strace(run: Run, strace: str, *, as_oracle: bool) -> Recording:
    from sideeye.record.strace.recorder import record_with_strace

    return record_with_strace(
        run.launch("operation"),
        run.site,
        run.initial,
        run.store,
        strace=strace,
        timeout_s=run.options.operation_timeout_s,
        limits=run.limits,
        deny=run.options.deny,
        on_arrival=run.custody.note_arrival,
        as_oracle=as_oracle,
    )


def require_expected_end(run: Run, recording: Recording) -> None:
    outcome, expected = recording.outcome, run.plan.define.expected_status
    message = f"the operation {ending_with_words(outcome)}"
    if outcome.timed_out:
        step = "raise --operation-timeout; if it waits for input, give it some with stdin"
        raise refuse(Reason.CHILD_TIMED_OUT, message, step)
    if outcome.exit_code != expected:
        step = f"make it exit with status {expected} when nothing goes wrong"
        if outcome.exit_code is not None:
            step += f", or declare expected_status = {outcome.exit_code}"
        if run.notes.report().recordings:
            step += ". It succeeded earlier in this run: whatever it remembers between runs "
            step += "must be inside the state"
        raise refuse(Reason.RECORDING_RUN_FAILED, message, step)


def require_marker(run: Run, recording: Recording) -> None:
    marker, outcome = run.plan.marker, recording.outcome
    if marker is None or marker in outcome.stdout:
        return
    message = f'the operation never printed the marker "{shown(marker)}" on stdout'
    step = "declare text that it prints once its work is safe"
    if marker in outcome.stderr:
        step = "it prints that on stderr; add 2>&1 in a script, or use durable = true instead"
    elif outcome.output_capped:
        step = "its output was cut short; raise --limit output_bytes=SIZE"
    elif outcome.stdout:
        message += f"; its last lines were:\n{last_words(outcome.stdout)}"
    raise refuse(Reason.MARKER_NEVER_OBSERVED, message, step)


def _warn_of_excess(run: Run, recording: Recording) -> None:
    outcome = recording.outcome
    if outcome.leftovers and not run.notes.report().recordings:
        run.notes.warn(f"the operation left {listed(outcome.leftovers)} running, which was stopped")
    if outcome.output_capped:
        run.notes.warn(
            f"the operation's output was capped at {run.limits.output_bytes:,} bytes "
            "(--limit output_bytes); SIDEEYE_OUTPUT holds no more"
        )
