"""What had been printed when each op began, and stores through mappings, which make no call."""

import mmap
import os
from hashlib import sha256

import pytest

from sideeye.model.options import Limits
from tests.record.bench import summary


def test_the_size_is_exact_at_each_op(bench):
    script = (
        "mkdir state/a; echo 1; mkdir state/b; echo 22 > /dev/stdout; echo e >&2; mkdir state/c"
    )
    recording = bench.record(script)
    assert [op.output_size for op in recording.ops] == [0, 2, 5]
    assert (recording.outcome.stdout, recording.outcome.stderr) == (b"1\n22\n", b"e\n")


def test_a_flood_is_capped(bench):
    script = "head -c 3000000 /dev/zero; seq 100000 >&2; mkdir state/d"
    recording = bench.record(script, limits=Limits(output_bytes=7))
    outcome = recording.outcome
    assert (outcome.stdout, outcome.stderr, outcome.output_capped) == (bytes(7), b"100000\n", True)
    assert outcome.stdout_digest == sha256(bytes(3_000_000)).digest()
    assert recording.ops[0].output_size == 7


@pytest.mark.parametrize("marker_first", [True, False])
def test_a_store_keeps_its_place_among_the_output(bench, marker_first):
    (bench.state / "f").write_bytes(b"old")

    def operation(state):
        mapped = mmap.mmap(os.open(state / "f", os.O_RDWR), 3)
        if marker_first:
            print("saved")
        mapped[:] = b"new"
        if not marker_first:
            print("saved")
        os._exit(0)

    recording = bench.record(operation)
    assert summary(recording) == ["open f", "store f"]
    assert recording.ops[1].output_size == (6 if marker_first else 0)
    assert any("shared mapping" in text for text in recording.not_tested)

    killed = bench.trace(operation, kill_before=2)
    assert (bench.state / "f").read_bytes() == b"old"
    assert killed.outcome.stdout == (b"saved\n" if marker_first else b"")


def test_a_large_mapping_is_compared_less_often_and_the_recording_says_so(bench):
    (bench.state / "f").write_bytes(b"x" * (8 << 20))

    def operation(state):
        mapped = mmap.mmap(os.open(state / "f", os.O_RDWR), 0)
        log = os.open(state / "log", os.O_WRONLY | os.O_CREAT)
        for index in range(600):
            mapped[index] = 0
            os.write(log, b".")
        os.fsync(log)

    recording = bench.record(operation)
    assert summary(recording)[2:5] == ["store f", "write log", "store f"]
    assert summary(recording)[-4:] == ["write log", "write log", "store f", "fsync log"]
    assert any("large shared mapping" in text for text in recording.not_tested)


def test_files_that_are_mapped_one_after_another_are_let_go(bench):
    def operation(state):
        for index in range(50):
            (state / str(index)).write_bytes(b"old")
            with open(state / str(index), "r+b") as file, mmap.mmap(file.fileno(), 0) as mapped:
                mapped[:] = b"new"
        print(len(os.listdir(f"/proc/{os.getppid()}/fd")))

    assert int(bench.record(operation).outcome.stdout) < 25
