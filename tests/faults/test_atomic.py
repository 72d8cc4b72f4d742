"""A write made with RWF_ATOMIC is on disk whole or not at all."""

import pytest
from msgspec.structs import replace

from sideeye.faults.power_loss.exploration import PowerLoss
from sideeye.model.effects import Atomic, Write
from spike.kernel.litmus import MODELS
from tests.faults.simulated import read, simulate

pytestmark = pytest.mark.parametrize("filesystem", MODELS)


def blocks(setup, steps, filesystem, atomic):
    """What `f` can hold, as a letter for each block. The ops numbered in `atomic` are so."""
    recording = simulate(setup, steps)
    ops = list(recording.ops)
    for point in atomic:
        op = ops[point - 1]
        [write] = [effect for effect in op.effects if isinstance(effect, Write)]
        ops[point - 1] = replace(op, effects=(Atomic(write.inode), *op.effects))
    found = set()
    for world in PowerLoss(replace(recording, ops=tuple(ops)), filesystem, False, None).worlds():
        content = read(world, "f")
        assert all(len(set(content[at : at + 4096])) == 1 for at in range(0, len(content), 4096))
        found.add(content[::4096].decode())
    return found


def test_an_overwrite_is_all_or_nothing(filesystem):
    assert blocks("put f 16384", "write f 0 16384", filesystem, [1]) == {"AAAA", "aaaa"}


def test_overlapping_writes_are_each_whole(filesystem):
    found = blocks("put f 16384", "write f 8192 8192; write f 0 16384", filesystem, [1, 2])
    assert found == {"AAAA", "AAaa", "bbbb"}


def test_a_file_does_not_end_inside_the_write(filesystem):
    found = blocks("create f", "write f 0 8192", filesystem, [1])
    assert {"", "aa"} <= found <= {"", "aa", "\0\0"}
