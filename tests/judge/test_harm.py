"""The harm table, on trees."""

import hashlib

import pytest

from sideeye.judge.next_run.harm import fate
from sideeye.judge.next_run.references import References, Result
from sideeye.model.command import Outcome
from sideeye.model.tree import Tree

OK = Outcome(exit_code=0)
LOCKED = Outcome(exit_code=1, stderr=b"locked by 41\n")
EXISTS = Outcome(exit_code=1, stderr=b"line 1: it exists\n")
HANG = Outcome(signal=9, timed_out=True, seconds=10)
SKIPS_ONE = Outcome(exit_code=1, stdout=b"at a\na: done\nat b\n")
SKIPS_BOTH = Outcome(exit_code=1, stdout=b"at a\na: done\nat b\nb: done\n")
PADDED = {"a": "old".ljust(999, "\0")}
OLD, NEW = {"a": "old"}, {"a": "new", "b": "whole"}


def tree(files):
    return Tree.from_files({name.encode(): text.encode() for name, text in files.items()})


def view(text, exit_code=0):
    data = text.encode()
    return Outcome(exit_code=exit_code, stdout=data, stdout_digest=hashlib.sha256(data).digest())


def told(found):
    """Each harm, by its path; "" stands for the run as a whole."""
    harms = dict(found.damaged) | {each.path or b"": each.harm for each in found.objections}
    return {path.decode(): harm for path, harm in harms.items()}


def judged(after, ended=OK, damaged="", old=OLD, once=(NEW,), twice=None, second=OK):
    references = References(
        tree(old),
        [Result(OK, tree(files)) for files in once],
        [Result(second, tree(files)) for files in twice or once],
        lambda path: path == b"scratch",
    )
    paths = damaged.encode().split()
    return fate(references, paths, Result(ended, tree(after)), expected_status=0)


case = dict
CACHE = {"c/CACHEDIR.TAG": "tag", "c/a": "new", "c/b": "whole"}
VENV = {"CACHEDIR.TAG": "tag", "pyvenv.cfg": "home", "b": "whole"}
STAMPED = ({"a": "new at 1"}, {"a": "new at 3"})
TABLE = {
    "nothing is wrong": (case(after=NEW), {}),
    "a leftover": (case(after=NEW | {"a.tmp": "ne"}), {}),
    "rebuilt": (case(after=NEW, damaged="a"), {"a": "heals"}),
    "as after two runs": (
        case(after=NEW | {"a": "2"}, damaged="a", twice=[NEW | {"a": "2"}]),
        {"a": "heals"},
    ),
    "emptied": (case(after=NEW | {"a": ""}, damaged="a"), {"a": "data-loss"}),
    "started from empty": (case(after=NEW | {"a": "other"}, damaged="a"), {"a": "data-loss"}),
    "lost and stuck": (case(after={"a": ""}, ended=LOCKED, damaged="a"), {"a": "data-loss"}),
    "kept aside and stuck": (case(after={"a~": "old"}, ended=LOCKED, damaged="a"), {"a": "stuck"}),
    "kept aside and skipped": (
        case(after={"a~": "old", "b": "whole"}, damaged="a"),
        {"a": "incomplete"},
    ),
    "kept aside and begun anew": (
        case(after=NEW | {"a": "other", "a~": "old"}, damaged="a"),
        {"a": "incomplete"},
    ),
    "rotated once more": (
        case(after=NEW | {"a": "log", "a~": "old"}, damaged="a", old=OLD | {"z": "log"}),
        {"a": "heals"},
    ),
    "an empty file had nothing to lose": (
        case(after=NEW | {"a": "x"}, damaged="a", old={"a": ""}),
        {"a": "heals"},
    ),
    "moved bytes are gone": (
        case(after={}, ended=LOCKED, damaged="a", once=[{"b": "old"}]),
        {"a": "data-loss"},
    ),
    "a stale lock": (case(after=OLD, ended=LOCKED), {"": "stuck"}),
    "a hang": (case(after=NEW, ended=HANG), {"": "stuck"}),
    "healed but stuck": (case(after=NEW, ended=LOCKED, damaged="a"), {"a": "heals", "": "stuck"}),
    "fails as a second run does": (case(after=NEW, ended=EXISTS, second=EXISTS), {}),
    "the same status for another reason": (
        case(after=NEW, ended=LOCKED, second=EXISTS),
        {"": "stuck"},
    ),
    "does the rest, and objects to what was done": (
        case(after=NEW, ended=SKIPS_ONE, second=SKIPS_BOTH),
        {},
    ),
    "objects to what was done, and leaves the rest": (
        case(after={"a": "new"}, ended=SKIPS_ONE, second=SKIPS_BOTH),
        {"": "stuck"},
    ),
    "objects to what was done, and to more": (
        case(after=NEW, ended=Outcome(exit_code=1, stdout=b"a: done\nlocked\n"), second=SKIPS_BOTH),
        {"": "stuck"},
    ),
    "fails without a word": (
        case(after=NEW, ended=Outcome(exit_code=1), second=EXISTS),
        {"": "stuck"},
    ),
    "done but for a backup": (
        case(after=NEW, ended=EXISTS, second=EXISTS, once=[NEW | {"a.old": "old"}]),
        {},
    ),
    "half a copy": (
        case(after=OLD | {"a~": "o"}, ended=EXISTS, second=EXISTS, once=[OLD | {"a~": "old"}]),
        {"": "stuck"},
    ),
    "half an entry in the padding": (
        case(after={"a": "old ne".ljust(999, "\0")}, ended=LOCKED, damaged="a", old=PADDED),
        {"a": "stuck"},
    ),
    "damage before the padding": (
        case(after={"a": "olX".ljust(999, "\0")}, ended=LOCKED, damaged="a", old=PADDED),
        {"a": "data-loss"},
    ),
    "half applied": (case(after=NEW | OLD, ended=EXISTS, second=EXISTS), {"": "stuck"}),
    "half made": (case(after={"a": "new"}, ended=EXISTS, second=EXISTS), {"": "stuck"}),
    "half removed": (
        case(after=NEW | {"z": "z"}, ended=EXISTS, second=EXISTS, old={"z": "z"}),
        {"": "stuck"},
    ),
    "a second run's log": (
        case(
            after={"log": "b"},
            ended=EXISTS,
            second=EXISTS,
            once=[{"log": "a"}],
            twice=[{"log": "ab"}],
        ),
        {},
    ),
    "missing": (case(after={"a": "new"}), {"b": "incomplete"}),
    "empty": (case(after=NEW | {"b": ""}), {"b": "incomplete"}),
    "cut short": (case(after=NEW | {"b": "who"}), {"b": "incomplete"}),
    "half an upgrade": (case(after=NEW | OLD), {"a": "incomplete"}),
    "merely different": (case(after=NEW | {"b": "other"}), {}),
    "scratch": (case(after=NEW, once=[NEW | {"scratch": "x"}]), {}),
    "renumbered": (case(after={"06.sst": "y"}, once=[{"05.sst": "x"}]), {}),
    "one of a series": (
        case(after={"1.sst": "x"}, once=[{"1.sst": "x", "2.sst": "y"}]),
        {"2.sst": "incomplete"},
    ),
    "a name that varies": (case(after={}, once=[{"x": "1"}, {"y": "1"}]), {}),
    "bytes that vary": (case(after={"a": "new at 2"}, once=STAMPED), {}),
    "cannot be seen to heal": (
        case(after={"a": "new at 1"}, damaged="a", once=STAMPED),
        {"a": None},
    ),
    "varies but is empty": (case(after={"a": ""}, damaged="a", once=STAMPED), {"a": "data-loss"}),
    "varies and stuck": (
        case(after={"a": "x"}, ended=LOCKED, damaged="a", once=STAMPED),
        {"a": None, "": "stuck"},
    ),
    "a cache": (
        case(after={"c/a": ""}, damaged="c/a", old={"c/a": "old"}, once=[CACHE]),
        {"c/a": "heals"},
    ),
    "a cache that blocks": (
        case(after={"c/a": ""}, ended=LOCKED, damaged="c/a", old={"c/a": "old"}, once=[CACHE]),
        {"c/a": "heals", "": "stuck"},
    ),
    "beside a cache": (case(after=CACHE, once=[CACHE | {"cb": "x"}]), {"cb": "incomplete"}),
    "bytecode": (case(after={}, once=[{"p/__pycache__/a.pyc": "x"}]), {}),
    "a virtual environment": (case(after=VENV | {"b": ""}, once=[VENV]), {"b": "incomplete"}),
}


