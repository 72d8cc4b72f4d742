"""The third oracle: strace must see the calls that the supervisor saw."""

from __future__ import annotations

from collections.abc import Sequence

from sideeye.engine.recorder import Recorder
from sideeye.engine.results import StraceOpinion
from sideeye.engine.workspace import Strace
from sideeye.model.recording import Recording
from sideeye.model.refusal import Refused

_RETRIES = 3


def consult_strace(recorder: Recorder, orders: Sequence[Recording]) -> StraceOpinion | None:
    """If --oracle was given. A difference counts only if the operation otherwise repeats itself."""
    options = recorder.job.options
    if not options.oracle:
        return None
    from sideeye.record.strace.compare import compare, unsafe_to_trace

    if danger := next(filter(None, map(unsafe_to_trace, orders)), None):
        return StraceOpinion(not_compared=danger)
    candidates, oracle = list(orders), Strace(options.oracle, as_oracle=True)
    while True:
        recorder.job.progress("strace oracle")
        theirs = recorder.at.record(recorder.subject, options.operation_timeout_s, oracle)
        best = min((compare(ours, theirs) for ours in candidates), key=lambda c: bool(c.refusal))
        if best.refusal is None:
            return StraceOpinion(best.agreed, best.not_compared)
        varies = any(compare(orders[0], other).refusal for other in candidates)
        if varies or recorder.facts.distinct_orders > 1:
            return StraceOpinion(not_compared="the operation's calls vary between runs")
        if len(candidates) > _RETRIES:
            raise Refused(best.refusal)
        candidates.append(recorder.record_again())
