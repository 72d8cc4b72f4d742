"""Defines under which sideeye explores its own custody. Each takes the outer state directory.

The inner state, its restore records and its work directory all lie in the outer state.
"""

import os
from pathlib import Path

from sideeye.formats.saved import open_saved
from sideeye.model.define import Define
from sideeye.model.options import Limits
from sideeye.state.custody.hold import custody
from sideeye.state.custody.restore import pending, restore
from sideeye.state.durable import write_file
from tests.formats.samples import assert_same_states, save, states_with

FOUND = {"notes": b"precious", "sub/ledger": b"0123456789"}
DONE = "done"


def _inner(outer):
    os.environ.update(XDG_STATE_HOME=str(outer / "xdg"), TMPDIR=str(outer))
    return outer / "data"


def _held(outer):
    return custody(
        state=str(_inner(outer)),
        work=None,
        project=str(outer),
        state_under=None,
        limits=Limits(),
        command_line="inner",
    )


def _files(directory):
    paths = (path for path in directory.rglob("*") if path.is_file())
    return {str(path.relative_to(directory)): path.read_bytes() for path in paths}


def _was_claimed():
    return DONE in Path(os.environ["SIDEEYE_OUTPUT"]).read_text()


def populate(outer):
    (outer / "data/sub").mkdir(parents=True)
    for name, data in FOUND.items():
        (outer / "data" / name).write_bytes(data)


def _work_on(data):
    (data / "notes").write_bytes(b"later work")
    (data / "sub/ledger").unlink()


def whole_run(outer):
    with _held(outer) as held:
        held.store.content(b"recorded data")
        _work_on(outer / "data")
    print(DONE, flush=True)


def killed_run(outer):
    populate(outer)
    with _held(outer):
        _work_on(outer / "data")
        os._exit(0)


def restore_it(outer):
    restore(str(_inner(outer)))
    print(DONE, flush=True)


def is_restorable(outer):
    # A check runs in a child of its own, and what it writes need not last.
    os.fsync = lambda fd: None
    data = _inner(outer)
    if _was_claimed():
        assert pending() == []
    else:
        restore(str(data))
    assert _files(data) == FOUND
    with _held(outer):
        pass


def is_restorable_with_later_work_kept(outer):
    is_restorable(outer)
    assert b"later work" in _files(outer / "xdg/sideeye/kept").values()


def replace_file(outer):
    write_file(outer / "data/notes", b"replaced")
    print(DONE, flush=True)


def is_old_or_new(outer):
    allowed = [b"replaced"] if _was_claimed() else [b"replaced", FOUND["notes"]]
    assert (outer / "data/notes").read_bytes() in allowed


def save_case(outer):
    save(outer, states_with({}))
    print(DONE, flush=True)


def every_case_is_whole(outer):
    cases = list(outer.glob("cases/[0-9]*.json"))
    assert len(cases) >= 1 + _was_claimed()
    for case in cases:
        with open_saved(case, Limits()) as opened:
            assert opened.evidence is not None
            assert_same_states(opened.states, states_with({}))


SCENARIOS = {
    "case": (save_case, save_case, every_case_is_whole),
    "run": (populate, whole_run, is_restorable),
    "restore": (killed_run, restore_it, is_restorable_with_later_work_kept),
    "write_file": (populate, replace_file, is_old_or_new),
}


def define(scenario, outer):
    setup, operation, check = SCENARIOS[scenario]
    return Define(
        state=outer,
        setup=setup,
        operation=operation,
        check=check,
        builtin=False,
        fault=["crash", "power-loss"],
        strict=True,
    )
