"""Files and directories that are renamed in from outside the state."""

import pytest
from msgspec.structs import replace

from sideeye.faults.power_loss.exploration import PowerLoss
from sideeye.faults.power_loss.fix import AddedSync, Fix
from sideeye.model.content import BytesSource
from sideeye.model.effects import Create, Link, Write
from sideeye.model.op import Op, OpKind
from sideeye.model.tree import ROOT, Inode, Kind
from spike.kernel.litmus import MODELS
from tests.faults.simulated import explore, read, simulate

pytestmark = pytest.mark.parametrize("filesystem", MODELS)
OLD, NEW = b"A" * 100, b"a" * 100


def damaged(world):
    return read(world, "f") not in (OLD, NEW)


@pytest.mark.parametrize("setup", ["", "put f 100"])
def test_an_unsynced_arrival_leaves_what_a_rename_in_the_state_does(filesystem, setup):
    def marks(steps):
        worlds = explore(setup, steps, filesystem).worlds()
        return {(read(w, "f"), w.narrow) for w in worlds if read(w, "t") is None}

    assert marks("arrive f 100") == marks("put t 100; rename t f")


def test_no_sync_in_the_state_helps_an_unsynced_arrival(filesystem):
    power_loss = explore("put f 100", "arrive f 100; put log 1", filesystem)
    failing = [world.id for world in power_loss.worlds() if damaged(world)]
    least = power_loss.shrink(failing[-1], damaged)
    [lost] = power_loss.lost_calls(least)
    assert (least.point, lost.point) == (2, 1)
    assert damaged(power_loss.world(power_loss.find(2, [lost])))
    assert power_loss.fix(failing, damaged) == Fix((), "no_sync_helps")


def test_a_sync_after_the_arrival_helps_a_later_claim(filesystem):
    def fails(world):
        return world.output_size and read(world, "f") != NEW

    power_loss = explore("", "arrive f 100; print; put log 1", filesystem)
    failing = [world.id for world in power_loss.worlds() if fails(world)]
    assert power_loss.fix(failing, fails) == Fix((AddedSync(1, b"f", False),), "confirmed")


def test_a_directory_arrives_with_all_its_names_or_none(filesystem):
    effects = [Create(10, Inode(Kind.DIRECTORY, 0o755)), Link(ROOT, b"d", 10)]
    for inode, name in ((11, b"a"), (12, b"b")):
        written = Write(inode, 0, 1, BytesSource(name), 0)
        effects += [Create(inode, Inode(Kind.FILE)), written, Link(10, name, inode)]
    op, empty = Op(OpKind.RENAME, b"d", tuple(effects)), simulate("", "")
    recording = replace(empty, ops=(op,), final=op.apply(empty.initial))
    worlds = list(PowerLoss(recording, filesystem, False, None).worlds())
    assert {len(list(world.tree.walk())) for world in worlds} == {1, 4}
    assert (b"", b"") in {(read(world, "d/a"), read(world, "d/b")) for world in worlds}
