import os
import resource
import struct
import sys
from pathlib import Path

import pytest

from sideeye.model.options import Limits
from sideeye.model.refusal import Reason, Refused
from sideeye.model.tree import Tree
from sideeye.state.custody import hold as custody_module
from sideeye.state.custody.restore import pending, restore
from sideeye.state.custody.work import choose_work
from sideeye.state.site.scan import scan
from tests.state.helpers import (
    assert_runs,
    fingerprint,
    held,
    in_child,
    killed_run,
    next_tick,
    populate,
    shell,
)

HAVOC = (
    "cat sparse big > /dev/null; ls . sub > /dev/null; echo junk >> notes; rm sub/twin dangling;"
    "mv sub moved; mkdir -p new/deep; echo x > new/deep/f; chmod 000 new/deep/f new/deep new empty;"
    "dd if=/dev/zero of=sparse bs=4096 seek=100 count=1 conv=notrunc 2> /dev/null; chmod 500 ."
)


def run_command(holding, script):
    try:
        shell(script, holding.state)
    finally:
        holding.site.disturbed()


def kept_files(holding):
    return {path: Path(k.place, os.fsdecode(path)) for k in holding.kept for path in k.paths}


@pytest.mark.parametrize(
    "script",
    [
        HAVOC,
        "chmod -R u+w .; cd ..; rm -rf state",
        "chmod -R u+w .; cd ..; rm -rf state; mkdir state; touch state/other",
    ],
    ids=["changed", "removed", "replaced"],
)
def test_the_state_comes_back_as_it_was_found(place, as_each_user, script):
    def body():
        state = populate(place / "state")
        before = fingerprint(state, atimes=True)
        with held(state) as holding:
            run_command(holding, script)
        assert fingerprint(state, atimes=True) == before
        assert holding.kept == []
        assert os.listdir(place / "xdg/sideeye/restore") == []

    as_each_user(place, body)


@pytest.mark.parametrize("error", [RuntimeError, KeyboardInterrupt])
def test_the_state_comes_back_after_an_exception(state, error):
    before = fingerprint(state)
    with pytest.raises(error), held(state) as holding:
        run_command(holding, HAVOC)
        raise error
    assert fingerprint(state) == before


def test_a_stop_signal_at_any_line_leaves_the_state_as_found(place):
    state = place / "state"
    shell("mkdir -p state/d; echo one > state/d/a; echo two > state/b", place)
    before, package = fingerprint(state), os.path.dirname(custody_module.__file__)
    lines_left = 0

    def tracer(frame, event, _):
        nonlocal lines_left
        # Python drops an exception raised in a finaliser.
        if not frame.f_code.co_filename.startswith(package) or "__del__" in callers(frame):
            return None
        lines_left -= event == "line"
        if lines_left == 0:
            lines_left = -1
            raise KeyboardInterrupt
        return tracer

    def callers(frame):
        return (frame.f_code.co_name, frame.f_back.f_code.co_name)

    for line in range(1, 100_000, 23):
        lines_left = line
        sys.settrace(tracer)
        try:
            with held(state) as holding:
                (state / "d/a").rename(state / "b")
                holding.site.disturbed()
        except KeyboardInterrupt:
            pass
        finally:
            sys.settrace(None)
        assert fingerprint(state) == before, f"line {line}"
        if lines_left > 0:
            break
        assert pending() == [], f"line {line}"
    assert line > 1000


def test_acls_come_back_and_a_default_one_does_not_spread(place, as_each_user):
    # Version 2; then (tag, permissions, id) for the owner, user 1234, group, mask and others.
    entries = [(1, 6, -1), (2, 4, 1234), (4, 0, -1), (16, 4, -1), (32, 0, -1)]
    acl = struct.pack("<I", 2) + b"".join(struct.pack("<HHi", *entry) for entry in entries)

    def body():
        state = populate(place / "state")
        os.setxattr(state / "empty", "system.posix_acl_access", acl)
        os.setxattr(state, "system.posix_acl_default", acl)
        before = fingerprint(state)
        with held(state) as holding:
            run_command(holding, "chmod -R u+w sub; rm -rf sub big; chmod 007 empty")
        assert fingerprint(state) == before

    as_each_user(place, body)


