"""A guarded command is stopped in front of each way of changing an older file outside the state."""

import os
import subprocess
import sys
import time

import pytest

from sideeye.linux.libc import file_clock_ns
from sideeye.model.globs import covers
from sideeye.model.guard import Change, Guard, Trespass
from sideeye.model.options import Limits
from sideeye.record.guard import Lookout, Trespassed, run_guarded, stopping
from tests.record.bench import Bench, in_child, wait_until
from tests.support.needs import need, need_root


def python(code):
    return f'{sys.executable} -S -c "import fcntl, mmap, os; {code}"'


CHANGES = {
    "truncate": (": > home/old", Change.CONTENT),
    "append": ("echo more >> home/old", Change.CONTENT),
    "overwrite": ("echo x | dd of=home/old conv=notrunc", Change.CONTENT),
    "fill an empty file": ("echo x >> home/empty", Change.CONTENT),
    "shrink": ("truncate -s 1 home/old", Change.CONTENT),
    "map": (python("mmap.mmap(os.open('home/old', os.O_RDWR), 1)[0] = 0"), Change.CONTENT),
    "through a symlink": ("ln -s ../home/old state/link; : > state/link", Change.CONTENT),
    "through /proc": ("exec 7< home/old; : > /proc/self/fd/7", Change.CONTENT),
    "by a dotted path": (": > state/../home/old", Change.CONTENT),
    "replace": ("echo x > home/tmp; mv home/tmp home/old", Change.NAME),
    "replace from the state": ("echo x > state/tmp; mv state/tmp home/old", Change.NAME),
    "rename": ("mv home/old home/other", Change.NAME),
    "rename its directory": ("mv home moved", Change.NAME),
    "remove": ("rm home/old", Change.NAME),
    "remove a directory": ("rmdir home/vacant", Change.NAME),
    "move in": ("mv home/old state", Change.MOVE_IN),
    "link in": ("ln home/old state/old; rm home/old", Change.LINK),
    "copy and remove": ("cp home/old state; rm home/old", Change.NAME),
    "chmod": ("chmod 600 home/old", Change.ATTRIBUTES),
    "fchmod": (python("os.fchmod(os.open('home/old', 0), 0)"), Change.ATTRIBUTES),
    "utime": (python("os.utime('home/old', (1, 1))"), Change.ATTRIBUTES),
    "in a child": ("(sleep 0; rm home/old) & wait", Change.NAME),
}
HARMLESS = {
    "read": "cat home/old > state/copy",
    "lock": python("fcntl.flock(os.open('home/old', os.O_RDWR | os.O_CREAT), fcntl.LOCK_EX)"),
    "own files": "cd home; mkdir d; echo 1 > d/t; echo 2 >> d/t; mv d/t u; chmod 0 u; rm -rf u d",
    "own file moved in": "echo x > home/t; mv home/t state/t",
    "state file moved out": "mv state/file home/t; echo x >> home/t; rm home/t",
    "the state": "echo x > state/file; chmod 700 state; mv state/file state/g; rm state/g",
    "devices": "echo x > /dev/null; echo x > /dev/stdout; echo sh > /proc/self/comm",
    "calls that fail": "! rmdir home; ! mkdir home; ! ln -s x home/old; ! unlink home/vacant",
    "the same mode": "chmod 644 home/old",
}


def tick():
    """File times come from a clock that lags."""
    now = time.time_ns()
    wait_until(lambda: file_clock_ns() > now)


def listing(top):
    found = {}
    for path in top.rglob("*"):
        if path.name != "tmp":
            status = path.lstat()
            is_file = path.is_file()
            found[path] = status.st_mode, is_file and (status.st_mtime_ns, path.read_bytes())
    return found


def furnish(bench):
    home = bench.top / "home"
    (home / "vacant").mkdir(parents=True)
    (home / "old").write_text("precious")
    (home / "old").chmod(0o644)
    (home / "empty").touch()
    (bench.state / "file").write_text("state")
    return home


@pytest.fixture
def home(bench):
    return furnish(bench)


def guarded(bench, script, guard=None, watch_writes=True):
    guard = guard or Lookout([]).guard
    launch = bench.launch(script)
    return run_guarded(launch, guard, timeout_s=60, limits=Limits(), watch_writes=watch_writes)


def recorded(bench, script):
    try:
        return bench.trace(script, on_change=stopping(Guard())).outcome
    except Trespassed as stopped:
        return stopped.trespass


