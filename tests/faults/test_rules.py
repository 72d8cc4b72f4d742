"""What each sync forces, tears, narrow marks and times: the rules beyond the litmus table."""

import pytest

from spike.kernel.litmus import MODELS
from tests.faults.simulated import at_the_end, explore, read

every_model = pytest.mark.parametrize("filesystem", MODELS)
OLD, NEW = b"A" * 100, b"a" * 100


def modes(setup, steps, filesystem):
    worlds = explore(setup, steps, filesystem).worlds()
    return {world.tree.at(b"f").mode for world in worlds if world.ended}


def test_strict_leaves_the_name_of_a_synced_file_to_its_directory():
    assert at_the_end("", "put f 100; fsync f", "f") == {NEW}
    assert at_the_end("", "put f 100; fsync f", "f", strict=True) == {None, NEW}
    assert at_the_end("", "put f 100; fsync f; fsync .", "f", strict=True) == {NEW}


@every_model
def test_syncing_a_directory_forces_no_content(filesystem):
    assert at_the_end("", "put f 100; fsync .", "f", filesystem) >= {b"", NEW}
    assert None not in at_the_end("", "put f 100; fsync .", "f", filesystem)


def test_only_on_ext4_does_a_directory_sync_force_other_directories():
    program = ("mkdir d; mkdir e", "create e/f; fsync d", "e/f")
    assert [None in at_the_end(*program, model) for model in MODELS] == [True, False, True, True]


@every_model
def test_fdatasync_leaves_the_mode_except_on_btrfs(filesystem):
    assert modes("put f 100", "chmod f 600; fsync f", filesystem) == {0o600}
    assert modes("put f 100", "chmod f 600; osync f 0 1", filesystem) == {0o600}
    left = modes("put f 100", "chmod f 600; fdatasync f", filesystem)
    assert left == ({0o600} if filesystem == "btrfs" else {0o600, 0o644})


def test_fdatasync_forces_a_rename_only_before_a_size_change():
    assert None in at_the_end("put t 100", "rename t f; write f 0 1; fdatasync f", "f")
    assert None not in at_the_end("put t 100", "rename t f; append f 1; fdatasync f", "f")
    assert None in at_the_end("put t 4096", "rename t f; append f 1; dsync f 0 1", "f")


@every_model
def test_syncfs_forces_everything_and_sync_file_range_nothing(filesystem):
    program = "mkdir d; put d/f 100; rename d/f f; chmod f 600"
    worlds = explore("", f"{program}; syncfs", filesystem).worlds()
    assert [read(world, "f") for world in worlds if world.ended] == [NEW]
    assert OLD in at_the_end("put f 100", "write f 0 100; flush f 0 100", "f", filesystem)


@every_model
def test_msync_forces_its_range_alone(filesystem):
    left = at_the_end("put f 8192", "store f 0 1; msync f 4096 1", "f", filesystem)
    assert {(data[0:1], data[4096:4097]) for data in left} == {(b"A", b"b"), (b"a", b"b")}


@every_model
def test_a_synchronous_write_below_an_unsynced_size_is_readable(filesystem):
    left = at_the_end("create f", "write f 20000 1; dsync f 0 100", "f", filesystem)
    assert {data[:100] for data in left} == {b"b" * 100}
    assert {len(data) for data in left} == {4096, 20001}


def test_a_synchronous_write_is_not_atomic_while_under_way():
    worlds = explore("put f 8192", "dsync f 0 8192", "btrfs").worlds()
    mixed = [world for world in worlds if len(set(read(world, "f"))) == 2]
    assert {world.id.point for world in mixed} == {1}
    assert len(mixed) == 2


def test_on_ext4_what_follows_closing_an_emptied_file_needs_its_size():
    def empty_with_flag(filesystem, rewrite="put f 100"):
        worlds = explore("put f 100", f"{rewrite}; create flag", filesystem).worlds()
        return any(read(w, "f") == b"" and read(w, "flag") is not None for w in worlds)

    assert (empty_with_flag("ext4"), empty_with_flag("xfs")) == (False, True)
    assert empty_with_flag("ext4", "truncate f 0; append f 100; close f")


@every_model
def test_a_directory_is_not_removed_before_its_entries(filesystem):
    for world in explore(
        "mkdir d; mkdir e; put d/f 100", "rename d/f e/f; rmdir d", filesystem
    ).worlds():
        assert OLD in (read(world, "e/f"), read(world, "d/f"))


