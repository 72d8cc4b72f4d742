import pytest
from msgspec.structs import replace

from sideeye.model.command import Outcome
from sideeye.model.op import Op, OpKind
from sideeye.model.recording import Recording
from sideeye.model.refusal import Reason
from sideeye.model.tree import Tree
from sideeye.record.strace.compare import compare

TREE = Tree.from_files({b"db": b"old", b"index": b"old"})


def run(text, **fields):
    """Ops like `write a; rename a b`. A leading digit is the thread."""
    ops = []
    for words in filter(None, map(str.split, text.split(";"))):
        tid = int(words.pop(0)) if words[0].isdigit() else 1
        kind, path, *new = words
        new_path = new[0].encode() if new else None
        ops.append(Op(OpKind(kind), path.encode(), new_path=new_path, syscall=kind, tid=tid))
    fields = {"outcome": Outcome(exit_code=0), **fields}
    return Recording(state="/s", initial=TREE, ops=tuple(ops), final=TREE, **fields)


@pytest.mark.parametrize(
    ("ours", "theirs", "agreed"),
    [
        ("open t1; write t1; rename t1 db", "open t2; write t2; rename t2 db", 3),
        ("open db; write db; write db", "open db; write db", 2),
        ("write db; fsync db; write db", "write db; write db", 2),
        ("mkdir 4f; open 4f/aa", "open 9c/bb", 1),
    ],
)
def test_what_varies_between_honest_runs_is_agreement(ours, theirs, agreed):
    comparison = compare(run(ours), run(theirs))
    assert (comparison.refusal, comparison.not_compared, comparison.agreed) == (None, None, agreed)


@pytest.mark.parametrize(
    ("ours", "theirs", "reason", "syscall"),
    [
        ("open db", "open db; write db", Reason.ORACLE_MISSED_OPERATION, "write"),
        ("open db; truncate db", "open db", Reason.ORACLE_SAW_PHANTOM, "truncate"),
        ("open db; open db", "open db", Reason.ORACLE_SAW_PHANTOM, "open"),
        ("write db", "write index", Reason.ORACLE_MISSED_OPERATION, "write"),
        ("write db; truncate db", "write db; truncate db; write db", None, "write"),
        ("1 open db; 2 open a; 1 open db", "1 open db; 2 open a; 1 unlink db", None, "unlink"),
        ("open db", "", Reason.ORACLE_SAW_NOTHING, "open"),
    ],
)
def test_an_op_that_only_one_saw_is_a_refusal(ours, theirs, reason, syscall):
    refusal = compare(run(ours), run(theirs)).refusal
    assert refusal.reason is (reason or Reason.ORACLE_MISSED_OPERATION)
    assert refusal.syscall == syscall


@pytest.mark.parametrize(
    ("ours", "theirs", "left_out"),
    [
        ("open db; store db", "open db", "stores"),
        ("write db; write index", "write index; write db", "order"),
        ("1 open db; 2 open db; 1 open db", "1 open db; 2 open db", "order"),
    ],
)
def test_what_cannot_be_compared_is_said(ours, theirs, left_out):
    comparison = compare(run(ours), run(theirs))
    assert comparison.refusal is None
    assert left_out in comparison.not_compared


def test_a_trace_with_gaps_is_not_compared():
    comparison = compare(run("open db"), run("", unverified="chroot"))
    assert (comparison.refusal, comparison.agreed) == (None, 0)
    assert "chroot" in comparison.not_compared


def test_a_run_that_fails_under_strace_is_not_agreement():
    ours = run("open db")
    refusal = compare(ours, replace(ours, outcome=Outcome(exit_code=3))).refusal
    assert "status 3" in refusal.message
