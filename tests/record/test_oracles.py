"""Changes that the recording does not hold are refused, each beside a control that is not."""

import mmap
import os
import platform
import subprocess

import pytest

from sideeye.model.refusal import Reason
from sideeye.record.accounting import Unaccounted
from tests.record.bench import Bench, in_child, mounted, refusal_of, summary
from tests.support.needs import need, need_program


@pytest.fixture
def unseen(bench, built):
    (bench.state / "f").write_bytes(b"0123456789")
    (bench.top / "source").write_bytes(bytes(range(256)) * 32)
    return built("unseen")


def unaccounted(bench, program, **options):
    with pytest.raises(Unaccounted) as caught:
        bench.record(program, **options)
    assert caught.value.refusal.reason is Reason.STATE_CHANGED_UNACCOUNTED
    return caught.value


def unsupported(bench, program, **options):
    refusal = refusal_of(bench.record, program, **options)
    assert refusal.reason is Reason.UNSUPPORTED_SYSCALL_OBSERVED
    return refusal


@pytest.mark.parametrize("way", ["refill", "cover"])
def test_a_write_through_io_uring(bench, unseen, way):
    need(subprocess.call([unseen, "ring?", os.devnull]) == 0, "io_uring")
    error = unaccounted(bench, [unseen, way, "state/f"])
    assert error.paths == [b"f"]
    assert "unseen uses io_uring" in error.refusal.message
    assert "--deny io_uring --deny aio" in error.refusal.next_step

    assert "write f" in summary(bench.record([unseen, way, "state/f"], deny=["io_uring"]))
    assert "io_uring" in str(bench.record([unseen, way, "elsewhere"]).not_tested[0])


def meanwhile(action):
    """Options that make this process act while the operation is stopped at its second op."""
    return {"pause_at": [2], "on_pause": lambda *_: action()}


@pytest.mark.parametrize(
    ("script", "paths"),
    [
        ("echo outsider >> f", [b"f"]),
        ("echo outsider > d/new", [b"d/new"]),
        (": > brief; rm brief", [b"brief"]),
        ("mv f g; mv g f", [b"f", b"g"]),
        ("printf 0 | dd of=f conv=notrunc status=none", [b"f"]),
    ],
)
def test_a_change_by_a_process_outside_the_run(bench, unseen, script, paths):
    options = meanwhile(lambda: subprocess.run(script, shell=True, cwd=bench.state, check=True))
    error = unaccounted(bench, "mkdir state/d state/e", **options)
    assert error.paths == paths
    assert "io_uring" not in error.refusal.next_step


def test_the_witness_serves_one_recording_after_another(bench, unseen):
    for _ in range(3):
        bench.record("mkdir state/d state/e")
        covered = meanwhile(lambda: (bench.state / "f").write_bytes(b"0123456789"))
        assert unaccounted(bench, "mkdir state/d state/e", **covered).paths == [b"f"]


def test_an_outsider_may_read(bench, unseen):
    bench.record("mkdir state/d state/e", **meanwhile((bench.state / "f").read_bytes))


def test_an_outsiders_store_escapes_the_witness_but_not_accounting(bench, unseen):
    def store():
        with open(bench.state / "f", "r+b") as file, mmap.mmap(file.fileno(), 0) as mapped:
            mapped[0:1] = b"x"

    assert bench.trace("mkdir state/d state/e", **meanwhile(store)).unverified is None
    assert unaccounted(bench, "mkdir state/d state/e", **meanwhile(store)).paths == [b"f"]


