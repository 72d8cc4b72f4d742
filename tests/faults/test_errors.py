import errno

import pytest

from sideeye.faults.errors import evicted_tree, injections
from spike.kernel.litmus import MODELS
from tests.faults.simulated import simulate


def plans(setup, steps, fault, filesystem="ext4"):
    found = injections(simulate(setup, steps), fault, filesystem)
    once = [(plan.point, plan.short_bytes) for plan in found if not plan.lasting]
    assert once == [(plan.point, plan.short_bytes) for plan in found if plan.lasting]
    assert {plan.errno for plan in found} <= {errno.ENOSPC if fault == "disk-full" else errno.EIO}
    return once


def test_a_full_disk_fails_only_what_needs_space():
    steps = (
        "mkdir d; put t 10; fallocate t 99; fsync t; rename t f; unlink f; create g; chmod g 600"
    )
    assert plans("put g 1", steps, "disk-full") == [(1, 0), (2, 0), (3, 0), (4, 0), (6, 0)]


@pytest.mark.parametrize("filesystem", MODELS)
def test_an_overwrite_needs_space_only_on_btrfs_and_posix(filesystem):
    found = injections(simulate("put f 100", "write f 0 100"), "disk-full", filesystem)
    expected = [True, True] if filesystem in ("btrfs", "posix") else []
    assert [plan.overwrites_need_space for plan in found] == expected


def test_a_write_falls_short_at_a_block_bound():
    assert plans("put f 100", "append f 5000", "disk-full") == [(1, 0), (1, 3996)]
    assert plans("put f 100", "write f 50 5000", "io-error") == [(1, 0), (1, 4046)]


def test_an_overwrite_that_runs_into_new_blocks_places_the_rest():
    assert plans("put f 8192", "write f 0 9000", "disk-full") == [(1, 8192)]


def test_filling_a_hole_needs_space():
    assert plans("create f; truncate f 8192", "write f 0 10", "disk-full") == [(1, 0)]


def test_an_io_error_fails_every_call_that_worked_but_no_store():
    steps = "put t 10; store t 0 1; failsync t; fsync t; rename t f"
    assert [point for point, _ in plans("", steps, "io-error")] == [1, 2, 5, 6]


def test_eviction_forgets_what_a_failed_sync_dropped():
    recording = simulate("put f 8192", "write f 0 8192; failsync f; write f 4096 1; fsync f")
    assert evicted_tree(recording).at(b"f").content.read() == b"A" * 4096 + b"b" + b"a" * 4095


def test_a_dropped_append_leaves_zeros_or_a_shorter_file():
    recording = simulate("put f 1", "append f 1; failsync f; rename f g")
    assert evicted_tree(recording, "ext4").at(b"g").content.read() == b"A\0"
    assert evicted_tree(recording, "xfs").at(b"g").content.read() == b"A"


@pytest.mark.parametrize(
    "steps", ["append f 1", "append f 1; fsync f; failsync f", "append f 1; failsync f; append f 1"]
)
def test_there_is_no_evicted_view_when_nothing_stays_dropped(steps):
    assert evicted_tree(simulate("put f 1", steps)) is None
