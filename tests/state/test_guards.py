import fcntl
import os
import subprocess
from pathlib import Path

import pytest

from sideeye.model.options import Limits
from sideeye.model.refusal import Reason, Refused
from sideeye.state.custody.guards import resolve_state
from sideeye.state.custody.restore import restore
from tests.state.helpers import (
    NOBODY,
    assert_runs,
    become,
    fingerprint,
    fork,
    in_child,
    killed_run,
    other_run,
    populate,
    refusal_of,
    shell,
)
from tests.support.needs import need, need_program, need_root


# resolve_state only looks, so these paths are safe to name even if the guard were broken.
@pytest.mark.parametrize(
    "path",
    ["/", "/srv", "/usr/local/x", "/etc/x", "/dev/shm/x", "/var/lib/x", "/var/tmp", "/tmp/x/.."],
)
def test_dangerous_roots_are_refused(path):
    with pytest.raises(Refused, match="system directory"):
        resolve_state(path, None)


@pytest.mark.parametrize("path", ["/srv/x", "/tmp/x", "/var/tmp/x", "/var/library", "/usr2/x"])
def test_their_neighbours_are_not(path):
    assert resolve_state(path, None) == os.path.realpath(path)


def test_a_symlink_to_a_dangerous_root_is_refused(place):
    os.symlink("/etc", place / "innocent")
    with pytest.raises(Refused, match="system directory"):
        resolve_state(str(place / "innocent"), None)


@pytest.mark.parametrize("home", [".", "sub"])
def test_the_home_directory_and_what_holds_it_are_refused(state, monkeypatch, home):
    monkeypatch.setenv("HOME", str(state / home))
    before = fingerprint(state)
    assert "home directory" in refusal_of(state).message
    assert fingerprint(state) == before
    monkeypatch.setenv("HOME", str(state.parent))
    assert_runs(state)


@pytest.mark.parametrize("fence", ["state", "stat", "fenced"])
def test_state_under_is_strict_and_sees_through_symlinks(place, state, fence):
    (place / "fenced").mkdir()
    os.symlink(state, place / "fenced/link")
    before = fingerprint(place)
    refusal = refusal_of(place / "fenced/link", state_under=str(place / fence))
    assert (refusal.reason, fingerprint(place)) == (Reason.DEFINE_INVALID, before)
    assert_runs(state, state_under=str(place))


def test_a_state_that_is_a_file_is_refused(state):
    assert "not a directory" in refusal_of(state / "notes").message
    assert (state / "notes").read_text() == "precious\n"


@pytest.mark.parametrize("work", ["state", "state/new", "alias/new"])
def test_work_inside_the_state_is_refused(place, state, work):
    os.symlink(state, place / "alias")
    before = fingerprint(place)
    assert "inside the state" in refusal_of(state, work=str(place / work)).message
    assert fingerprint(place) == before
    assert_runs(state, work=str(place / "state-work"))


@pytest.mark.parametrize(
    ("script", "words"),
    [
        ("mkdir work; ln -s ../victim/notes work/run.lock", "is a symlink"),
        ("mkdir work; ln -s ../victim/absent work/run.lock", "is a symlink"),
        ("mkdir work; ln victim/empty work/run.lock", "is a hard link"),
        ("mkdir work; mkfifo work/run.lock", "not a regular file"),
        ("ln -s victim work", "is a symlink"),
        ("touch work", "is not a directory"),
        (f"mkdir work; chown {NOBODY} work", "belongs to another user"),
    ],
)
def test_a_rigged_work_directory_is_refused_and_left_alone(place, state, script, words):
    if "chown" in script:
        need_root()
    top = place / "top"
    populate(top / "victim")
    shell(script, top)
    before = fingerprint(top), fingerprint(state)
    assert words in refusal_of(state, work=str(top / "work")).message
    assert (fingerprint(top), fingerprint(state)) == before
    shell("rm -rf work", top)
    assert_runs(state, work=str(top / "work"))


@pytest.mark.parametrize(
    ("second", "work"),
    [
        ("top/state", "work"),
        ("elsewhere", "work"),
        ("top/state", "work2"),
        ("top/state/sub", "work2"),
        ("top/state/absent", "work2"),
        ("top", "work2"),
        ("elsewhere", "top/state/work2"),
    ],
)
def test_a_second_run_is_refused_and_has_written_nothing(place, second, work):
    state = populate(place / "top/state")
    with other_run(state, work=str(place / "work")) as pid:
        before = fingerprint(place)
        refusal = refusal_of(place / second, work=str(place / work))
        assert f"pid {pid} (sideeye explore --for-a-test)" in refusal.message
        assert refusal.reason.is_setup_error
        assert fingerprint(place) == before
        assert_runs(place / "top/state2", work=str(place / "work3"))


@pytest.mark.parametrize("second", ["top/state", "top/state/sub", "top/state/absent/too", "top"])
@pytest.mark.parametrize("uid", [os.geteuid(), NOBODY], ids=["same user", "another user"])
def test_a_run_with_other_restore_records_is_refused_too(place, monkeypatch, second, uid):
    def body():
        become(uid)
        refusal = refusal_of(place / second, work=str(theirs / "work"))
        assert f"in use by another run of sideeye: pid {pid} (" in refusal.message
        assert not (theirs / "work").exists()
        assert_runs(theirs / "state", work=str(theirs / "work"))

    if uid != os.geteuid():
        need_root()
    state, theirs = populate(place / "top/state"), place / "theirs"
    theirs.mkdir()
    os.chown(theirs, uid, -1)
    place.chmod(0o755)
    with other_run(state, work=str(place / "work")) as pid:
        monkeypatch.setenv("XDG_STATE_HOME", str(theirs / "xdg"))
        before = fingerprint(place / "top")
        in_child(body)
        assert fingerprint(place / "top") == before


