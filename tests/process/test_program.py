import os

import pytest

from sideeye.model.refusal import Reason, Refused
from sideeye.process.program import locate
from tests.process.support import launch, outcome_of


def refusal_of(program, directory, **fields):
    with pytest.raises(Refused) as raised:
        outcome_of(program, directory, **fields)
    refusal = raised.value.refusal
    assert refusal.reason is Reason.ENVIRONMENT
    assert refusal.message.startswith("cannot start the check: ")
    return f"{refusal.message} | {refusal.next_step}"


def script(path, content=b"#!/bin/sh\necho ran\n", mode=0o755):
    path.parent.mkdir(exist_ok=True)
    path.write_bytes(content)
    path.chmod(mode)


@pytest.mark.parametrize("first_line", [b"#!/bin/sh", b"#! /bin/sh -e", b"#!/usr/bin/env sh"])
def test_a_sound_script_runs(tmp_path, first_line):
    script(tmp_path / "check.sh", first_line + b"\necho ran\n")
    assert outcome_of(("./check.sh",), tmp_path).stdout == b"ran\n"


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"#!/bin/sh\r\ntrue\r\n", "CRLF"),
        (b"#!/usr/bin/env sh\r\ntrue\r\n", "CRLF"),
        (b"\xef\xbb\xbf#!/bin/sh\ntrue\n", "BOM"),
        ("#!/bin/sh\ntrue\n".encode("utf-16"), "UTF-16"),
        (b"true\n", "shebang"),
        (b"", "shebang"),
        (b"#!\n", "names no interpreter"),
        (b"#!/bin/no-such-shell\n", "/bin/no-such-shell, which is missing"),
        (b"#!/usr/bin/env no-such-shell\n", "no-such-shell, which is missing"),
        (b"\x00\x01\x02\x03", "not a program for this machine"),
    ],
)
def test_a_script_that_cannot_start_is_refused_with_the_cause(tmp_path, content, cause):
    script(tmp_path / "check.sh", content)
    assert cause in refusal_of(("./check.sh",), tmp_path)


def test_crlf_is_named_when_the_script_is_given_to_a_shell(tmp_path):
    script(tmp_path / "check.sh", b"true\r\n", 0o644)
    assert "CRLF" in refusal_of(("sh", "-e", "check.sh"), tmp_path)
    assert outcome_of(("sh", "-c", "true", "check.sh"), tmp_path).succeeded


def test_a_missing_run_bit_comes_with_the_command_that_sets_it(tmp_path):
    script(tmp_path / "my check", mode=0o644)
    assert f"chmod +x '{tmp_path}/my check'" in refusal_of(("./my check",), tmp_path)


@pytest.mark.parametrize(
    ("word", "hint"),
    [
        ("gti", "did you mean git?"),
        ("sqlite", "did you mean sqlite3?"),
        ("./chek.sh", "did you mean check.sh?"),
        ("check.sh", "write ./check.sh"),
        ("cd", "without a shell"),
        ("A=b", "without a shell"),
        ("git status", "separate words"),
        ("./bin", "is a directory"),
        ("./dangling", "a link to nowhere"),
        ("\x1b[2Jzzzz", "\\x1b[2Jzzzz"),
        ("a\0b", "NUL"),
        ("", "names no program"),
    ],
)
def test_a_program_that_is_not_there_gets_a_hint(tmp_path, word, hint):
    for name in ("bin/git", "bin/sqlite3", "check.sh"):
        script(tmp_path / name)
    (tmp_path / "dangling").symlink_to("nowhere")
    assert hint in refusal_of((word,), tmp_path, env={"PATH": str(tmp_path / "bin")})


def test_path_is_searched_as_a_shell_does(tmp_path):
    script(tmp_path / "first/tool", mode=0o644)
    script(tmp_path / "second/tool")
    found = locate(launch(("tool",), tmp_path, env={"PATH": "first:second"}))
    assert found == str(tmp_path / "second/tool")


def test_a_function_has_no_path_but_needs_its_directory(tmp_path):
    assert locate(launch(print, tmp_path)) is None
    assert "working directory" in refusal_of(print, tmp_path, cwd=str(tmp_path / "missing"))


@pytest.mark.parametrize("name", ["missing", "fifo", "."])
def test_stdin_must_be_a_file(tmp_path, name):
    os.mkfifo(tmp_path / "fifo")
    assert "its stdin" in refusal_of(("true",), tmp_path, stdin=str(tmp_path / name))
