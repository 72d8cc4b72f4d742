"""The state comes back whatever a command grew there, and what was in the way is not lost."""

import os
import resource
import subprocess
from pathlib import Path

import pytest

from sideeye.model.options import Limits
from sideeye.state.custody import overgrown
from sideeye.state.custody.restore import restore
from sideeye.state.site import drift
from tests.state.helpers import fingerprint, held, killed_run, next_tick, populate, shell


def grow_deep(state):
    """Deeper than there are descriptors, stack frames or bytes in a path."""
    Path(state, "notes").write_text("damaged")
    fd = os.open(Path(state, "sub"), os.O_RDONLY)
    for _ in range(1200):
        os.mkdir("level", dir_fd=fd)
        fd, above = os.open("level", os.O_RDONLY, dir_fd=fd), fd
        os.close(above)
    os.close(os.open("bottom", os.O_CREAT, dir_fd=fd))
    os.close(fd)


def holds(place, name):
    return bool(subprocess.check_output(["find", place, "-name", name, "-printf", "!"]))


def with_few_descriptors():
    resource.setrlimit(resource.RLIMIT_NOFILE, (1024, 1024))


def test_restore_gets_past_any_depth(place, as_each_user):
    def scenario():
        with_few_descriptors()
        before = fingerprint(state := populate(place / "state"))
        killed_run(state, lambda _: grow_deep(state))
        result = restore(str(state))
        assert fingerprint(state) == before
        assert result.kept_paths == (b"notes", b"sub/level", b"sub/twin")
        assert Path(result.kept_aside, "notes").read_text() == "damaged"
        assert holds(result.kept_aside, "bottom")

    as_each_user(place, scenario)


@pytest.mark.parametrize("limits", [Limits(), Limits(depth=3, entries=20)], ids=["usual", "low"])
def test_a_stopped_run_gets_past_any_depth(state, limits):
    before = fingerprint(state)
    with pytest.raises(KeyboardInterrupt), held(state, limits=limits) as holding:
        holding.site.disturbed()
        next_tick()
        grow_deep(state)
        raise KeyboardInterrupt
    assert fingerprint(state) == before
    assert holds(holding.kept[0].place, "bottom")


def test_entries_past_the_listing_are_kept_too(state, monkeypatch):
    for module in (drift, overgrown):
        monkeypatch.setattr(module, "LISTED_MAX", 10)
    before = fingerprint(state)
    killed_run(state, lambda _: shell("mkdir many; cd many; touch $(seq 50)", state))
    kept = restore(str(state)).kept_aside
    assert fingerprint(state) == before
    assert len(os.listdir(Path(kept, "many"))) == 50


def test_a_volume_is_cleared_of_any_depth(place, with_private_mounts):
    def scenario():
        with_few_descriptors()
        shell("mkdir state; mount -t tmpfs none state; mkdir state/sub", place)
        (place / "state/notes").write_text("precious")
        before = fingerprint(state := place / "state")
        killed_run(state, lambda _: grow_deep(state))
        kept = restore(str(state)).kept_aside
        assert fingerprint(state) == before
        assert holds(kept, "bottom")

    with_private_mounts(scenario)


@pytest.mark.parametrize(
    ("state_at", "kept_in"),
    [("xdg/state", "xdg/sideeye/kept"), ("disk/state", "disk"), ("disk", "disk")],
    ids=["with the records", "beside the state", "in a volume"],
)
def test_more_bytes_than_the_records_have_room_for(place, with_private_mounts, state_at, kept_in):
    def scenario():
        shell("for d in xdg disk; do mkdir $d; mount -t tmpfs -o size=4m none $d; done", place)
        shell(f"mkdir -p {state_at}; echo old > {state_at}/f", place)
        state = place / state_at
        killed_run(state, lambda _: shell(": > f; head -c 3000000 /dev/urandom > grown", state))
        kept = Path(restore(str(state)).kept_aside)
        assert (state / "f").read_text() == "old\n"
        assert set(state.iterdir()) - {kept} == {state / "f"}
        assert (kept.parent, (kept / "grown").stat().st_size) == (place / kept_in, 3_000_000)

    with_private_mounts(scenario)
