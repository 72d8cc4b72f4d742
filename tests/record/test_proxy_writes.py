"""The supervisor makes small writes itself. The program must not be able to tell."""

import errno
import mmap
import os
import resource
import signal
import struct
import subprocess

import pytest

from sideeye.linux import libc
from tests.record.bench import NOBODY, mounted, summary
from tests.support.needs import need_root


def become_nobody():
    os.setgroups([])
    os.setgid(NOBODY)
    os.setuid(NOBODY)


def act_as_nobody():
    """As a file server does. The ids that prlimit looks at stay root's."""
    libc.library().setfsuid(NOBODY)
    version_3 = struct.pack("<Ii", 0x20080522, 0)
    libc.call("capset", version_3, bytes(24))


def test_the_programs_own_file_size_limit_holds(bench):
    def operation(state):
        fd = os.open(state / "f", os.O_WRONLY | os.O_CREAT)
        os.write(fd, b"12")
        signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        resource.setrlimit(resource.RLIMIT_FSIZE, (5, resource.RLIM_INFINITY))
        os.write(fd, b"345678")
        os.write(fd, b"9")

    recording = bench.trace(operation)
    assert recording.outcome.signal == signal.SIGXFSZ
    assert recording.final.at(b"f").content.read() == b"12345"


@pytest.mark.parametrize(("drops_root", "mode"), [(True, 0o777), (False, 0o6777)])
def test_a_write_clears_the_setuid_bit_as_for_its_real_maker(bench, drops_root, mode):
    need_root()

    def operation(state):
        fd = os.open(state / "f", os.O_WRONLY | os.O_CREAT)
        os.fchmod(fd, 0o6777)
        if drops_root:
            become_nobody()
        os.write(fd, b"x")

    assert bench.record(operation).final.at(b"f").mode == mode


@pytest.mark.parametrize("script", ["echo >> state/f", ": > state/f"])
def test_a_change_of_content_takes_away_capabilities(bench, script):
    need_root()
    (bench.state / "f").write_bytes(b"old")
    (bench.state / "f").chmod(0o755)
    # Revision 2 and effective, with CAP_NET_RAW permitted.
    value = struct.pack("<5I", 0x2000001, 1 << 13, 0, 0, 0)
    os.setxattr(bench.state / "f", "security.capability", value)
    assert "security.capability" in os.listxattr(bench.state / "f")
    assert b"security.capability" not in dict(bench.record(script).final.at(b"f").xattrs)


@pytest.mark.parametrize(("drops_root", "last"), [(True, "write f ENOSPC"), (False, "write f")])
def test_blocks_reserved_for_root_are_roots_alone(tmp_path, drops_root, last):
    def operation(state):
        fd = os.open(state / "f", os.O_WRONLY | os.O_CREAT)
        os.write(fd, b"x")
        if drops_root:
            act_as_nobody()
        os.pwrite(fd, bytes(1 << 15), 1 << 20)

    with mounted("ext4", tmp_path) as bench:
        space = os.statvfs(bench.top)
        size = space.f_bavail * space.f_frsize + (1 << 20)
        subprocess.run(["fallocate", "-l", str(size), bench.top / "filler"], check=True)
        assert summary(bench.trace(operation))[-1] == last


def test_direct_io_is_judged_by_the_programs_own_buffer(tmp_path):
    def operation(state):
        fd = os.open(state / "f", os.O_WRONLY | os.O_CREAT | os.O_DIRECT)
        aligned = memoryview(mmap.mmap(-1, 8192))
        os.write(fd, aligned[:4096])
        with pytest.raises(OSError, match=os.strerror(errno.EINVAL)):
            os.write(fd, aligned[1:4097])

    with mounted("ext4", tmp_path) as bench:
        assert summary(bench.record(operation)) == ["open f", "write f", "write f EINVAL"]
