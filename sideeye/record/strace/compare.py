"""The third oracle: does a run traced by strace show the ops that the supervisor recorded?

These are two runs, so only what a program does every time can be held against either of them.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence

from msgspec import Struct
from msgspec.structs import replace

from sideeye.model.command import Outcome
from sideeye.model.effects import Create
from sideeye.model.op import Op, OpKind
from sideeye.model.order import SYNC_KINDS, Numbering, components, is_ordered, named_paths
from sideeye.model.recording import Recording
from sideeye.model.refusal import Reason, Refusal
from sideeye.model.text import shown

_Shape = tuple[OpKind, tuple[bytes, ...]]


class Comparison(Struct, frozen=True):
    agreed: int = 0
    """How many of the supervisor's ops strace saw too."""
    not_compared: str | None = None
    """What was left out of the comparison, and why."""
    refusal: Refusal | None = None


def compare(ours: Recording, theirs: Recording) -> Comparison:
    """`theirs` comes from `record_with_strace(..., as_oracle=True)`."""
    if _ending(ours.outcome) != _ending(theirs.outcome):
        message = f"the operation {_ending(theirs.outcome)} under strace"
        next_step = "make it end the same way on every run, or drop --oracle"
        return Comparison(refusal=Refusal(Reason.RECORDING_RUN_FAILED, message, next_step))
    if theirs.unverified is not None:
        return Comparison(not_compared=f"all calls: {theirs.unverified}")
    fixed = _fixed_names(ours, theirs)
    mine, seen = _held(ours.ops), _held(theirs.ops)
    concurrent = _is_concurrent(ours) or _is_concurrent(theirs)
    missed = _surplus(seen, mine, fixed, concurrent)
    phantom = _surplus(mine, seen, fixed, concurrent)
    if missed is not None or phantom is not None:
        return Comparison(refusal=_refusal(missed, phantom, saw_nothing=not theirs.ops))
    left_out = []
    if any(op.kind is OpKind.STORE for op in ours.ops):
        left_out.append("stores through shared mappings, which strace cannot see")
    if _numbered(mine, fixed) != _numbered(seen, fixed):
        left_out.append("the order of the calls, which differed between the two runs")
    common = _counted(ours.ops, fixed) & _counted(theirs.ops, fixed)
    return Comparison(sum(common.values()), "; ".join(left_out) or None)


def unsafe_to_trace(ours: Recording) -> str | None:
    """Why the operation must not be run again under strace, if it must not.

    strace cannot stop a run to save a file that is moved in, so only one that stays as it came
    could be returned to where it was.
    """
    tree = ours.initial
    for op in ours.ops:
        tree = op.apply(tree)
        if op.new_path is None:
            continue
        for effect in op.effects:
            if isinstance(effect, Create) and not effect.node.stamped:
                came, ended = tree[effect.inode], ours.final[effect.inode]
                if not ours.final.paths(effect.inode) or replace(ended, links=came.links) != came:
                    return f"the operation moves in {shown(op.path)} and then changes or removes it"
    return None


def _ending(outcome: Outcome) -> str:
    if outcome.timed_out:
        return "ran out of time"
    if outcome.exit_code is None:
        return f"was killed by signal {outcome.signal}"
    return f"exited with status {outcome.exit_code}"


def _fixed_names(ours: Recording, theirs: Recording) -> set[bytes]:
    """A name is not random if both runs use it, or if it was there at the start."""
    fixed = components(ours.ops) & components(theirs.ops)
    for path in named_paths((*ours.ops, *theirs.ops)):
        if ours.initial.find(path) is not None:
            fixed.update(path.split(b"/"))
    return fixed


def _held(ops: Sequence[Op]) -> list[Op]:
    """The ops to compare. Writes that follow one another on a file count once: how data is cut
    into calls varies with pipes and buffers. Syncs come and go with timers."""
    held = []
    being_written: set[bytes] = set()
    for op in filter(is_ordered, ops):
        if op.kind in SYNC_KINDS or op.kind is OpKind.STORE:
            continue
        if op.kind is not OpKind.WRITE:
            being_written.difference_update(op.paths)
        elif op.path in being_written:
            continue
        else:
            being_written.add(op.path)
        held.append(op)
    return held


def _is_concurrent(recording: Recording) -> bool:
    """Whether two tasks took turns at the state, rather than one following the other."""
    turns = [op.tid for op in recording.ops if op.kind is not OpKind.STORE]
    turns = [tid for at, tid in enumerate(turns) if at == 0 or tid != turns[at - 1]]
    return len(set(turns)) < len(turns) or (len(turns) > 1 and recording.threads_created > 0)


def _shape(op: Op, fixed: set[bytes]) -> _Shape:
    """Tasks that race number their random names differently, so here all such names are one."""
    paths = (b"/".join(n if n in fixed else b"\0" for n in p.split(b"/")) for p in op.paths)
    return op.kind, tuple(paths)


def _counted(ops: Sequence[Op], fixed: set[bytes]) -> Counter[_Shape]:
    return Counter(_shape(op, fixed) for op in ops)


def _numbered(ops: Sequence[Op], fixed: set[bytes]) -> list[_Shape]:
    number = Numbering(fixed)
    return [(op.kind, tuple(map(number, op.paths))) for op in ops]


def _surplus(
    ops: Sequence[Op], others: Sequence[Op], fixed: set[bytes], concurrent: bool
) -> Op | None:
    """The first op with no counterpart. Where tasks race, how often a call is made may vary."""
    available = _counted(others, fixed)
    for op in ops:
        shape = _shape(op, fixed)
        if available[shape] == 0:
            return op
        available[shape] -= not concurrent
    return None


def _refusal(missed: Op | None, phantom: Op | None, saw_nothing: bool) -> Refusal:
    next_step = (
        "if the operation behaves differently when it runs more slowly, pin its timers or drop"
        " --oracle; otherwise report this as a bug in sideeye"
    )
    if missed is not None:
        message = f"strace saw {_described(missed)}, which the supervisor did not record"
        return Refusal(Reason.ORACLE_MISSED_OPERATION, message, next_step, syscall=missed.syscall)
    assert phantom is not None
    message = f"the supervisor recorded {_described(phantom)}, which strace did not see"
    reason = Reason.ORACLE_SAW_NOTHING if saw_nothing else Reason.ORACLE_SAW_PHANTOM
    return Refusal(reason, message, next_step, syscall=phantom.syscall)


def _described(op: Op) -> str:
    paths = " to ".join(shown(path) or "." for path in op.paths)
    program = shown(op.argv[0].rpartition(b"/")[2]) if op.argv else "the operation"
    return f"{op.syscall or op.kind.value} of {paths} by {program}"