def test_a_state_whose_parents_the_run_made_is_locked(place, monkeypatch):
    with other_run(place / "a/b/state", work=str(place / "work")) as pid:
        monkeypatch.setenv("XDG_STATE_HOME", str(place / "xdg2"))
        assert f"pid {pid}" in refusal_of(place / "a/b/state", work=str(place / "work2")).message


def test_restore_leaves_a_run_with_other_restore_records_alone(place, state, monkeypatch):
    before = fingerprint(state)
    killed_run(state, lambda holding: (state / "notes").unlink())
    monkeypatch.setenv("XDG_STATE_HOME", str(place / "xdg2"))
    with other_run(state) as pid:
        monkeypatch.setenv("XDG_STATE_HOME", str(place / "xdg"))
        with pytest.raises(Refused, match=f"pid {pid}"):
            restore(str(state))
        assert not (state / "notes").exists()
    restore(str(state))
    assert fingerprint(state) == before


def test_a_program_can_still_lock_the_state_and_its_parent(place, state):
    with other_run(state):
        for directory in (state, place):
            fd = os.open(directory, os.O_RDONLY)
            fcntl.flock(fd, fcntl.LOCK_EX | fcntl.LOCK_NB)
            fcntl.lockf(fd, fcntl.LOCK_SH | fcntl.LOCK_NB)
            os.close(fd)


def test_a_killed_runs_helper_is_waited_for(place, monkeypatch):
    reader, writer = os.pipe()
    released = []
    killed_run(place / "state", lambda holding: fork(lambda: os.read(reader, 1)))
    monkeypatch.setattr("time.sleep", lambda _: released or released.append(os.write(writer, b"!")))
    try:
        assert_runs(place / "state")
    finally:
        os.write(writer, b"!")
    assert released


def test_a_killed_run_leaves_no_stale_lock(place):
    with other_run(place / "state"):
        pass
    assert_runs(place / "state")


@pytest.mark.parametrize(
    ("script", "words"),
    [
        ("chmod 000 notes", "notes: Permission denied"),
        ("chmod 300 sub", "sub: Permission denied"),
    ],
)
def test_an_unreadable_entry_is_refused(place, as_ordinary_user, script, words):
    def body():
        state = populate(place / "state")
        assert_runs(state)
        shell(script, state)
        before = fingerprint(state)
        assert words in refusal_of(state).message
        assert fingerprint(state) == before

    as_ordinary_user(place, body)


def test_another_users_file_is_refused_but_a_shared_top_directory_is_not(place, as_ordinary_user):
    need_root()
    shell("mkdir -m 777 shared mixed; echo theirs > mixed/theirs", place)

    def body():
        assert "theirs belongs to another user" in refusal_of(place / "mixed").message
        assert_runs(place / "shared")

    as_ordinary_user(place, body)
    assert (place / "mixed/theirs").read_text() == "theirs\n"


@pytest.mark.parametrize(("flag", "name"), [("i", "empty"), ("a", "empty"), ("i", "sub")])
def test_an_immutable_entry_is_refused(state, flag, name):
    need_root()
    need_program("chattr")
    before = fingerprint(state)
    need(subprocess.run(["chattr", f"+{flag}", state / name]).returncode == 0, "file attributes")
    try:
        assert f"{name} is immutable" in refusal_of(state).message
    finally:
        subprocess.run(["chattr", f"-{flag}", state / name], check=True)
    assert fingerprint(state) == before
    assert_runs(state)


def test_an_outside_hard_link_that_cannot_be_held_is_refused(place, state, tmpfs, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmpfs))
    assert_runs(state)
    os.link(state / "empty", place / "outside")
    before = fingerprint(state)
    assert "empty has a hard link outside" in refusal_of(state).message
    assert fingerprint(state) == before


@pytest.fixture
def sized(place):
    state = place / "state"
    (state / "cache/deep").mkdir(parents=True)
    for name, size in (("small", 10), ("cache/deep/huge", 300_000), ("cache/large", 200_000)):
        (state / name).write_bytes(b"x" * size)
    with open(state / "hole", "wb") as file:
        file.truncate(1 << 40)
    return state


@pytest.mark.parametrize(
    ("limit", "value", "reason", "words"),
    [
        ("state_bytes", 500_009, Reason.STATE_TREE_TOO_LARGE, "cache/ (500,000 bytes)"),
        ("state_bytes", 299_999, Reason.STATE_FILE_TOO_LARGE, "files: cache/deep/huge (300,000 "),
        ("entries", 5, Reason.STATE_TREE_TOO_LARGE, "the count stopped early"),
        ("depth", 2, Reason.STATE_UNSNAPSHOTABLE, "at cache/deep/huge"),
    ],
)
def test_a_limit_names_what_broke_it(sized, limit, value, reason, words):
    before = fingerprint(sized)
    refusal = refusal_of(sized, limits=Limits(**{limit: value}))
    assert refusal.reason is reason
    assert words in refusal.message
    assert f"--limit {limit}=" in refusal.next_step
    assert fingerprint(sized) == before
    assert_runs(sized, limits=Limits(state_bytes=500_010, entries=6, depth=3))


def test_a_state_that_is_too_large_is_refused_unread(sized):
    def bytes_read():
        return int(Path("/proc/self/io").read_text().split()[1])

    refusal_of(sized, limits=Limits(state_bytes=1000))
    before = bytes_read()
    refusal_of(sized, limits=Limits(state_bytes=1000))
    assert bytes_read() - before < 200_000
