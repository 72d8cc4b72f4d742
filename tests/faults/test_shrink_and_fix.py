import pytest

from sideeye.faults.power_loss.fix import AddedSync, Fix
from sideeye.model.world import LostCall
from spike.kernel.litmus import MODELS
from tests.faults.simulated import explore, read

every_model = pytest.mark.parametrize("filesystem", MODELS)
OLD, NEW = b"A" * 100, b"a" * 100


def damaged(world):
    return read(world, "f") not in (OLD, NEW)


def not_durable(world):
    return damaged(world) or (world.ended and read(world, "f") != NEW)


def minima(power_loss, fails):
    """What each failing world shrinks to."""
    least = [power_loss.shrink(world.id, fails) for world in power_loss.worlds() if fails(world)]
    return {(name.point, power_loss.lost_calls(name)) for name in least}


def fix(power_loss, fails):
    failing = [world.id for world in power_loss.worlds() if fails(world)]
    return power_loss.fix(failing[:1], fails, 5000)


def test_an_empty_file_shrinks_to_the_lost_size_just_after_the_rename():
    power_loss = explore("put f 100", "put t 100; put x 1; rename t f; put y 1; put z 1", "xfs")
    assert minima(power_loss, damaged) == {(6, (LostCall(2, ("size 0-0",)),))}


@every_model
def test_a_process_crash_bug_shrinks_to_nothing_lost(filesystem):
    power_loss = explore("put f 100", "put f 100; put x 1; fsync f", filesystem)
    assert minima(power_loss, lambda world: read(world, "f") == b"") == {(2, ())}


def test_one_lost_write_is_found_among_hundreds():
    steps = "; ".join(f"write f {block * 4096} 1" for block in range(300)) + "; print"
    power_loss, asked = explore(f"put f {300 * 4096}", steps), []

    def fails(world):
        asked.append(world)
        return world.output_size and world.tree.at(b"f").content.read(123 * 4096, 1) == b"A"

    [everything_lost] = power_loss.worlds(1, linear=False)
    assert power_loss.lost_calls(power_loss.shrink(everything_lost.id, fails)) == (LostCall(124),)
    assert len(asked) < 30


def test_a_finding_that_needs_no_luck_is_not_shrunk_into_a_narrow_one():
    power_loss = explore("put f 1; put g 1", "write f 0 1; write f 0 1; write g 0 1")
    both = (LostCall(1), LostCall(2))

    def fails(world):
        return read(world, "g") == b"c" and read(world, "f") != b"b"

    assert power_loss.lost_calls(power_loss.shrink(power_loss.find(4, both), fails)) == both


def test_a_synchronous_write_that_survives_whole_is_shown_as_returned():
    power_loss = explore("put f 1; put g 1", "write f 0 1; dsync g 0 1")
    found = minima(power_loss, lambda world: read(world, "f") + read(world, "g") == b"Ab")
    assert found == {(3, (LostCall(1),))}


def test_a_tear_stays_only_where_the_failure_needs_it():
    power_loss = explore("put f 1024", "write f 0 1024")
    tears = minima(power_loss, lambda world: len(set(read(world, "f"))) == 2)
    assert tears == {(2, (LostCall(1, (f"data 0 torn {s} 512",)),)) for s in ("after", "before")}
    assert minima(power_loss, lambda w: w.ended and b"A" in read(w, "f")) == {(2, (LostCall(1),))}


@every_model
def test_a_replace_is_made_atomic_by_syncing_the_file_before_the_rename(filesystem):
    power_loss = explore("put f 100", "put t 100; rename t f", filesystem)
    assert fix(power_loss, damaged) == Fix((AddedSync(2, b"t", False),), "confirmed")


@every_model
def test_a_durable_replace_needs_the_directory_synced_too(filesystem):
    power_loss = explore("mkdir d; put f 100", "put t 100; rename t f", filesystem)
    syncs = (AddedSync(2, b"t", False), AddedSync(3, b"", True))
    assert fix(power_loss, not_durable) == Fix(syncs, "confirmed")


def test_one_sync_of_a_new_file_covers_its_name_unless_strict():
    def fails(world):
        return world.output_size == 1 and read(world, "f") != NEW

    steps = "put f 100; print; put log 1"
    assert fix(explore("", steps), fails) == Fix((AddedSync(2, b"f", False),), "confirmed")
    both = fix(explore("", steps, strict=True), fails)
    assert both == Fix((AddedSync(2, b"", True), AddedSync(2, b"f", False)), "confirmed")


def test_no_sync_helps_when_the_loss_and_its_witness_are_one_call():
    power_loss = explore("put f 8192", "write f 0 8192")
    assert fix(power_loss, lambda w: len(set(read(w, "f"))) == 2) == Fix((), "no_sync_helps")


def test_no_sync_helps_a_process_crash_bug():
    assert fix(explore("put f 100", "put f 100"), damaged) == Fix((), "no_sync_helps")


def test_a_fix_that_leaves_failures_is_partial():
    def fails(world):
        return damaged(world) or read(world, "g") == b""

    power_loss = explore("put f 100; put g 1", "put t 100; rename t f; put g 1", "xfs")
    assert fix(power_loss, fails) == Fix((AddedSync(2, b"t", False),), "partial")


def test_every_turn_of_a_loop_gets_its_sync():
    power_loss = explore("create log", "append log 10; print; " * 150)

    def fails(world):
        return len(read(world, "log").replace(b"\0", b"")) < 10 * world.output_size

    [first] = power_loss.worlds(1, linear=False)
    syncs = tuple(AddedSync(point, b"log", False) for point in range(1, 151))
    assert power_loss.fix([first.id], fails, 1000) == Fix(syncs, "confirmed")


def test_a_sync_that_another_makes_needless_is_dropped():
    power_loss = explore("put a 1; put b 1; put c 1", "put a 1; put b 1; put c 1; create flag")

    def fails(world):
        a, b, c = (read(world, name) != name.encode() for name in "abc")
        return read(world, "flag") is not None and b and (a or c)

    first = power_loss.find(8, [LostCall(2), LostCall(4)])
    assert power_loss.fix([first], fails) == Fix((AddedSync(6, b"b", False),), "confirmed")
