"""What the judges can see of a recording: a PASS needs something that could have failed."""

from __future__ import annotations

from sideeye.judge.files.rules import FileRules
from sideeye.model.op import OpKind
from sideeye.model.recording import Recording
from sideeye.model.refusal import Reason, refuse
from sideeye.model.resolve import Plan
from sideeye.model.text import listed, shown

_HARMLESS_KINDS = frozenset(
    {
        OpKind.FSYNC,
        OpKind.SYNC,
        OpKind.MKDIR,
        OpKind.CHMOD,
        OpKind.CHOWN,
        OpKind.XATTR,
        OpKind.UTIME,
    }
)


def is_judged(plan: Plan, recording: Recording, rules: FileRules, path: bytes) -> bool:
    """Whether the built-in rule holds this path to its old or new value."""
    return (
        plan.builtin
        and bool(path)
        and not rules.is_scratch(path)
        and recording.initial.find(path) is not None
        and recording.final.find(path) is not None
    )


def written_paths(recording: Recording) -> set[bytes]:
    """The paths whose bytes or existence an op changed, if only for a while."""
    ops = (op for op in recording.ops if op.effects and op.kind not in _HARMLESS_KINDS)
    return {path for op in ops for path in op.paths}


def touched_paths(plan: Plan, recording: Recording, rules: FileRules) -> set[bytes]:
    """The judged paths that changed, that an op named, or that lie under a renamed directory."""
    named = set(rules.changed)
    moved: set[bytes] = set()
    for op in recording.ops:
        if not op.errno and op.kind not in _HARMLESS_KINDS:
            named.update(op.paths)
            if op.kind in (OpKind.RENAME, OpKind.EXCHANGE):
                moved.update(op.paths)
    for top in moved:
        named.update(path for path, _, _ in recording.initial.walk(top))
    return {path for path in named if is_judged(plan, recording, rules, path)}


def leaves_it_to_commands(plan: Plan, recording: Recording) -> bool:
    """Whether the built-in rules are off, if only for all that the operation changes."""
    if not plan.builtin:
        return True
    if not plan.scratch:
        return False
    rules = FileRules.of(plan, recording)
    return not (rules.changed or touched_paths(plan, recording, rules))


def require_a_change(plan: Plan, recording: Recording) -> None:
    if not any(op.effects for op in recording.ops):
        outside = sorted(recording.outside_changes)
        raise refuse(
            Reason.NOTHING_COULD_FAIL,
            f"the operation changed nothing in {shown(plan.state)}"
            + (f"; it did change {listed(outside)}" if outside else ""),
            "point the state at the directory that the operation writes to, and let setup "
            "give it something to do",
        )


def require_something_to_fail(
    plan: Plan, recording: Recording, rules: FileRules, *, can_lose_data: bool
) -> None:
    """`can_lose_data`: one of the faults can take back what the operation has finished."""
    reason = Reason.NOTHING_COULD_FAIL
    require_a_change(plan, recording)
    if "check" in plan.programs or "view" in plan.programs or plan.define.rerun:
        return
    if not plan.builtin:
        message = "builtin is false and there is no check or view, so nothing judges a world"
        raise refuse(reason, message, "add --rerun, a check or a view, or remove builtin = false")
    if rules.moved or rules.converted or touched_paths(plan, recording, rules):
        return
    if rules.changed and _claim_can_be_broken(plan, recording, can_lose_data):
        return
    changed = listed(rules.changed) if rules.changed else "scratch or temporary files"
    raise refuse(
        reason,
        f"the operation only creates or removes {changed}, and the built-in rule judges files "
        "that exist both before and after",
        "add --rerun, which judges each world by the program's own next run; or let setup create "
        "the data that the operation replaces, or declare a check or a view",
    )


def _claim_can_be_broken(plan: Plan, recording: Recording, can_lose_data: bool) -> bool:
    claim_size = plan.claim_size(recording.outcome.stdout)
    if can_lose_data:
        return claim_size is not None or plan.define.durable
    return claim_size is not None and recording.ops[-1].output_size >= claim_size
