"""What a budget may skip, and the order in which worlds come."""

import random
from itertools import count, pairwise

import pytest

from sideeye.faults.power_loss import enumeration
from sideeye.faults.power_loss.bits import members
from sideeye.faults.power_loss.exploration import PowerLoss
from sideeye.faults.power_loss.families import FAMILIES, Families
from sideeye.faults.power_loss.space import Cut, Space
from sideeye.faults.power_loss.units import Data, Grow
from sideeye.model.world import WorldId
from spike.kernel.litmus import MODELS
from spike.kernel.random_programs import random_program
from tests.faults.simulated import explore, read, simulate

SOUND, EARLY = "append log 10; fdatasync log; print; ", "append log 10; print; fdatasync log; "


def loses_an_acknowledged_record(world):
    return len(read(world, "log").strip(b"\0")) < 10 * world.output_size


def talkative(seed, length):
    setup, steps = random_program(seed, length)
    chance = random.Random(seed)
    return simulate(setup, ";".join(s + chance.choice(("", ";print")) for s in steps.split(";")))


def test_with_no_budget_left_every_acknowledgement_is_still_cut():
    power_loss = explore("create log", SOUND * 270 + EARLY + SOUND * 29)
    worlds = list(power_loss.stream(lambda: True))
    assert {world.output_size for world in worlds} == set(range(301))
    assert {w.output_size for w in worlds if loses_an_acknowledged_record(w)} == {271}
    assert "forced only" in power_loss.families
    assert power_loss.skipped > 0


def test_with_no_budget_left_each_call_is_still_lost_alone_and_kept_alone():
    names = [f"f{n}" for n in range(12)]
    setup, steps = ("; ".join(f"{verb} {name} 1" for name in names) for verb in ("put", "append"))
    worlds = explore(setup, steps).stream(lambda: True)
    grown = {frozenset(name for name in names if len(read(w, name)) == 2) for w in worlds}
    for name in names:
        assert {frozenset([name]), frozenset(names) - {name}} <= grown


def test_one_early_acknowledgement_is_a_kind_of_its_own():
    power_loss = explore("create log", SOUND * 901 + EARLY + SOUND * 98)
    assert any(map(loses_an_acknowledged_record, power_loss.worlds(64, linear=False)))


def test_a_promise_that_later_output_takes_back_is_cut_while_it_stands():
    worlds = explore("", "put f 1; print; create g; print; unlink f; fsync .").worlds()
    assert any(world.output_size == 1 and read(world, "f") is None for world in worlds)


def test_the_order_does_not_depend_on_the_budget():
    power_loss = explore("create log", "append log 3000; " * 30)
    everything = [world.id for world in power_loss.worlds(None)]
    assert (power_loss.families, power_loss.skipped) == (FAMILIES, 0)
    asked = count()
    some = [world.id for world in power_loss.stream(lambda: next(asked) >= 150, linear=False)]
    assert some == everything[:150] != everything


def test_a_budget_that_just_suffices_skips_nothing():
    power_loss = explore("put f 1", "put t 100; rename t f")
    needed = len(list(power_loss.worlds(None)))
    assert (len(list(power_loss.worlds(needed, linear=False))), power_loss.skipped) == (needed, 0)
    assert len(list(power_loss.worlds(needed - 1, linear=False))) == needed - 1
    assert power_loss.skipped


def test_a_long_run_of_repeats_ends_the_sample_but_not_an_exhaustive_run(monkeypatch):
    monkeypatch.setattr(enumeration, "_REPEATS_FREE", 20)
    power_loss = explore("put f 1", "chmod f 600; " * 30)
    assert len(list(power_loss.stream(lambda: False))) == 2
    assert power_loss.skipped
    assert (len(list(power_loss.stream(None))), power_loss.skipped) == (2, 0)


def test_a_half_done_overwrite_comes_early_among_many_kinds_of_call():
    names = [a + b + "x" for a in "ghijk" for b in "lmnopq"]
    noise = "".join(f"put {name} 9000; " for name in names)
    steps = noise + "write db 0 8192; fsync db; " * 12 + noise
    worlds = list(explore("put db 8192", steps, "ext4").worlds(64, linear=False))
    last_two = [bytes([ord("a") + (len(names) + n) % 26]) * 4096 for n in (10, 11)]
    assert {b"".join(last_two), b"".join(last_two[::-1])} <= {read(w, "db") for w in worlds}


def test_the_stream_does_not_jump_between_distant_trees():
    steps = "".join(f"put t{n} 4; fsync t{n}; rename t{n} f{n}; " for n in range(100))
    power_loss = explore("".join(f"put f{n} 1;" for n in range(100)), steps + "fsync .")
    space = Space(power_loss._space.recording, "posix", False)
    kept = [space.survivors(world.id).kept for world in power_loss.worlds(1000, linear=False)]
    assert sum((one ^ other).bit_count() for one, other in pairwise(kept)) < 20 * len(kept)


@pytest.mark.parametrize("filesystem", MODELS)
def test_the_linear_candidates_are_among_the_counted_ones_and_all_are_issued(filesystem):
    for seed in range(25):
        recording = talkative(seed, 10)
        space = Space(recording, filesystem, False)
        families = Families(space, None)
        drawn = list(families.candidates())
        assert [sum(c.family == family for c in set(drawn)) for family in range(7)] == (
            families.sizes
        )
        linear = [candidate for part in families.linear() for candidate in part]
        assert sorted(linear) == sorted(filter(families.is_linear, drawn))
        assert len(linear) <= 6 * recording.end
        for candidate in drawn:
            kept = space.survivors(WorldId(candidate.point, families.cut(candidate))).kept
            assert not kept & ~space.issued(candidate.point)


def test_worlds_beyond_the_budget_are_counted_once():
    for seed in range(10):
        recording = talkative(seed, 8)
        power_loss, asked = PowerLoss(recording, "posix", False, None), count()
        families = Families(Space(recording, "posix", False), None)
        linear = sum(1 for part in families.linear() for _ in part)
        list(power_loss.stream(lambda: True))
        assert power_loss.skipped == sum(families.sizes) - linear
        list(power_loss.stream(lambda asked=asked: next(asked) >= 20))
        assert "forced only" in power_loss.families


@pytest.mark.parametrize("filesystem", MODELS)
def test_stripping_data_loses_just_what_a_walk_of_its_dependants_does(filesystem):
    for seed in range(60):
        space = Space(simulate(*random_program(seed, 12)), filesystem, False)
        for point in [*space.log.syncs, space.recording.end]:
            for stripped, kinds in (("data", Data), ("data and sizes", Data | Grow)):
                issued, units = space.issued(point), space.log.units
                lost = sum(1 << n for n in members(issued) if isinstance(units[n], kinds))
                cut = Cut(stop=space.log.issued(point), stripped=stripped)
                assert space.survivors(WorldId(point, cut)) == space.losing(point, lost)