@pytest.mark.parametrize("way", ["opens", "writes", "recorded"])
@pytest.mark.parametrize("name", CHANGES)
def test_a_change_is_stopped_before_it_happens(bench, home, name, way):
    script, change = CHANGES[name]
    before = listing(home)
    if way == "recorded":
        result = recorded(bench, script)
    else:
        result = guarded(bench, script, watch_writes=way == "writes")
    assert listing(home) == before
    assert result.path.startswith(bytes(home))
    assert result.change is change or (way == "opens" and result.change is Change.OPEN)


@pytest.mark.parametrize("name", HARMLESS)
def test_what_changes_no_older_file_runs(bench, home, name):
    assert recorded(bench, HARMLESS[name]).succeeded
    bench.site.show(bench.initial)
    assert guarded(bench, HARMLESS[name]).succeeded


def test_a_file_made_during_the_exploration_may_change(bench, home):
    guard = Lookout([]).guard
    tick()
    (home / "new").write_text("x")
    assert guarded(bench, "echo y >> home/new; rm home/new", guard, watch_writes=False).succeeded


@pytest.mark.parametrize(
    "replace", ["sed -i s/p/P/ home/old", "rm home/old; echo again > home/old"]
)
def test_a_file_that_a_recording_replaced_is_still_protected(bench, home, replace):
    lookout = Lookout([])
    tick()
    bench.record(replace, on_change=lookout.note)
    assert guarded(bench, ": > home/old", lookout.guard).path == bytes(home / "old")
    assert (home / "old").read_text()


def test_disposable_files_may_change(bench, home, monkeypatch):
    (bench.top / "link").symlink_to("home")
    monkeypatch.setenv("HOME", str(bench.top / "link"))
    (home / "__pycache__").mkdir()
    for name in ("a.log", "a.gcda", "__pycache__/a.pyc", "vacant/deep"):
        (home / name).write_text("x")
    guard = Lookout(["~/*.log", "~/vacant/**"]).guard
    script = "cd home; echo y >> a.log; rm -r a.log a.gcda __pycache__ vacant"
    assert guarded(bench, script, guard).succeeded
    assert guarded(bench, "rm home/old", guard) == Trespass(bytes(home / "old"), Change.NAME)


def test_the_state_itself_stays_in_place(bench):
    guard = Guard(since_ns=0)
    assert guarded(bench, "mv state aside", guard) == Trespass(bytes(bench.state), Change.NAME)
    assert bench.state.is_dir()


def test_a_process_that_cannot_be_watched_is_stopped(public_top):
    def attempt():
        bench = Bench(public_top)
        home = furnish(bench)
        script = "cp /bin/rm hidden; chmod 100 hidden; ./hidden home/old"
        assert guarded(bench, script).change is Change.UNSEEN
        assert (home / "old").exists()

    in_child(attempt, owner_of=public_top)


def test_a_file_that_overlayfs_copies_up_is_still_protected(bench, home):
    need_root()
    for name in ("upper", "work", "merged"):
        (bench.top / name).mkdir()
    mount = ["mount", "-t", "overlay", "overlay", "-o", "lowerdir=home,upperdir=upper,workdir=work"]
    need(subprocess.call([*mount, "merged"], cwd=bench.top) == 0, "an overlay mount")
    try:
        lookout = Lookout([])
        tick()
        append = "echo more >> merged/old"
        assert isinstance(guarded(bench, append, lookout.guard), Trespass)
        bench.record(append, on_change=lookout.note)
        assert isinstance(guarded(bench, append, lookout.guard), Trespass)
        assert (bench.top / "merged/old").read_text() == "preciousmore\n"
    finally:
        subprocess.run(["umount", "--lazy", bench.top / "merged"], check=True)


@pytest.mark.parametrize(
    ("pattern", "path", "covered"),
    [
        ("/a/*.log", "/a/b.log", True),
        ("/a/*.log", "/a/b/c.log", False),
        ("/a/**/*.log", "/a/b/c/.d.log", True),
        ("/a/**/*.log", "/a/b.log", True),
        ("/a", "/a/b/c", True),
        ("/a/", "/ab", False),
        ("/a/b", "/a", False),
        ("/a[1]/b", "/a[1]/b", True),
    ],
)
def test_patterns(pattern, path, covered):
    assert covers(os.fsencode(pattern), os.fsencode(path)) is covered