@pytest.mark.parametrize("name", TABLE)
def test_files(name):
    arguments, harms = TABLE[name]
    assert told(judged(**arguments)) == harms


def test_a_file_that_merely_differs_is_noted():
    assert judged(NEW | {"b": "other"}).differing == (b"b",)


@pytest.mark.parametrize(
    ("shown", "ended", "once", "harms"),
    [
        (view("a\nb\n"), OK, ["a\nb\n"], {"file": "heals"}),
        (view("a\nb\nb\n"), OK, ["a\nb\n"], {"file": "heals"}),
        (view("b\n"), OK, ["a\nb\n"], {"file": "data-loss", "": "data-loss"}),
        (view("a\n"), OK, ["a\nb\n"], {"file": "heals", "": "incomplete"}),
        (view("a\n", 1), OK, ["a\nb\n"], {"file": "heals", "": "data-loss"}),
        (view("a\n"), LOCKED, ["a\nb\n"], {"file": "stuck"}),
        (view("a\nb 2\n"), OK, ["a\nb 1\n", "a\nb 3\n"], {"file": "heals"}),
        (view("a\n"), OK, ["a\nb 1\n", "a\nb 3\n"], {"file": "heals", "": "incomplete"}),
        (view("b 2\n"), OK, ["a\nb 1\n", "a\nb 3\n"], {"file": "data-loss", "": "data-loss"}),
    ],
)
def test_a_view_stands_in_for_the_files(shown, ended, once, harms):
    references = References(
        tree(OLD),
        [Result(OK, tree(NEW), view(text)) for text in once],
        [Result(OK, tree(NEW), view("a\nb\nb\n"))],
        lambda _: False,
    )
    after = Result(ended, tree({}), shown)
    found = fate(references, [b"file"], after, expected_status=0, old_view=view("a\n"))
    assert told(found) == harms
