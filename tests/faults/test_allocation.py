"""Which calls a full disk can fail: new names, and writes beyond what is reserved."""

import pytest
from msgspec.structs import replace

from sideeye.faults.errors import injections
from sideeye.model.effects import Atomic, Reserve
from sideeye.model.op import Op, OpKind
from spike.kernel.litmus import MODELS
from tests.faults.simulated import simulate


def plans(recording, filesystem, fault="disk-full"):
    found = injections(recording, fault, filesystem)
    return [(plan.point, plan.short_bytes) for plan in found if plan.lasting]


def reserving(length, setup, steps, times=1):
    """The first ops reserve the start of `f`."""
    recording = simulate(setup, steps)
    op = Op(OpKind.FALLOCATE, b"f", (Reserve(recording.initial.find(b"f"), 0, length),))
    return replace(recording, ops=(op,) * times + recording.ops)


@pytest.mark.parametrize("filesystem", MODELS)
@pytest.mark.parametrize(
    ("steps", "fails"),
    [
        ("rename a new", True),
        ("link a new", True),
        ("rename a d/a", True),
        ("arrive new 1", True),
        ("rename a b", False),
        ("arrive b 1", False),
        ("exchange a b", False),
    ],
)
def test_only_a_new_name_needs_space(filesystem, steps, fails):
    recording = simulate("put a 1; put b 1; mkdir d", steps)
    assert plans(recording, filesystem) == [(1, 0)] * fails


def test_on_ext4_a_name_fits_where_one_as_long_has_just_been():
    assert plans(simulate("put a 1; put b 1", "unlink b; rename a c"), "ext4") == []
    assert plans(simulate("put a 1; put b 1", "unlink b; rename a long"), "ext4") == [(2, 0)]
    assert plans(simulate("put a 1; put b 1", "unlink b; rename a c"), "btrfs") == [(2, 0)]


@pytest.mark.parametrize("filesystem", MODELS)
def test_reserved_space_does_not_run_out(filesystem):
    assert plans(reserving(8192, "create f", "append f 8192", times=2), filesystem) == [(1, 0)]
    assert plans(reserving(8192, "create f", "append f 9000"), filesystem) == [(1, 0), (2, 8192)]


@pytest.mark.parametrize(
    ("step", "fails"), [("truncate f 0", True), ("punch f 0 4096", True), ("truncate f 9", False)]
)
def test_a_truncation_or_a_hole_gives_reserved_space_back(step, fails):
    recording = reserving(8192, "create f", f"{step}; write f 0 1")
    assert ((3, 0) in plans(recording, "ext4")) == fails


@pytest.mark.parametrize("filesystem", MODELS)
def test_only_btrfs_needs_space_to_overwrite_reserved_data(filesystem):
    found = plans(reserving(4096, "put f 10", "write f 0 10"), filesystem)
    assert ((2, 0) in found) == (filesystem == "btrfs")


@pytest.mark.parametrize("fault", ["disk-full", "io-error"])
def test_an_atomic_write_never_falls_short(fault):
    recording = simulate("create f", "write f 0 8192")
    [write] = recording.ops
    atomic = replace(write, effects=(Atomic(write.effects[0].inode), *write.effects))
    assert plans(recording, "xfs", fault) == [(1, 0), (1, 4096)]
    assert plans(replace(recording, ops=(atomic,)), "xfs", fault) == [(1, 0)]