def test_untouched_files_are_not_rewritten(state):
    untouched = [state / name for name in ("big", "sparse", "sub/deep/object")]
    before = [(path.stat().st_ino, path.stat().st_ctime_ns) for path in untouched]
    with held(state) as holding:
        run_command(holding, "echo junk > notes")
        holding.site.show(holding.site.scan(like=holding.found), stable_order=False)
    assert [(path.stat().st_ino, path.stat().st_ctime_ns) for path in untouched] == before


def test_preallocated_space_of_an_untouched_file_stays(state):
    with open(state / "log", "wb") as file:
        os.posix_fallocate(file.fileno(), 0, 1 << 20)
    next_tick()
    with held(state):
        (state / "log").read_bytes()
    assert (state / "log").stat().st_blocks * 512 >= 1 << 20


def test_an_absent_state_is_made_and_then_gone_with_its_parents(place):
    with held(place / "a/b/state", project=str(place)) as holding:
        run_command(holding, "mkdir d; touch d/f")
    assert not (place / "a").exists()


def test_a_parent_that_was_made_stays_if_it_holds_something_else(place):
    with held(place / "a/b/state", project=str(place)):
        (place / "a/other").write_text("kept")
    assert os.listdir(place / "a") == ["other"]


def test_a_state_replaced_by_a_symlink_is_refused_and_put_back(place, state):
    victim = populate(place / "victim")
    before = fingerprint(state), fingerprint(victim)
    with pytest.raises(Refused, match="replaced by a symlink"), held(state) as holding:
        run_command(holding, "cd ..; mv state gone; ln -s victim state")
    assert (fingerprint(state), fingerprint(victim)) == before


def test_a_found_hard_link_to_the_outside_is_shielded_and_kept(place, state):
    os.link(state / "notes", place / "outside")
    before = fingerprint(state)
    with held(state) as holding:
        run_command(holding, "echo junk > notes")
        assert (place / "outside").read_text() == "precious\n"
    assert fingerprint(state) == before
    assert (place / "outside").samefile(state / "sub/twin")


def test_a_hard_link_to_the_outside_comes_back_after_a_kill(place, state):
    os.link(state / "notes", place / "outside")
    killed_run(state, lambda holding: run_command(holding, "rm notes"))
    restore(str(state))
    assert (place / "outside").samefile(state / "notes")
    assert (place / "outside").stat().st_nlink == 3


def test_a_link_that_setup_made_is_broken_before_the_operation_runs(place, state):
    (place / "outside").write_text("precious")
    with held(state) as holding:
        run_command(holding, "ln ../outside linked")
        holding.site.show(holding.site.scan(like=holding.found))
        run_command(holding, "echo junk > linked")
    assert (place / "outside").read_text() == "precious"


@pytest.mark.parametrize("scanned", [True, False], ids=["setup ran", "setup failed"])
def test_what_setup_moved_in_is_kept_aside(place, state, scanned):
    (place / "only-copy").write_text("precious")
    (place / "fixture").write_text("copied")
    next_tick()
    with held(state) as holding:
        run_command(holding, "mv ../only-copy .; cp -a ../fixture .; mv big renamed; touch new")
        if scanned:
            holding.site.scan(like=holding.found)
    assert {name: path.read_text() for name, path in kept_files(holding).items()} == {
        b"only-copy": "precious"
    }


