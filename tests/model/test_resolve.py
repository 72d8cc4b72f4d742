import pytest

from sideeye.model.define import FAULTS, Define
from sideeye.model.resolve import Invalid, resolve
from sideeye.model.text import pasteable, shown


def plan(base="/project", **keys):
    return resolve(Define(**{"state": "state", "operation": "run", **keys}), base)


@pytest.mark.parametrize(
    ("written", "argv"),
    [
        ("notes  add ./milk", ("notes", "add", "./milk")),
        ("./notes add", ("/my project/notes", "add")),
        (["bin/notes", "oat milk"], ("/my project/bin/notes", "oat milk")),
        ("/bin/notes", ("/bin/notes",)),
    ],
)
def test_only_a_first_word_with_a_slash_is_anchored(written, argv):
    first = plan("/my project", operation=written)
    assert first.programs["operation"] == argv
    assert resolve(first.define, "/elsewhere").programs == first.programs


def test_the_file_rules_are_on_unless_there_is_a_view():
    assert [plan().builtin, plan(view="v").builtin, plan(view="v", builtin=True).builtin] == [
        True,
        False,
        True,
    ]


def test_faults_are_named_once_and_in_one_order():
    assert plan(fault="all").faults == FAULTS
    assert plan(fault=["io-error", "crash", "crash"]).faults == ("crash", "io-error")


@pytest.mark.parametrize(
    ("key", "value"),
    [
        ("operation", " "),
        ("operation", ["a", 1]),
        ("check", "a\0b"),
        ("state", ""),
        ("marker", ""),
        ("expected_status", 256),
        ("expected_status", True),
        ("scratch", "cache"),
        ("scratch", ["/cache"]),
        ("env", {"SIDEEYE_STATE_DIR": "x"}),
        ("fault", "flood"),
        ("fault", []),
        ("filesystem", "zfs"),
        ("apparatus", ["env:LD_PRELOAD"]),
        ("recovery", "repair"),
    ],
)
def test_a_bad_value_is_refused_by_its_key(key, value):
    with pytest.raises(Invalid) as refused:
        plan(**{key: value})
    assert refused.value.key == key


def test_names_cannot_drive_a_terminal_or_a_shell():
    assert shown(b"\x1b[2J\n\xff\xc3\xa9") == "\\x1b[2J\\n\\xffé"
    assert pasteable(["a b", "$(x)", "new\nline'"]) == "'a b' '$(x)' $'new\\x0aline\\x27'"