@every_model
def test_directory_renames_never_cut_a_subtree_loose(filesystem):
    steps = "rename a/x/b q/b; rename a q/b/y/a"
    setup = "mkdir q; mkdir a; mkdir a/x; mkdir a/x/b; mkdir a/x/b/y"
    for world in explore(setup, steps, filesystem).worlds():
        assert len(list(world.tree.walk())) == 6


@every_model
def test_an_exchange_is_atomic(filesystem):
    worlds = explore("mkdir d; put f 1; put d/g 1", "exchange f d/g", filesystem).worlds()
    assert {(read(w, "f"), read(w, "d/g")) for w in worlds} == {(b"A", b"B"), (b"B", b"A")}


@every_model
def test_an_unforced_rename_between_directories_leaves_one_name(filesystem):
    worlds = explore("mkdir d; put f 1", "rename f d/f; create d/g", filesystem).worlds()
    assert {(read(w, "f"), read(w, "d/f")) for w in worlds} == {(b"A", None), (None, b"A")}


@every_model
def test_truncated_blocks_do_not_come_back_when_the_file_grows(filesystem):
    left = at_the_end("put f 8192", "truncate f 4096; write f 5000 1", "f", filesystem)
    assert {data[4096:5000] for data in left if len(data) == 5001} == {bytes(904)}


def test_the_zeros_of_a_truncation_can_outrun_it_narrowly_except_on_btrfs():
    def marks(filesystem):
        worlds = explore("put f 100", "truncate f 10", filesystem).worlds()
        return {read(world, "f"): world.narrow for world in worlds}

    assert marks("btrfs") == {OLD: False, b"A" * 10: False}
    assert marks("xfs") == {**marks("btrfs"), b"A" * 10 + bytes(90): True}


def test_on_btrfs_an_older_write_can_narrowly_carry_a_later_size():
    worlds = explore("create f", "append f 4096; append f 1", "btrfs").worlds()
    marks = {read(world, "f"): world.narrow for world in worlds}
    assert marks[b"a" * 4096 + b"\0"]
    assert bytes(4097) not in marks


def test_a_hole_punched_over_a_terabyte_costs_the_blocks_with_data():
    power_loss = explore(f"put f 100; truncate f {1 << 40}", f"punch f 0 {1 << 40}")
    starts = {world.tree.at(b"f").content.read(0, 100) for world in power_loss.worlds()}
    assert starts == {OLD, bytes(100)}


@every_model
def test_a_block_overwritten_in_place_tears_except_on_btrfs(filesystem):
    torn = at_the_end("put f 4096", "write f 0 4096", "f", filesystem) - {b"A" * 4096, b"a" * 4096}
    bounds = () if filesystem == "btrfs" else (512, 2048, 3584)
    sides = ((b"a", b"A"), (b"A", b"a"))
    assert torn == {one * at + other * (4096 - at) for at in bounds for one, other in sides}


def test_a_new_block_tears_only_once_a_sync_has_placed_it():
    def torn(steps):
        return any(len(set(data or b"")) > 1 for data in at_the_end("put f 4096", steps, "f"))

    assert not torn("put g 4096; rename g f; write f 0 4096")
    assert not torn("put f 4096")
    assert torn("put f 4096; fsync f; write f 0 4096")


@every_model
def test_a_retried_fsync_does_not_force_what_the_failed_one_dropped(filesystem):
    dropped = "write f 0 100; failsync f; fsync f; syncfs"
    assert OLD in at_the_end("put f 100", dropped, "f", filesystem)
    rewritten = at_the_end("put f 100", f"{dropped}; write f 0 1; fsync f", "f", filesystem)
    assert rewritten == {b"b" + b"a" * 99}
    assert OLD in at_the_end("put f 100", "append f 1; failsync f; fsync f", "f", "xfs")


def test_zeros_after_a_replace_are_narrow_on_ext4_alone():
    def marks(filesystem):
        worlds = explore("put f 100", "put t 100; rename t f", filesystem).worlds()
        return {read(world, "f"): world.narrow for world in worlds if read(world, "t") is None}

    assert marks("ext4") == {OLD: False, bytes(100): True, NEW: False}
    assert not any(marks("posix").values())


