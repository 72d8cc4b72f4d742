"""An independent look at a directory, and children that run as someone else or mount privately."""

import ctypes
import errno
import hashlib
import os
import socket
import stat
import subprocess
import sys
import time
import traceback
from contextlib import contextmanager
from pathlib import Path

import pytest

from sideeye.linux.libc import file_clock_ns
from sideeye.model.options import Limits
from sideeye.model.refusal import Refused
from sideeye.state.custody.hold import custody

NOBODY = 65534
ODD_NAME = b"new\nline \xff'\""
_CLONE_NEWNS = 0x20000


def fingerprint(root, *, atimes=False):
    """Everything that must be kept, by path. Only what the owner cannot read is touched."""
    entries, groups = {}, {}

    def visit(path, relative):
        status = os.lstat(path)
        mode, is_link = status.st_mode, stat.S_ISLNK(status.st_mode)
        closed = os.geteuid() != 0 and not is_link and mode & 0o700 != 0o700
        if closed:
            os.chmod(path, mode | 0o700)
        names = os.listxattr(path, follow_symlinks=False)
        entries[relative] = entry = {
            "mode": oct(mode),
            "owner": (status.st_uid, status.st_gid),
            "mtime": status.st_mtime_ns,
            "xattrs": {n: os.getxattr(path, n, follow_symlinks=False) for n in sorted(names)},
        }
        if atimes:
            entry["atime"] = status.st_atime_ns
        if stat.S_ISDIR(mode):
            fd = os.open(path, os.O_RDONLY | os.O_NOATIME)
            children = sorted(map(os.fsencode, os.listdir(fd)))
            os.close(fd)
            for name in children:
                visit(path + b"/" + name, os.path.join(relative, name))
        else:
            entry["links"] = (groups.setdefault(status.st_ino, relative), status.st_nlink)
            if stat.S_ISREG(mode):
                entry.update(size=status.st_size, **_data(path))
            elif is_link:
                entry["target"] = os.readlink(path)
                if atimes:
                    times = (status.st_atime_ns, status.st_mtime_ns)
                    os.utime(path, ns=times, follow_symlinks=False)
        if closed:
            os.chmod(path, mode)

    visit(os.fsencode(root), b"")
    return entries


def _data(path):
    fd = os.open(path, os.O_RDONLY | os.O_NOATIME)
    ranges, digest, position = [], hashlib.sha256(), 0
    try:
        while True:
            start = os.lseek(fd, position, os.SEEK_DATA)
            position = os.lseek(fd, start, os.SEEK_HOLE)
            ranges.append((start, position))
            digest.update(os.pread(fd, position - start, start))
    except OSError as error:
        assert error.errno == errno.ENXIO
    os.close(fd)
    return {"data": ranges, "digest": digest.hexdigest()}


def populate(root):
    """One of everything that a state may hold."""
    root = Path(root)
    (root / "sub/deep").mkdir(parents=True)
    (root / "notes").write_bytes(b"precious\n")
    (root / "empty").touch()
    (root / "big").write_bytes(bytes(range(256)) * 1000)
    (root / os.fsdecode(ODD_NAME)).write_bytes(b"odd")
    with open(root / "sparse", "wb") as file:
        for offset in (8192, 20480, 3 << 20):
            file.seek(offset)
            file.write(b"island")
        file.truncate(8 << 20)
    (root / "sub/deep/object").write_bytes(b"read-only")
    os.link(root / "notes", root / "sub/twin")
    os.symlink("../notes", root / "sub/link")
    os.symlink("nowhere", root / "dangling")
    os.mkfifo(root / "fifo")
    os.mknod(root / "socket", stat.S_IFSOCK | 0o600)
    os.setxattr(root / "notes", "user.colour", b"red\0")
    os.setxattr(root / "sub", "user.tag", b"")
    if os.geteuid() == 0:
        os.chown(root / "big", 1234, 5678)
        os.chown(root / "dangling", 1234, 5678, follow_symlinks=False)
    os.chmod(root / "big", 0o4750)
    os.chmod(root / "sub/deep/object", 0o444)
    os.chmod(root / "sub/deep", 0o555)
    for age, path in enumerate([*root.rglob("*"), root]):
        os.utime(path, ns=(10**18 + age, 11 * 10**17 + age), follow_symlinks=False)
    return root


def held(state, **overrides):
    arguments = {
        "work": None,
        "project": str(Path(state).parent),
        "state_under": None,
        "limits": Limits(),
        "command_line": "sideeye explore --for-a-test",
    }
    return custody(state=str(state), **{**arguments, **overrides})


def refusal_of(state, **overrides):
    with pytest.raises(Refused) as caught, held(state, **overrides):
        pytest.fail("the custody began")
    return caught.value.refusal


def assert_runs(state, **overrides):
    with held(state, **overrides) as holding:
        Path(holding.state, "made by a command").touch()
    assert not Path(state, "made by a command").exists()


def shell(script, cwd):
    subprocess.run(["sh", "-ec", script], cwd=cwd, check=True)


def next_tick():
    """Wait until new files are stamped later than all that exist."""
    now = time.time_ns()
    while file_clock_ns() <= now:
        os.sched_yield()


def fork(function):
    sys.stdout.flush()
    pid = os.fork()
    if pid == 0:
        try:
            function()
            os._exit(0)
        except BaseException:
            traceback.print_exc()
            sys.stderr.flush()
        finally:
            os._exit(1)
    return pid


def in_child(function):
    assert os.waitpid(fork(function), 0)[1] == 0, "the child failed; see its stderr"


def become(uid):
    if uid != os.geteuid():
        os.setgroups([])
        os.setgid(uid)
        os.setuid(uid)


def unshare_mounts():
    assert ctypes.CDLL(None).unshare(_CLONE_NEWNS) == 0
    shell("mount --make-rprivate /", "/")


@contextmanager
def other_run(state, action=lambda holding: None, **overrides):
    """A process that holds the state, has done `action`, and is killed with SIGKILL at the end."""
    ours, theirs = socket.socketpair()

    def hold():
        ours.close()
        with held(state, **overrides) as holding:
            action(holding)
            theirs.send(b"!")
            theirs.recv(1)

    pid = fork(hold)
    theirs.close()
    try:
        assert ours.recv(1) == b"!"
        yield pid
    finally:
        os.kill(pid, 9)
        os.waitpid(pid, 0)
        ours.close()


def killed_run(state, action, **overrides):
    with other_run(state, action, **overrides):
        pass