def test_what_was_written_while_no_command_ran_is_kept_aside(state):
    before = fingerprint(state)
    with held(state) as holding:
        run_command(holding, "echo junk > by-command")
        holding.site.scan(like=holding.found)
        next_tick()
        shell("echo edited > empty; mkdir drafts; echo mine > drafts/letter", state)
    kept = kept_files(holding)
    assert sorted(kept) == [b"drafts", b"drafts/letter", b"empty"]
    assert (kept[b"drafts/letter"].read_text(), kept[b"empty"].read_text()) == (
        "mine\n",
        "edited\n",
    )
    assert fingerprint(state) == before


def run_check(holding, script):
    """As a worker at the real path does."""
    holding.site.show(holding.found)
    shell(script, holding.state)
    holding.site.undo()
    next_tick()


def kept_texts(holding):
    return {name: path.read_text() for name, path in kept_files(holding).items() if path.is_file()}


@pytest.mark.parametrize("after_a_check", [True, False])
def test_what_was_written_while_the_state_stood_idle_is_kept_aside(state, after_a_check):
    before = fingerprint(state)
    with held(state) as holding:
        next_tick()
        if after_a_check:
            holding.site.watch()
            run_check(holding, "echo junk > by-check")
        (state / "empty").write_text("edited")
    assert kept_texts(holding) == {b"empty": "edited"}
    assert fingerprint(state) == before


def test_a_directory_that_an_outsider_moved_in_is_kept_whole(place, state):
    with held(state) as holding:
        shell("mkdir -p photos/june; echo only > photos/june/one", place)
        holding.site.show(holding.found)
        next_tick()
        shell("mv photos state", place)
    assert kept_texts(holding) == {b"photos/june/one": "only\n"}


@pytest.mark.parametrize("watched", [True, False])
def test_what_a_check_moved_in_is_kept_aside(place, as_each_user, watched):
    def body():
        state = populate(place / "state")
        shell("mkdir box; echo one > box/a; echo two > b; echo three > copied", place)
        before = fingerprint(state)
        next_tick()
        with held(state) as holding:
            run_command(holding, "true")
            holding.site.scan(like=holding.found)
            if watched:
                holding.site.watch()
            run_check(holding, "mv ../box .; mv ../b empty; cp -a ../copied .; mv big renamed")
            run_check(holding, "true")
        assert kept_texts(holding) == {b"box/a": "one\n", b"empty": "two\n"}
        assert fingerprint(state) == before

    as_each_user(place, body)


@pytest.mark.parametrize(("looked_at", "kept"), [(False, {b"letter": "mine\n"}), (True, {})])
def test_a_stop_keeps_and_names_what_changed_under_a_running_command(state, looked_at, kept):
    before = fingerprint(state)
    with pytest.raises(KeyboardInterrupt) as caught, held(state) as holding:
        next_tick()
        run_command(holding, "echo mine > letter")
        if looked_at:
            holding.site.scan(like=holding.found)
        raise KeyboardInterrupt
    assert kept_texts(holding) == kept
    assert caught.value.__notes__ == [
        f"a copy of letter is kept in {k.place}" for k in holding.kept
    ]
    assert fingerprint(state) == before


def test_junk_nested_deeper_than_there_are_descriptors_is_removed(state):
    def body():
        resource.setrlimit(resource.RLIMIT_NOFILE, (400, 400))
        with held(state) as holding:
            run_check(holding, "mkdir -p " + "d/" * 500)

    before = fingerprint(state)
    in_child(body)
    assert fingerprint(state) == before


def test_unaccounted_paths_outlive_the_run(state):
    with held(state) as holding:
        run_command(holding, "echo theirs > sub/theirs")
        where = holding.keep_aside([b"sub/theirs", b"already/gone"])
    assert [str(path.relative_to(where)) for path in Path(where).rglob("*")] == [
        "sub",
        "sub/theirs",
    ]
    assert Path(where, "sub/theirs").read_text() == "theirs\n"
    assert not (state / "sub/theirs").exists()


