"""Preflight: can the operation be recorded, and does it end the same way twice?"""

from __future__ import annotations

import time
from typing import Any

from msgspec.structs import replace

from sideeye.engine.job import Job
from sideeye.engine.pipeline import concluded, gather, holding
from sideeye.engine.recorder import Recorder
from sideeye.engine.report import not_tested, observed
from sideeye.engine.results import Results
from sideeye.engine.setup import set_up
from sideeye.engine.strace_oracle import consult_strace
from sideeye.engine.workspace import RealPath
from sideeye.judge.files.reach import require_a_change
from sideeye.judge.files.rules import changed_values
from sideeye.model.define import Define
from sideeye.model.options import Options
from sideeye.model.recording import Recording
from sideeye.model.report import CONTRACT_VERSION, Difference, Observed, Preflight, Report
from sideeye.model.scratch import Scratch
from sideeye.model.text import counted, decoded
from sideeye.model.tree import Inode, Tree

# Long enough for a timestamp in whole seconds to change.
_REPEAT_GAP_S = 2.0
_DIFFERENCES_MAX = 256
_SHAPES_MAX = 8


def preflight(
    define: Define, options: Options | None = None, *, twice: bool = False
) -> Preflight | Report:
    compared: dict[str, Any] = {}

    def steps(results: Results) -> None:
        with holding(define, options or Options(), results) as (job, at):
            recorder, first = first_recording(job, at, results)
            recorded_at = time.monotonic()
            recorder.facts.strace = consult_strace(recorder, [first])
            if twice:
                time.sleep(max(0.0, recorded_at + _REPEAT_GAP_S - time.monotonic()))
                compared["repeat_gap_ms"] = round(1000 * (time.monotonic() - recorded_at))
                compared.update(_compared(job, first, recorder.record()[0].final))

    unchecked = () if twice else ("whether a second run ends the same way (--twice)",)
    document = accepted(gather(steps), *unchecked)
    return document if isinstance(document, Report) else replace(document, **compared)


def first_recording(job: Job, at: RealPath, results: Results) -> tuple[Recorder, Recording]:
    recorder = Recorder(job, set_up(job, at, results), at)
    results.recorded = recorder.facts
    recording, _ = recorder.record()
    require_a_change(job.plan, recording)
    return recorder, recording


def accepted(results: Results, *not_checked: str) -> Preflight | Report:
    """A report only if the run was refused."""
    if results.refusal is not None or results.job is None:
        return concluded(results)
    report = observed(results)
    shared = {name: getattr(report, name) for name in Observed.__struct_fields__}
    shared["exit_code"] = 0
    return Preflight(
        **shared,
        schema="sideeye/preflight",
        schema_status="frozen",
        contract_version=CONTRACT_VERSION,
        outcome="recording_accepted",
        not_checked=("any world: nothing was judged", *not_checked, *not_tested(results)),
        marker_observed=True if results.job.plan.marker else None,
    )


def _compared(job: Job, recording: Recording, second: Tree) -> dict[str, Any]:
    """The fields that --twice adds."""
    first, is_scratch = recording.final, Scratch(job.plan.scratch, recording)
    paths = [path for path in changed_values(first, second) if not is_scratch(path)]
    differences: list[Difference] = []
    for path in paths[:_DIFFERENCES_MAX]:
        with_shape = sum(each.shape is not None for each in differences) < _SHAPES_MAX
        differences.append(_difference(path, first.at(path), second.at(path), with_shape))
    return {
        "outcome": "runs_differ" if paths else "recording_accepted",
        "exit_code": 1 if paths else 0,
        "differences_total": len(paths),
        "differences": tuple(differences),
    }


def _difference(
    path: bytes, one: Inode | None, other: Inode | None, with_shape: bool
) -> Difference:
    if one is None or other is None:
        return Difference(path=decoded(path), how="only_in_first" if one else "only_in_second")
    if one.kind is not other.kind:
        return Difference(path=decoded(path), how="kind_differs")
    shape = None
    if with_shape:
        shape = (
            f"{counted(one.content.size, 'byte')}, then {other.content.size:,}; "
            f"the first difference is at byte {one.content.first_difference(other.content):,}"
        )
    return Difference(path=decoded(path), how="content_differs", shape=shape)
