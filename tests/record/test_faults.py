"""Killing, pausing and failing a run at a chosen op."""

import errno
import os
import signal
from contextlib import suppress

import pytest

from sideeye.model.recording import Injection
from sideeye.record.accounting import account
from tests.record.bench import effects_of, is_dead, summary


def test_a_kill_takes_every_process_and_leaves_the_op_undone(bench):
    script = "setsid sleep 600 & echo $!; mkdir state/a; mkdir state/b"
    killed = bench.trace(script, kill_before=2)
    assert summary(killed) == ["mkdir a"]
    assert (killed.killed_before.path, killed.killed_before.effects) == (b"b", ())
    assert killed.outcome.signal == signal.SIGKILL
    assert os.listdir(bench.state) == ["a"]
    assert is_dead(int(killed.outcome.stdout))


def test_a_kill_beyond_the_end_never_lands(bench):
    assert bench.record("mkdir state/a", kill_before=2).killed_before is None


def test_a_pause_shows_the_thread_in_front_of_its_call(bench):
    seen = []

    def on_pause(point, pid, tid, registers):
        with open(f"/proc/{tid}/syscall") as file:
            stack_pointer = int(file.read().split()[-2], 16)
        assert stack_pointer in memoryview(registers).cast("Q")
        seen.append((point, pid, sorted(os.listdir(bench.state))))

    recording = bench.record("mkdir state/a state/b state/c", pause_at={3, 1}, on_pause=on_pause)
    pid = recording.ops[0].pid
    assert seen == [(1, pid, []), (3, pid, ["a", "b"])]


def each_regardless(*steps):
    """An operation that opens `f`, as op 1, and goes on whatever fails."""

    def operation(state):
        fd = os.open(state / "f", os.O_RDWR)
        os.chdir(state)
        for step in steps:
            with suppress(OSError):
                step(fd)

    return operation


def append(fd):
    os.pwrite(fd, b"x" * 10, os.fstat(fd).st_size)


def overwrite(fd):
    os.pwrite(fd, b"y", 0)


def inject(bench, steps, **injection):
    (bench.state / "f").write_bytes(b"0123456789")
    (bench.state / "big").write_bytes(b"b" * 9000)
    recording = bench.record(each_regardless(*steps), injection=Injection(**injection))
    assert all(op.injected for op in recording.ops if op.errno)
    return recording


def errors(recording):
    return [op.errno for op in recording.ops[1:]]


def test_a_single_error_has_no_effect_and_passes(bench):
    recording = inject(bench, [append] * 3, point=3, errno=errno.EIO)
    assert errors(recording) == [0, errno.EIO, 0]
    assert (bench.state / "f").stat().st_size == 30


def test_a_broken_disk_fails_every_later_op(bench):
    steps = [append, os.fsync, overwrite, lambda _: os.unlink("big")]
    recording = inject(bench, steps, point=3, errno=errno.EIO, lasting=True)
    assert errors(recording) == [0, errno.EIO, errno.EIO, errno.EIO]
    assert effects_of(recording.ops[2]) == ["FailedSync"]


@pytest.mark.parametrize("overwrites", [False, True])
def test_a_full_disk_fails_what_needs_space(bench, overwrites):
    full = errno.ENOSPC
    steps = {
        append: full,
        overwrite: full if overwrites else 0,
        os.fsync: 0,
        lambda _: os.mkdir("d"): full,
        lambda _: os.open("new", os.O_CREAT): full,
        lambda _: os.open("big", os.O_CREAT): 0,
        lambda _: os.rename("big", "moved"): 0,
        lambda fd: os.posix_fallocate(fd, 0, 9000): full,
        lambda fd: os.ftruncate(fd, 1 << 20): 0,
        lambda fd: os.pwrite(fd, b"into a hole", 1 << 19): full,
    }
    options = {"errno": full, "lasting": True, "overwrites_need_space": overwrites}
    assert errors(inject(bench, steps, point=2, **options)) == list(steps.values())


@pytest.mark.parametrize(
    "free",
    [
        lambda _: os.unlink("big"),
        lambda _: os.truncate("big", 0),
        lambda _: os.rename("f", "big"),
    ],
)
def test_a_full_disk_recovers_when_space_is_freed(bench, free):
    steps = [append, append, free, append]
    recording = inject(bench, steps, point=2, errno=errno.ENOSPC, lasting=True)
    assert errors(recording) == [errno.ENOSPC, errno.ENOSPC, 0, 0]


@pytest.mark.parametrize(
    "write",
    [
        lambda fd: os.write(fd, b"abcdefg"),
        lambda fd: os.writev(fd, [b"ab", b"", b"cde", b"fg"]),
        lambda fd: os.sendfile(fd, os.open("../source", os.O_RDONLY), 0, 7),
    ],
)
def test_a_short_write_places_some_bytes_and_the_next_one_fails(bench, write):
    (bench.top / "source").write_bytes(b"abcdefg")
    steps = [lambda fd: print(write(fd)), os.fsync, append, append]
    recording = inject(bench, steps, point=2, errno=errno.ENOSPC, short_bytes=3)
    assert recording.outcome.stdout == b"3\n"
    assert [(op.errno, op.injected) for op in recording.ops[1:]] == [
        (0, True), (0, False), (errno.ENOSPC, True), (0, False)
    ]  # fmt: skip
    assert (bench.state / "f").read_bytes() == b"abc3456789" + b"x" * 10


def test_a_real_program_meets_the_error(bench):
    injection = Injection(point=2, errno=errno.ENOSPC)
    recording = bench.trace("seq 3 > state/f", injection=injection)
    account(recording, bench.site)
    assert b"No space left on device" in recording.outcome.stderr
