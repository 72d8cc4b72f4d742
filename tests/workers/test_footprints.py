"""What a real command's footprint tells apart, and that the command itself tells no more apart."""

import os
import socket
import sys

import pytest

from sideeye.judge.footprints import Inspection
from sideeye.model.command import Launch
from sideeye.model.content import Content
from sideeye.model.options import Limits
from sideeye.model.tree import ROOT, Inode, Kind, Tree
from sideeye.state.site.site import Site
from sideeye.state.store.store import Store
from sideeye.workers.worker import worker_at

PATIENCE_S = 120


def owned(tree):
    for _, inode, _ in tree.walk():
        tree = tree.edit(inode, uid=os.geteuid(), gid=os.getegid())
    return tree


def added(tree, parent, name, node):
    inode = tree.unused_id()
    return owned(tree.with_inode(inode, node).link(tree.find(parent), name, inode))


def edited(path, **fields):
    return BASE.edit(BASE.find(path), **fields)


FILES = Tree.from_files({b"f": b"0123456789", b"g": b"g", b"d/e": b"e"})
BASE = added(FILES, b"", b"l", Inode(Kind.SYMLINK, 0o777, content=Content.of(b"f")))
OTHERS = {
    "head": edited(b"f", content=Content.of(b"x123456789")),
    "tail": edited(b"f", content=Content.of(b"012345678x")),
    "size": edited(b"f", content=Content.of(b"0123456789+")),
    "time": edited(b"f", mtime_ns=5 * 10**9),
    "mode": edited(b"f", mode=0o600),
    "gone": BASE.unlink(ROOT, b"f"),
    "linked": BASE.link(ROOT, b"g", BASE.find(b"f")),
    "g": edited(b"g", content=Content.of(b"G")),
    "e": edited(b"d/e", content=Content.of(b"E")),
    "new": added(BASE, b"d", b"new", Inode(Kind.FILE)),
    "target": edited(b"l", content=Content.of(b"g")),
    "output": BASE,
}
F = "mode gone linked"
"""What any lookup of f may tell."""


def opened(flags, then):
    def check(state):
        return repr(then(os.open(state / "f", flags)))

    return check


def mapped(fd):
    import mmap

    return mmap.mmap(fd, 0, prot=mmap.PROT_READ)[:]


def by_its_directory(state):
    return os.read(os.open("../g", os.O_RDONLY, dir_fd=os.open(state / "d", os.O_RDONLY)), 9)


def moved_out(state):
    os.rename(state / "d", away := state.parent / f"away{os.getpid()}")
    return (away / "e").read_bytes()


def refused_write(fd):
    with pytest.raises(OSError):
        os.pwrite(fd, b"ab", 0)
    return os.pread(fd, 2, 0)


def refused_truncation(state):
    with pytest.raises(OSError):
        os.open(state / "f", os.O_WRONLY | os.O_TRUNC | os.O_CREAT | os.O_EXCL)
    return os.read(os.open(state / "f", os.O_RDONLY), 2)


def vector(fd):
    parts = [bytearray(1), bytearray(2)]
    return os.preadv(fd, parts, 7), parts


RO, RW = os.O_RDONLY, os.O_RDWR
CASES = {
    "stat": ("stat -c '%s %Y %a %h' f", f"{F} size time"),
    "absent": ("test -e d/new; echo $?", "new"),
    "list": ("echo d/*", "new"),
    "read": (opened(RO, lambda fd: os.read(fd, 2)), f"{F} head"),
    "read on": (opened(RO, lambda fd: (os.lseek(fd, 8, 0), os.read(fd, 2))), f"{F} tail"),
    "read past the end": (opened(RO, lambda fd: os.pread(fd, 9, 10)), f"{F} size"),
    "vector": (opened(RO, vector), f"{F} tail"),
    "seek": (opened(RO, lambda fd: os.lseek(fd, 0, os.SEEK_END)), f"{F} size"),
    "map": (opened(RO, mapped), f"{F} head tail size time"),
    "sendfile": (opened(RO, lambda fd: os.sendfile(1, fd, 0, 99)), f"{F} head tail size"),
    "child": ("(cat d/e &) | cat", "e"),
    "symlink": ("read -r x < l; echo $x", f"{F} head tail size target"),
    "dirfd": (by_its_directory, "g linked"),
    "proc": ("cd d; cat /proc/self/cwd/e", "e"),
    "output": ('cat "$SIDEEYE_OUTPUT" d/e', "output e"),
    "overwritten": (opened(RW, lambda fd: (os.write(fd, b"ab"), os.pread(fd, 10, 0))), f"{F} tail"),
    "refused write": (opened(RO, refused_write), f"{F} head"),
    "emptied": ("echo new > f; cat f", F),
    "refused truncation": (refused_truncation, f"{F} head"),
    "cut": (opened(RW, lambda fd: (os.ftruncate(fd, 1), os.read(fd, 1))), f"{F} head size"),
    "append": (
        opened(RW | os.O_APPEND, lambda fd: (os.write(fd, b"a"), os.lseek(fd, 0, os.SEEK_CUR))),
        f"{F} size",
    ),
    "renamed": (
        lambda state: (state / "g").replace(state / "f").read_bytes(),
        f"{F} g",
    ),
    "moved out": (moved_out, "e"),
    "rmdir": ("unlink d/e; rmdir d; echo $?", "new"),
}