def test_losing_a_synced_files_name_is_narrow_only_after_a_later_sync():
    def marks(rest):
        worlds = explore("put f 100; put g 1", f"put t 100; fsync t; rename t f; {rest}").worlds()
        return {world.narrow for world in worlds if world.ended and read(world, "f") == OLD}

    assert marks("append g 1") == {False}
    assert marks("append g 1; fsync g") == {True}


def test_a_blocks_middle_version_is_narrow_if_later_units_survive():
    worlds = explore("put f 1; put g 1", "write f 0 1; write f 0 1; write g 0 1").worlds()
    assert [(read(w, "f"), read(w, "g")) for w in worlds if w.narrow] == [(b"a", b"c")]


def test_the_mtime_is_that_of_the_last_surviving_change():
    power_loss = explore("put f 8192", "write f 0 1; write f 4096 1; touch f 7")
    times = {(read(w, "f")[::4096], w.tree.at(b"f").mtime_ns) for w in power_loss.worlds()}
    assert times >= {(b"AA", 2), (b"aA", 1001), (b"Ab", 1002), (b"ab", 1002), (b"ab", 7 * 10**9)}


@every_model
def test_only_a_log_lets_what_a_sync_took_along_overtake_earlier_calls(filesystem):
    steps = "mkdir d/e; create first; create d/e/g; fsync d"
    worlds = explore("mkdir d", steps, filesystem).worlds()
    overtaken = any(read(w, "first") is None and read(w, "d/e/g") is not None for w in worlds)
    assert overtaken == (filesystem in ("posix", "btrfs"))


def test_on_btrfs_the_sync_of_a_range_may_take_the_rest_of_the_file_along():
    worlds = explore("put f 8192", "create first; write f 0 1; dsync f 4096 1", "btrfs").worlds()
    overtaking = [w for w in worlds if read(w, "first") is None and b"a" in read(w, "f")]
    assert [world.ended for world in overtaking] == [True]


@every_model
def test_a_log_can_lose_a_new_synced_file_to_an_unsynced_replacement(filesystem):
    left = at_the_end("put t 1", "put f 100; fsync f; rename t f", "f", filesystem)
    assert (None in left) == (filesystem in ("posix", "btrfs"))
    steps = "put f 1; fsync f; put t 1; fsync t; rename t f"
    assert None not in at_the_end("", steps, "f", filesystem)


@every_model
def test_ext4_can_leave_the_size_behind_a_synchronous_overwrite(filesystem):
    left = at_the_end("put f 100", "write f 12288 1; dsync f 50 100", "f", filesystem)
    assert (min(map(len, left)) == 100) == (filesystem in ("posix", "ext4"))


@every_model
def test_one_inodes_unforced_names_stay_in_order(filesystem):
    worlds = explore(
        "mkdir a; mkdir b; put a/f 100", "link a/f b/f; unlink a/f", filesystem
    ).worlds()
    assert all(OLD in (read(world, "a/f"), read(world, "b/f")) for world in worlds)


@every_model
def test_data_written_after_a_truncation_needs_it(filesystem):
    assert {
        data for data in at_the_end("put f 100", "put f 50", "f", filesystem) if len(data) > 50
    } == {OLD}


@every_model
def test_truncating_upwards_shows_no_bytes_that_were_cut_off(filesystem):
    left = at_the_end("put f 100", "truncate f 10; truncate f 50", "f", filesystem)
    assert {data for data in left if len(data) == 50} == {b"A" * 10 + bytes(40)}


@every_model
def test_on_xfs_a_cut_tail_comes_back_when_a_later_block_is_synced(filesystem):
    left = at_the_end("put f 100", "truncate f 10; dsync f 8192 1", "f", filesystem)
    assert any(data.startswith(OLD) for data in left) == (filesystem in ("posix", "xfs"))


def test_a_synced_file_is_logged_apart_only_until_everything_is_synced():
    def overtakes(between):
        steps = f"put t 1; fsync t; {between}; create first; rename t f"
        worlds = explore("", steps, "btrfs").worlds()
        return any(read(w, "f") and read(w, "first") is None for w in worlds)

    assert (overtakes(""), overtakes("syncfs")) == (True, False)


def test_a_write_beyond_the_last_block_can_leave_the_size_at_that_blocks_end():
    program = ("put f 100", "write f 6000 1", "f")
    rounded = [OLD + bytes(3996) in at_the_end(*program, model) for model in MODELS]
    assert rounded == [True, False, True, False]
