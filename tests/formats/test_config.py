import codecs
import os

import pytest
import tomli
from jsonschema import ValidationError

from sideeye.formats.config import read_config
from sideeye.model.define import Define
from sideeye.model.options import Limits
from sideeye.model.refusal import Reason
from sideeye.model.resolve import resolve
from tests.formats.samples import LIMITS, refusal_of, validate

HEAD = '[world]\nstate = "state"\n[define]\n'
MINIMAL = HEAD + 'operation = "notes add"\n'
EVERY_KEY = """\
# Notes für Zoë
[world]
state = './état/'

[define]
operation = [
  "./bin/notes",   # the program
  "add", "./milk",
]
setup = "./setup.sh --fresh"
check = "notes verify"
view = "notes list"
marker = "saved"
expected_status = "007"
cwd = "."
scratch = ["tmp/", "lock"]
apparatus = ["env:TZ"]
env = { HOME = "${SIDEEYE_STATE_DIR}", PORT = 8080 }
builtin = true
durable = true
stdin = "../answers.txt"
private_network = true

[fault]
kind = ["crash", "power-loss"]
filesystem = "ext4"
strict = true

[recovery]
command = "./repair"
check = ["notes", "verify"]
"""


@pytest.fixture
def read(tmp_path):
    def read(text, directory=""):
        path = tmp_path / directory / "sideeye.toml"
        path.parent.mkdir(exist_ok=True)
        path.write_bytes(text if isinstance(text, bytes) else text.encode())
        return read_config(path, LIMITS)

    return read


def test_every_key_reaches_the_define(read, tmp_path):
    assert read(EVERY_KEY) == Define(
        state=f"{tmp_path}/état",
        operation=(f"{tmp_path}/bin/notes", "add", "./milk"),
        setup=f"{tmp_path}/setup.sh --fresh",
        check="notes verify",
        view="notes list",
        marker="saved",
        expected_status=7,
        cwd=str(tmp_path),
        scratch=("tmp/", "lock"),
        apparatus=("env:TZ",),
        env={"HOME": "${SIDEEYE_STATE_DIR}", "PORT": "8080"},
        builtin=True,
        durable=True,
        stdin=f"{tmp_path}/../answers.txt",
        private_network=True,
        fault=("crash", "power-loss"),
        filesystem="ext4",
        strict=True,
        recovery=f"{tmp_path}/repair",
        recovery_check=("notes", "verify"),
    )


def test_keys_left_out_keep_the_defaults_of_a_define(read, tmp_path):
    assert read(MINIMAL) == Define(state=f"{tmp_path}/state", operation="notes add")


def test_paths_start_at_the_config_even_when_it_is_named_relatively(read, tmp_path, monkeypatch):
    expected = read(MINIMAL, "sub")
    monkeypatch.chdir(tmp_path)
    assert read_config("sub/sideeye.toml", LIMITS) == expected
    monkeypatch.chdir("sub")
    assert read_config("sideeye.toml", LIMITS) == expected


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
@pytest.mark.parametrize(
    ("mark", "encoding"),
    [
        (b"", "utf-8"),
        (codecs.BOM_UTF8, "utf-8"),
        (codecs.BOM_UTF16_LE, "utf-16-le"),
        (codecs.BOM_UTF16_BE, "utf-16-be"),
        (b"", "utf-16-le"),
    ],
)
def test_encodings_and_line_ends_change_neither_values_nor_lines(read, mark, encoding, newline):
    def saved(text):
        return mark + text.replace("\n", newline).encode(encoding)

    assert read(saved(EVERY_KEY)) == read(EVERY_KEY)
    assert "line 13:" in refusal_of(read, saved(EVERY_KEY.replace("marker", "maker"))).message


def test_a_tilde_is_the_home_in_paths_and_programs_only(read, monkeypatch):
    monkeypatch.setenv("HOME", "/home/user l")
    define = read('world.state = "~/s"\n[define]\noperation = "~/op x"\ncheck = ["~/c", "~/y"]')
    plan = resolve(define)
    assert plan.state == "/home/user l/s"
    assert plan.programs == {
        "operation": ("/home/user l/op", "x"),
        "check": ("/home/user l/c", "~/y"),
    }
    assert not plan.warnings


@pytest.mark.parametrize("directory", ["plain", "my notes"])
def test_a_program_beside_the_config_runs_and_keeps_its_shell_warning(read, tmp_path, directory):
    plan = resolve(read(HEAD + 'operation = "./op.sh > log"', directory))
    assert plan.programs["operation"] == (f"{tmp_path}/{directory}/op.sh", ">", "log")
    assert "shell syntax >" in plan.warnings[0]