def move_in(holding, outside):
    """As an operation would, and as the recorder then reports it."""
    os.rename(outside, f"{holding.state}/arrived")
    tree = scan(holding.state, holding.store, Limits())
    holding.note_arrival(os.fsencode(outside), tree, tree.find(b"arrived"), bytes(outside))
    run_command(holding, "echo junk > arrived/notes")


@pytest.mark.parametrize("ending", ["rebuild", "end", "kill"])
def test_an_arrival_is_returned(place, as_each_user, ending):
    def body():
        state, inbox = populate(place / "state"), populate(place / "inbox")
        before = fingerprint(inbox)
        if ending == "kill":
            killed_run(state, lambda holding: move_in(holding, inbox))
            restore(str(state))
        else:
            with held(state) as holding:
                move_in(holding, inbox)
                if ending == "rebuild":
                    holding.site.show(holding.found)
                    assert fingerprint(inbox) == before
                    move_in(holding, inbox)
            assert holding.kept == []
        assert fingerprint(inbox) == before
        assert sorted(os.listdir(place)) == [".sideeye", "inbox", "state", "xdg"]

    as_each_user(place, body)


@pytest.mark.parametrize(("occupier", "kept"), [("newer", ["newer"]), ("original", [])])
def test_what_took_an_arrivals_place_is_kept_unless_it_is_the_same(place, state, occupier, kept):
    letter = place / "letter"
    letter.write_text("original")
    with held(state) as holding:
        run_command(holding, "mv ../letter arrived")
        tree = scan(str(state), holding.store, Limits())
        holding.note_arrival(os.fsencode(letter), tree, tree.find(b"arrived"), bytes(letter))
        letter.write_text(occupier)
    assert letter.read_text() == "original"
    assert [path.read_text() for path in kept_files(holding).values()] == kept


def test_a_corrupted_snapshot_is_a_refusal_and_keeps_the_record(place, state):
    with pytest.raises(Refused) as caught, held(state) as holding:
        (snapshot,) = place.glob("xdg/sideeye/restore/*/snapshot")
        with open(snapshot, "r+b") as file:
            file.seek(snapshot.read_bytes().index(b"precious"))
            file.write(b"P")
        run_command(holding, "rm notes sub/twin")
    assert caught.value.refusal.reason is Reason.STORE_CORRUPTED
    assert "not put back" in caught.value.refusal.message
    assert pending() == [str(state)]


def test_the_work_directory_ignores_itself_and_keeps_no_data_of_old_runs(place, state):
    killed_run(state, lambda holding: holding.store.content(b"of the killed run"))
    restore(str(state))
    (place / ".sideeye/cases").mkdir()
    with held(state) as holding:
        holding.site.show(Tree.from_files({b"x": b"y"}))
        assert len(list(place.glob(".sideeye/sideeye-scratch-*"))) == 1
    assert sorted(os.listdir(place / ".sideeye")) == [".gitignore", "cases", "run.lock"]
    assert (place / ".sideeye/.gitignore").read_text() == "*\n"


def test_a_directory_of_the_users_gets_no_gitignore(place, state):
    (place / "mine").mkdir()
    assert_runs(state, work=str(place / "mine"))
    assert os.listdir(place / "mine") == ["run.lock"]


def test_work_and_records_move_out_of_a_state_that_would_hold_them(place, state, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", str(state / "xdg"))
    before, temporary = fingerprint(state), place / f"sideeye-{os.geteuid()}"
    killed_run(state, lambda holding: run_command(holding, "rm notes"), project=str(state))
    assert Path(choose_work(None, str(state), str(state))).parent == temporary / "work"
    assert restore(str(state)).restored
    assert fingerprint(state) == before


def test_work_moves_out_of_a_project_that_is_not_writable(place, as_ordinary_user):
    def body():
        (place / "project").mkdir(0o555)
        with held(place / "state", project=str(place / "project")) as holding:
            assert holding.work.startswith(f"{place}/sideeye-{os.geteuid()}/work/")

    as_ordinary_user(place, body)
