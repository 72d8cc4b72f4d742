"""What the report says about the recording, the judges and all that was not tested."""

from __future__ import annotations

from sideeye.engine.run import Run
from sideeye.judge.file_rules import FileRules
from sideeye.judge.reach import is_judged, touched_paths
from sideeye.model.define import FAULTS
from sideeye.model.effects import Create
from sideeye.model.op import OpKind
from sideeye.model.recording import Recording
from sideeye.model.text import counted, decoded, listed

_JUDGED_PATHS_MAX = 1000
_JUDGED_PATH_BYTES_MAX = 64 << 10
_METADATA_KINDS = (OpKind.CHMOD, OpKind.CHOWN, OpKind.XATTR, OpKind.UTIME)
_FAULT_NAMES = {
    "crash": "process crashes",
    "power-loss": "power loss",
    "disk-full": "a full disk",
    "io-error": "I/O errors",
}


def note_recording(run: Run, recording: Recording, rules: FileRules) -> None:
    ops = recording.ops
    writers = {op.tid for op in ops if op.effects}
    arrivals = [op for op in ops if op.kind is OpKind.RENAME and op.path.startswith(b"/")]
    metadata = sum(op.kind in _METADATA_KINDS for op in ops)
    run.notes.set(
        crash_points=len(ops),
        paths_attributed_to_rename=sum(
            isinstance(e, Create) for op in arrivals for e in op.effects
        ),
        metadata_writes=f"{counted(metadata, 'change')} of mode, owner, xattr or time recorded",
        processes=(
            f"{counted(recording.children_created + 1, 'process', 'processes')} and "
            f"{counted(recording.threads_created, 'further thread')}; {len(writers):,} wrote"
        ),
        processes_children_admitted=recording.children_created > 0,
        processes_image_changes=recording.image_changes,
        processes_threads_created=recording.threads_created,
        processes_writer_threads=len(writers),
    )
    note_witness(run, recording.unverified)
    _note_rules(run, recording, rules)


def note_witness(run: Run, unverified: str | None) -> None:
    text = "the recorded calls account for the final state byte for byte"
    if unverified:
        run.notes.untested(f"unrecorded writes that a later one covered ({unverified})")
        text += f", but there is no kernel witness ({unverified})"
    else:
        text += ", and the kernel witness saw no others"
    run.notes.set(oracle=text, oracle_verified=not unverified)


def note_limits_of_method(run: Run, outside_changes: set[bytes]) -> None:
    plan, notes = run.plan, run.notes
    others = [fault for fault in FAULTS if fault not in plan.faults]
    if "power-loss" in plan.faults and "crash" in others:
        others.remove("crash")
    if others:
        names = ", ".join(_FAULT_NAMES[fault] for fault in others)
        notes.untested(f"{names} (add --fault {others[0] if len(others) == 1 else 'all'})")
    if plan.marker is None and not plan.define.durable:
        notes.untested("whether finished work survives: no marker or durable = true claims success")
    if not run.commands.launches:
        notes.untested(
            "whether files agree with each other, and new files' bytes: no check or view"
        )
    if plan.scratch:
        notes.untested(f"the built-in rules on scratch: {listed(plan.scratch)}")
    if outside_changes:
        notes.untested(f"files changed outside the state: {listed(sorted(outside_changes))}")
    notes.untested("other inputs and starting states, and a crash during recovery")


def _note_rules(run: Run, recording: Recording, rules: FileRules) -> None:
    plan = run.plan
    paths: list[str] = []
    total = size = 0
    for path, _, _ in recording.initial.walk() if plan.builtin else ():
        if is_judged(plan, recording, path):
            total, size = total + 1, size + len(path)
            if total <= _JUDGED_PATHS_MAX and size <= _JUDGED_PATH_BYTES_MAX:
                paths.append(decoded(path))
    touched = len(touched_paths(plan, recording, rules))
    claim = "the marker" if plan.marker else "the expected exit" if plan.define.durable else None
    l0 = f"{counted(total, 'path')} held to the old or the new value, {touched:,} of them touched"
    run.notes.set(
        l0=l0 if plan.builtin else "off",
        l1=f"the new state is required after {claim}" if claim else "no success claim is declared",
        checker="not run" if run.commands.launches else "none declared",
        l0_judged_paths=tuple(sorted(paths)),
        l0_judged_paths_omitted=total - len(paths),
        l0_judged_paths_touched=touched,
    )