@pytest.mark.parametrize(
    ("lines", "line", "problem", "cure"),
    [
        ('# a chek\nchek = "x"\n# chek', 6, "unknown key chek", "did you mean check?"),
        ("expect-status = 1", 5, "unknown key", "did you mean expected_status?"),
        ('Marker = "x"', 5, "unknown key", "did you mean marker?"),
        ('fault = "crash"', 5, "unknown key", "kind, under [fault]"),
        ('state = "x"', 5, "unknown key state in [define]", "under [world]"),
        ("zzz = 1", 5, "unknown key", "operation, setup"),
        ("[faults]", 5, "unknown section [faults]", "did you mean [fault]?"),
        ('[[fault]]\nkind = "crash"', 5, "must be a section", "[fault]"),
        ('operation = "again"', 5, "not valid TOML", "once"),
        ("check = ./check.sh", 5, "check = ./check.sh", 'key = "value"'),
        ("check = \u201cx\u201d", 5, "not valid TOML", "straight quotes"),
        ('check\u00a0= "x"', 5, "not valid TOML", "U+00A0"),
        ('check = "grep \\d"', 5, "not valid TOML", "single quotes"),
        ('check = [\n"check",\n2]', 5, "array of strings", "check = "),
        ('check = "notes\u00a0verify"', 5, "U+00A0", "array"),
        ("```", 5, "not valid TOML", "Markdown fence"),
        ('check = ""', 5, "not empty", "check = "),
        ('check = " "', 5, "check is empty", "leave the key out"),
        ("check = []", 5, "not empty", "check = "),
        ('check = "~\\u0000"', 5, "NUL", "remove"),
        ('cwd = ""', 5, "must be a path", "cwd = "),
        ('cwd = "$HOME/x"', 5, "variable", "~"),
        ("expected_status = 256", 5, "0 to 255", "expected_status = 1"),
        ('expected_status = "256"', 5, "256", "0 to 255"),
        ('expected_status = "-1"', 5, "0 to 255", "expected_status = 1"),
        ("expected_status = true", 5, "0 to 255", "expected_status = 1"),
        ("marker = 2026-01-01", 5, "must be a string", "marker = "),
        ('durable = "yes"', 5, "true or false", "durable = true"),
        ("env = { V = 1.10 }", 5, "table of strings", "env = "),
        ('[define.env]\nSIDEEYE_X = "1"', 5, "SIDEEYE_X", "another name"),
        ('scratch = "tmp"', 5, "array of strings", '["tmp"]'),
        ('scratch = ["../x"]', 5, "../x", "inside the state"),
        ('[fault]\nkind = "powerloss"', 6, "power-loss", "kind = "),
        ('check = "x"\n[recovery]\ncommand = "x"', 7, "a command and a check", "rerun"),
        ('check = "x"\n[recovery]\ncommand = "x"\ncheck = " "', 8, "is empty", "command"),
        ('"\\u001b[2J" = 1', 3, "unknown key \\x1b[2J", "operation"),
    ],
)
def test_a_mistake_is_refused_with_its_line_and_a_cure(read, lines, line, problem, cure):
    refusal = refusal_of(read, MINIMAL + lines + "\n")
    assert refusal.reason is Reason.DEFINE_INVALID
    assert f"sideeye.toml line {line}: " in refusal.message
    assert problem in refusal.message
    assert cure in refusal.next_step


@pytest.mark.parametrize(
    ("data", "expected"),
    [
        (b"", "[world] state is missing"),
        (HEAD.encode(), "line 3: [define] operation is missing"),
        (b'state = "s"\n', "line 1: state is outside its section"),
        (MINIMAL.replace('"state"', '""').encode(), "line 2: state must be a path"),
        (MINIMAL.encode() + b'marker = "caf\xe9"', "line 5: the byte 0xe9 is not UTF-8"),
        (b"a = " + b"[" * 5000, "not valid TOML"),
    ],
    ids=range(6),
)
def test_a_file_that_is_no_config_is_refused(read, data, expected):
    assert expected in refusal_of(read, data).message


def test_only_a_regular_file_within_the_limit_is_read(read, tmp_path):
    read(MINIMAL)
    path = tmp_path / "sideeye.toml"
    assert read_config(path, Limits(config_bytes=len(MINIMAL)))
    refusal = refusal_of(read_config, path, Limits(config_bytes=len(MINIMAL) - 1))
    assert f"--limit config_bytes={len(MINIMAL)}" in refusal.next_step
    os.mkfifo(tmp_path / "fifo")
    assert "not a regular file" in refusal_of(read_config, tmp_path / "fifo", LIMITS).message
    assert refusal_of(read_config, tmp_path / "absent", LIMITS).reason is Reason.ENVIRONMENT


def test_the_schema_accepts_what_the_reader_does():
    validate(tomli.loads(EVERY_KEY), "config")
    validate(tomli.loads(MINIMAL), "config")
    for mistake in ('chek = "x"', "check = []", "expected_status = 256", "[recovery]"):
        with pytest.raises(ValidationError):
            validate(tomli.loads(MINIMAL + mistake), "config")