@pytest.fixture
def worker(tmp_path):
    with Store(str(tmp_path / "store")) as store:
        site = Site(str(tmp_path / "state"), store, Limits())
        with worker_at(site, store, str(tmp_path), Limits(), False) as made:
            yield made


def launch(worker, command):
    program = command if callable(command) else ("sh", "-c", command)
    env = {"PATH": os.environ["PATH"]}
    return Launch(role="view", program=program, state=worker.state, cwd=worker.state, env=env)


def observe(worker, command, tree=BASE):
    return worker.observe(tree, b"", launch(worker, command), timeout_s=PATIENCE_S)


@pytest.mark.parametrize(("command", "told_apart"), CASES.values(), ids=CASES)
def test_a_footprint_tells_apart_what_the_command_can(worker, command, told_apart):
    observed, inspection = observe(worker, command), Inspection(BASE)
    assert observed.outcome.succeeded, observed.outcome.stderr
    facts, disagreeing = inspection.facts(observed.footprint.questions), set()
    for name, tree in OTHERS.items():
        output = b"ack" * (name == "output")
        inspection.turn_to(tree, len(output))
        if inspection.agrees(facts):
            outcome = worker.judge(tree, output, launch(worker, command), timeout_s=PATIENCE_S)
            assert (outcome.exit_code, outcome.stdout) == (0, observed.outcome.stdout), name
        else:
            disagreeing.add(name)
    assert disagreeing == set(told_apart.split())


def test_an_interpreter_in_the_state_is_read(worker, tmp_path):
    script = tmp_path / "script"
    script.write_text(f"#!{worker.state}/f\n")
    script.chmod(0o755)
    tree = edited(b"f", content=Content.of(b"#!/bin/sh\necho 1\n"), mode=0o755)
    observed, inspection = observe(worker, str(script), tree), Inspection(tree)
    assert observed.outcome.stdout == b"1\n"
    facts = inspection.facts(observed.footprint.questions)
    inspection.turn_to(tree.edit(tree.find(b"f"), content=Content.of(b"#!/bin/sh\necho 2\n")), 0)
    assert not inspection.agrees(facts)


def test_what_was_emptied_or_unlinked_is_discarded_but_not_what_was_moved(worker):
    footprint = observe(worker, ": > f; rm d/e; mv g h").footprint
    assert footprint.discarded == {b"f", b"d/e"}


def test_a_server_that_the_command_did_not_start_leaves_no_footprint(worker, tmp_path):
    def connect(state, serves=False):
        os.chdir(tmp_path)
        server = socket.socket(socket.AF_UNIX)
        if serves:
            server.bind("own")
            server.listen()
        socket.socket(socket.AF_UNIX).connect_ex("own" if serves else "others")

    assert observe(worker, connect)
    assert observe(worker, lambda state: connect(state, serves=True))
    with socket.socket(socket.AF_UNIX) as server, pytest.MonkeyPatch.context() as patch:
        patch.chdir(tmp_path)
        server.bind("others")
        server.listen()
        assert observe(worker, connect) is None


@pytest.mark.parametrize(
    "command",
    [
        f"{sys.executable} -Sc 'import ctypes; ctypes.CDLL(None).syscall(425, 0, 0)'",
        "mkfifo ../fifo; : <> ../fifo",
        "cp /bin/true ../setuid; chmod u+s ../setuid; ../setuid",
    ],
    ids=["io_uring", "fifo", "setuid"],
)
def test_reads_that_cannot_be_seen_leave_no_footprint(worker, command):
    assert observe(worker, command) is None


def test_an_observed_command_moves_nothing_in(worker, tmp_path):
    (tmp_path / "mine").write_text("precious")
    assert observe(worker, "mv ../mine f") is None
    assert (tmp_path / "mine").read_text() == "precious"
