"""From results to a verdict. Nothing else says PASS."""

from __future__ import annotations

from collections.abc import Iterable

from msgspec.structs import replace

from sideeye.engine.results import Results, Scope
from sideeye.model.options import Options
from sideeye.model.refusal import Reason, Refusal
from sideeye.model.report import Verdict
from sideeye.model.text import counted


def verdict(results: Results, options: Options) -> Verdict | Refusal:
    """A run that ended early has none. Otherwise FAIL outranks UNKNOWN, which outranks PASS."""
    if results.refusal is not None:
        return results.refusal
    if results.findings:
        return Verdict.FAIL
    sweeps = results.sweeps
    if doubts := [doubt for sweep in sweeps for doubt in sweep.doubts]:
        return doubts[0]
    if unjudged := [judged for sweep in sweeps for judged in sweep.unjudged]:
        refusal, point = unjudged[0].judgement.unjudged, unjudged[0].id.point
        assert refusal is not None
        where = f"{counted(len(unjudged), 'world')} could not be judged; at call {point}, "
        is_one = results.scope is not Scope.EVERY_WORLD
        return refusal if is_one else replace(refusal, message=where + refusal.message)
    if failing := sum(len(sweep.failing) for sweep in sweeps):
        message = f"{counted(failing, 'world')} failed, but none could be confirmed"
        return Refusal(Reason.WORLDS_UNJUDGED, message, "run again with --jobs 1")
    skipped = sum(sweep.left_out.skipped for sweep in sweeps if sweep.left_out.cut_short)
    judged = sum(sweep.worlds for sweep in sweeps)
    if skipped and not (options.allow_partial and judged):
        return Refusal(
            Reason.WORLDS_SKIPPED,
            f"none of the {counted(judged, 'world')} judged failed, but {skipped:,} were skipped",
            "raise --max-worlds or --time-budget"
            + (", or accept a sample with --allow-partial" if judged else ""),
        )
    if not judged and not (sweeps and options.shard):
        return nothing_struck(dict.fromkeys(sweep.fault for sweep in sweeps))
    if (gap := results.recorded and results.recorded.unverified) and not options.allow_unverified:
        return Refusal(
            Reason.COMPLETENESS_NOT_VERIFIED,
            f"no world failed, but the recording is not proved complete: {witness_said(gap)}",
            "run `sideeye doctor` to see what is missing, or accept that with --allow-unverified",
        )
    return Verdict.PASS


def nothing_struck(faults: Iterable[str]) -> Refusal:
    message = f"no call of the operation can be struck by {' or '.join(faults)}"
    return Refusal(Reason.NOTHING_COULD_FAIL, message, "explore another fault")


def witness_said(unverified: str | None) -> str:
    text = "the recorded calls account for the final state byte for byte"
    if unverified:
        return f"{text}, but there is no kernel witness ({unverified})"
    return f"{text}, and the kernel witness saw no others"
