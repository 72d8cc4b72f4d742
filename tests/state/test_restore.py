import os
from pathlib import Path

import pytest

from sideeye.model.refusal import Reason, Refused
from sideeye.state.custody.restore import pending, restore
from tests.state.helpers import (
    assert_runs,
    fingerprint,
    held,
    killed_run,
    other_run,
    populate,
    refusal_of,
    shell,
)


def doing(script):
    return lambda holding: shell(script, holding.state)


def test_restore_brings_the_state_back_and_keeps_what_was_in_the_way(place, as_each_user):
    def body():
        state = populate(place / "state")
        before = fingerprint(state, atimes=True)
        killed_run(state, doing("rm big; mkdir d; echo half > d/f; chmod 000 d/f d"))
        (state / "empty").write_text("the user's later work")
        assert pending() == [str(state)]
        result = restore(str(state))
        assert fingerprint(state, atimes=True) == before
        assert (result.restored, result.kept_paths) == (True, (b"d", b"d/f", b"empty"))
        assert Path(result.kept_aside, "empty").read_text() == "the user's later work"
        assert pending() == []
        assert not restore(str(state)).restored

    as_each_user(place, body)


@pytest.mark.parametrize("second", ["state", "state/sub", "."])
def test_a_new_run_refuses_until_the_state_is_restored(place, second):
    state = populate(place / "top/state")
    killed_run(state, doing("rm big"), project=str(place))
    left = fingerprint(place / "top")
    refusal = refusal_of(place / "top" / second, project=str(place))
    assert f"sideeye restore {state}" in refusal.next_step
    assert fingerprint(place / "top") == left
    restore(str(state))
    assert_runs(place / "top" / second, project=str(place))


def test_a_killed_run_on_an_empty_state_blocks_nothing_and_loses_nothing(place):
    killed_run(place / "state", doing("echo left > left"))
    with held(place / "state") as holding:
        assert "was killed" in holding.warnings[0]
    assert (place / "state/left").read_text() == "left\n"
    assert pending() == []


def test_restore_makes_an_absent_state_absent_again(place):
    killed_run(place / "a/state", doing("touch left"), project=str(place))
    assert restore(str(place / "a/state")).kept_paths == (b"left",)
    assert not (place / "a").exists()


@pytest.mark.parametrize("then", ["true", "ln -s victim state", "echo mine > state"])
def test_restore_copes_with_whatever_has_the_states_name(place, state, then):
    victim = populate(place / "victim")
    before = fingerprint(state), fingerprint(victim)
    killed_run(state, doing(f"cd ..; mv state gone; {then}"))
    assert restore(str(state)).kept_paths == (() if then == "true" else (b"state",))
    assert (fingerprint(state), fingerprint(victim)) == before


def test_restore_leaves_a_live_run_alone(state):
    with other_run(state, doing("rm big")) as pid:
        assert pending() == []
        with pytest.raises(Refused, match=f"pid {pid} "):
            restore(str(state))
        assert not (state / "big").exists()


@pytest.mark.parametrize(
    ("old", "new", "reason"),
    [
        (b"precious", b"Precious", Reason.STORE_CORRUPTED),
        (b"dangling", b"Dangling", Reason.STORE_CORRUPTED),
        (b"sideeye snapshot 1", b"sideeye snapshot 2", Reason.ENVIRONMENT),
    ],
    ids=["data", "names", "version"],
)
def test_a_record_that_cannot_be_trusted_changes_nothing(place, state, old, new, reason):
    killed_run(state, doing("rm big"))
    (snapshot,) = place.glob("xdg/sideeye/restore/*/snapshot")
    sound = snapshot.read_bytes()
    snapshot.write_bytes(sound.replace(old, new))
    left = fingerprint(state)
    with pytest.raises(Refused) as caught:
        restore(str(state))
    assert caught.value.refusal.reason is reason
    assert fingerprint(state) == left
    snapshot.write_bytes(sound)
    assert restore(str(state)).restored


def test_a_record_works_without_its_unsynced_lock_file(place, state):
    before = fingerprint(state)
    killed_run(state, doing("rm big"))
    os.unlink(*place.glob("xdg/sideeye/restore/*/holder"))
    assert pending() == [str(state)]
    restore(str(state))
    assert fingerprint(state) == before


def test_a_half_written_snapshot_of_another_state_is_cleaned_up(place, state):
    killed_run(state, doing("true"))
    (snapshot,) = place.glob("xdg/sideeye/restore/*/snapshot")
    snapshot.rename(snapshot.with_name("partial-0"))
    assert_runs(place / "another")
    assert os.listdir(place / "xdg/sideeye/restore") == []
