"""Both recorders run the same seeded programs, and must tell the same story at every step."""

import shutil
from functools import partial

import pytest

from sideeye.model.effects import Sync
from sideeye.model.refusal import Reason, Refused
from sideeye.record.strace.compare import compare
from tests.record.bench import in_child
from tests.record.strace.support import StraceBench
from tests.support.needs import need_program
from tests.support.random_calls import FAMILIES, INSIDE, populate, random_program

SEEDS = range(8)


def prepared(bench, interpreter, seed, families):
    shutil.rmtree(bench.top / "outside", ignore_errors=True)
    if bench.initial is not None:
        bench.site.show(bench.initial)
        bench.site.disturbed()
    populate(bench.top)
    return random_program(interpreter, bench.top, seed=seed, steps=80, families=families)


def story(recording):
    tree = recording.initial
    for op in recording.ops:
        tree = op.apply(tree)
        files = [
            (
                path,
                node.kind,
                node.content,
                node.mode,
                node.gid,
                node.xattrs,
                min(tree.paths(inode)),
            )
            for path, inode, node in tree.walk()
        ]
        syncs = [
            (sorted(tree.paths(sync.inode)), sync.scope, sync.start, sync.end)
            for sync in op.effects
            if isinstance(sync, Sync)
        ]
        yield (op.kind.value, op.syscall, op.paths, op.errno, op.output_size), syncs, files


@pytest.mark.parametrize("seed", SEEDS)
def test_the_recordings_agree_in_ops_data_and_syncs(bench, interpreter, seed):
    program = prepared(bench, interpreter, seed, INSIDE - {"mappings"})
    ours, theirs = bench.record(program), bench.accounted(program)
    assert theirs.unverified is None
    for point, (mine, seen) in enumerate(zip(story(ours), story(theirs), strict=True), 1):
        assert mine == seen, f"op {point}"


@pytest.mark.parametrize("seed", SEEDS)
def test_with_files_from_outside_the_recorder_is_right_or_refuses(bench, interpreter, seed):
    families = FAMILIES - {"mappings"}
    ours = bench.record(prepared(bench, interpreter, seed, families))
    try:
        theirs = bench.accounted(prepared(bench, interpreter, seed, families))
    except Refused as refused:
        assert refused.refusal.reason is Reason.UNSUPPORTED_SYSCALL_OBSERVED
    else:
        assert [files for *_, files in story(ours)] == [files for *_, files in story(theirs)]


@pytest.mark.parametrize("seed", SEEDS)
def test_the_oracle_never_objects_to_an_honest_recording(bench, interpreter, seed):
    ours = bench.record(prepared(bench, interpreter, seed, FAMILIES))
    theirs = bench.strace(prepared(bench, interpreter, seed, FAMILIES), as_oracle=True)
    comparison = compare(ours, theirs)
    assert comparison.refusal is None
    assert comparison.agreed or theirs.unverified


def both_ways(top, program, with_strace):
    """Each recorder starts afresh at the same path, since some families change things outside."""
    for name, record in (("ours", StraceBench.record), ("theirs", with_strace)):
        (top / "bench").mkdir()
        bench = StraceBench(top / "bench")
        (bench.state / "old").write_bytes(b"0123456789")
        yield record(bench, [program])
        bench.top.rename(top / name)


@pytest.mark.parametrize(
    "family", ["attributes", "copy", "inodes", "names", "open", "size", "sync", "write"]
)
def test_each_family_of_calls_is_recorded_alike_for_an_ordinary_user(public_top, built, family):
    program = built(f"families/{family}")

    def check():
        ours, theirs = both_ways(public_top, program, StraceBench.accounted)
        assert list(story(ours)) == list(story(theirs))

    need_program("strace")
    in_child(check, owner_of=public_top)


@pytest.mark.parametrize("family", ["mappings", "moves", "reads"])
def test_a_family_that_strace_cannot_record_gives_the_oracle_no_objection(tmp_path, built, family):
    as_oracle = partial(StraceBench.strace, as_oracle=True)
    comparison = compare(*both_ways(tmp_path, built(f"families/{family}"), as_oracle))
    assert comparison.refusal is None
    assert comparison.not_compared