def test_an_overflowed_witness_cannot_vouch(bench, unseen):
    with open("/proc/sys/fs/inotify/max_queued_events") as file:
        most = int(file.read())
    need(most <= 1 << 17, "an inotify queue that can be filled quickly")
    (bench.state / "g").touch()

    def flood():
        for _ in range(most // 2 + 1):
            for name in ("f", "g"):
                os.close(os.open(f"{bench.state}/{name}", os.O_WRONLY))

    assert "overflowed" in bench.record("mkdir state/d state/e", **meanwhile(flood)).unverified
    assert bench.record("mkdir state/d").unverified is None


def test_the_witness_watches_a_directory_that_its_owner_cannot_list(public_top):
    def check():
        bench = Bench(public_top)
        (bench.state / "old").mkdir(0o300)

        def operation(state):
            os.mkdir(state / "new", 0o300)
            os.mkdir(state / "last")

        def visit():
            for name in ("old", "new"):
                (bench.state / name / "brief").touch()
                (bench.state / name / "brief").unlink()

        assert bench.record(operation).unverified is None
        paths = unaccounted(bench, operation, **meanwhile(visit)).paths
        assert paths == [b"new/brief", b"old/brief"]

    in_child(check, owner_of=public_top)


def test_an_absent_witness_cannot_vouch(bench, forbid_library):
    def check():
        assert "inotify could not watch" in bench.record("mkdir state/d").unverified

    in_child(check, forbidden=["inotify_init1"], library=forbid_library)


@pytest.mark.parametrize(
    ("way", "named"),
    [
        ("aio", "io_submit"),
        ("flags", "ioctl(FS_IOC_SETFLAGS)"),
        ("reserve", "ioctl(0x4030582a)"),
        ("clone-range", "ioctl(FICLONE)"),
        ("i386-write", "32-bit call, write"),
        ("x32-write", "32-bit call, write"),
    ],
)
def test_a_call_that_cannot_be_recorded_is_refused_by_name(bench, unseen, way, named):
    if "32-bit" in named and platform.machine() != "x86_64":
        pytest.skip("x86-64 alone has these calls")
    need(subprocess.call([unseen, way, "probe"], cwd=bench.top) == 0, f"a kernel that takes {way}")
    message = unsupported(bench, [unseen, way, "state/f"]).message
    assert named in message
    assert message.startswith("unseen (pid ")
    assert " f" in message

    assert bench.record([unseen, way, "elsewhere"]).ops == ()


def test_a_32_bit_read_is_no_obstacle(bench, unseen):
    need(subprocess.call([unseen, "i386-read", os.devnull]) == 0, "32-bit calls")
    assert summary(bench.record([unseen, "i386-read", "state/f"])) == ["open f"]


@pytest.mark.parametrize("script", ["rm -r state", "mv state other", "mkdir d; mv -T d state"])
def test_the_state_directory_itself_must_stay(bench, script):
    assert "state directory itself" in unsupported(bench, script).message
    assert bench.state.is_dir()
    bench.record(": > f; mv f state")


def test_a_directory_that_holds_the_state_must_stay(bench):
    refusal = unsupported(bench, f"mv {bench.top} {bench.top}.old")
    assert "a directory that holds the state" in refusal.message
    assert bench.state.is_dir()
    bench.record("mkdir beside; mv beside other")


@pytest.mark.parametrize("filesystem", ["btrfs", "xfs"])
def test_reflinks(tmp_path, built, filesystem):
    with mounted(filesystem, tmp_path) as bench:
        child = "cp --reflink=auto source state/f; true"
        for program in (child, [built("unseen"), "clone-range", "state/f"]):
            refusal = unsupported(bench, program)
            assert "cloned data into f" in refusal.message
            assert "ioctl(FICLONE)" in refusal.message
            assert "--deny reflink" in refusal.next_step
            assert "write f" in summary(bench.record(program, deny=["reflink"]))

        too_large = "trap '' XFSZ; ulimit -f 0; cp --reflink=always source state/f || true"
        assert "failed but may have changed it" in unsupported(bench, too_large).message
        assert len(bench.record("cat source > state/f; cp --reflink=always state/f out").ops) > 1


@pytest.mark.parametrize("filesystem", ["ext4", "btrfs"])
def test_turning_off_copy_on_write_is_refused_only_where_it_works(tmp_path, filesystem):
    need_program("chattr")
    script = ": > state/f; chattr +C state/f || echo unsupported"
    with mounted(filesystem, tmp_path) as bench:
        if filesystem == "btrfs":
            assert "FS_IOC_SETFLAGS" in unsupported(bench, script).message
        else:
            assert bench.record(script).outcome.stdout == b"unsupported\n"


def test_gnu_cp_falls_back_to_copying_on_ext4(tmp_path):
    with mounted("ext4", tmp_path) as bench:
        final = bench.record("cp --reflink=auto source state/f").final
        assert final.at(b"f").content.read() == (bench.top / "source").read_bytes()

        shifts = "fallocate -i -o 4096 -l 8192 state/f; fallocate -c -o 0 -l 4096 state/f"
        assert bench.record(f"cp source state/f; {shifts}").final.at(b"f").content.size == 12288
