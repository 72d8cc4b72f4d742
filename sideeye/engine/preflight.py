"""Preflight: can the operation be recorded, and does it end the same way twice?"""

from __future__ import annotations

import time

from msgspec.structs import replace

from sideeye.engine.recorder import Recorder, consult_strace
from sideeye.engine.run import Notes, Run, reported, running
from sideeye.engine.setup import set_up
from sideeye.engine.summary import note_recording
from sideeye.judge.file_rules import FileRules, changed_values
from sideeye.judge.reach import require_a_change
from sideeye.model.define import Define
from sideeye.model.options import Options
from sideeye.model.recording import Recording
from sideeye.model.report import CONTRACT_VERSION, Difference, Observed, Preflight, Report
from sideeye.model.text import counted, decoded
from sideeye.model.tree import Inode, Tree

# Long enough for a timestamp in whole seconds to change.
_REPEAT_GAP_S = 2.0
_DIFFERENCES_MAX = 256
_SHAPES_MAX = 8


def preflight(
    define: Define, options: Options | None = None, *, twice: bool = False
) -> Preflight | Report:
    def pipeline(notes: Notes) -> Preflight:
        with running(define, options or Options(), notes) as run:
            set_up(run)
            recorder = Recorder(run)
            first = first_recording(run, recorder)
            recorded_at = time.monotonic()
            if run.options.oracle:
                consult_strace(run, recorder, [first])
            if not twice:
                return accepted(run, "whether a second run ends the same way (--twice)")
            time.sleep(max(0.0, recorded_at + _REPEAT_GAP_S - time.monotonic()))
            gap_ms = round(1000 * (time.monotonic() - recorded_at))
            second, _ = recorder.record()
            return _compared(run, first.final, second.final, gap_ms)

    return reported(pipeline)


def first_recording(run: Run, recorder: Recorder) -> Recording:
    recording, _ = recorder.record()
    rules = FileRules(recording.initial, recording.final, run.plan.is_scratch)
    note_recording(run, recording, rules)
    require_a_change(run.plan, recording)
    return recording


def accepted(run: Run, *not_checked: str) -> Preflight:
    report = run.notes.report()
    shared = {name: getattr(report, name) for name in Observed.__struct_fields__}
    shared["exit_code"] = 0
    return Preflight(
        **shared,
        schema="sideeye/preflight",
        schema_status="frozen",
        contract_version=CONTRACT_VERSION,
        outcome="recording_accepted",
        not_checked=("any world: nothing was judged", *not_checked, *run.notes.not_tested),
        marker_observed=True if run.plan.marker else None,
    )


def _compared(run: Run, first: Tree, second: Tree, gap_ms: int) -> Preflight:
    paths = [path for path in changed_values(first, second) if not run.plan.is_scratch(path)]
    differences: list[Difference] = []
    for path in paths[:_DIFFERENCES_MAX]:
        with_shape = sum(each.shape is not None for each in differences) < _SHAPES_MAX
        differences.append(_difference(path, first.at(path), second.at(path), with_shape))
    return replace(
        accepted(run),
        outcome="runs_differ" if paths else "recording_accepted",
        exit_code=1 if paths else 0,
        repeat_gap_ms=gap_ms,
        differences_total=len(paths),
        differences=tuple(differences),
    )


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
