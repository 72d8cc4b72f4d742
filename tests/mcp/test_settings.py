"""What the server refuses to start with, and whose reports it believes."""

import hashlib
import os

import pytest
from msgspec.structs import replace

from sideeye.cli.commands.mcp import _require_sdk
from sideeye.formats.report import dump
from sideeye.mcp.settings import make_server_directory, read_settings
from sideeye.model.refusal import Refused
from sideeye.model.report import Verdict, blank_report
from tests.support.cli import sideeye

PASS = blank_report(Verdict.PASS)


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("ROOT", ""),
        ("ROOT", "/"),
        ("ROOT", "/tmp"),
        ("ROOT", "/var"),
        ("ROOT", "/usr/share"),
        ("ROOT", "/nonexistent"),
        ("STATE_ROOT", "/"),
        ("CHILD_ENV", "NOT_SET"),
        ("CHILD_ENV", ",".join(["SIDEEYE_MCP_ROOT"] * 17)),
        ("INLINE_BYTES", "lots"),
    ],
)
def test_a_bad_variable_is_named(env, name, value):
    assert read_settings(env).state_root == env["SIDEEYE_MCP_ROOT"]
    with pytest.raises(Refused, match=f"SIDEEYE_MCP_{name} "):
        read_settings({**env, f"SIDEEYE_MCP_{name}": value})


def test_a_bad_root_exits_3(tmp_path):
    run = sideeye("mcp", cwd=tmp_path, env={"SIDEEYE_MCP_ROOT": "/"})
    assert (run.returncode, run.stdout) == (3, "")


def test_an_old_python_is_told_why():
    with pytest.raises(Refused, match=r"needs Python 3\.11"):
        _require_sdk((3, 10))


def test_a_work_directory_that_is_a_symlink_is_left_alone(tmp_path):
    (tmp_path / "real").mkdir()
    (tmp_path / "link").symlink_to("real")
    with pytest.raises(Refused, match="symlink"):
        make_server_directory(str(tmp_path / "link"))
    assert os.listdir(tmp_path / "real") == []


def digest_line(data):
    return f"sideeye: json sha256={hashlib.sha256(data).hexdigest()};\n".encode()


@pytest.mark.parametrize(
    ("data", "status", "stderr"),
    [
        (dump(PASS), 1, None),
        (dump(PASS), -9, None),
        (dump(replace(PASS, exit_code=1)), 1, None),
        (dump(replace(PASS, exit_code=1)), 0, None),
        (dump(PASS), 0, digest_line(b"another report")),
        (b"", 0, None),
    ],
    ids=range(6),
)
def test_a_report_that_disagrees_with_the_child_s_end_is_no_verdict(sdk, data, status, stderr):
    from sideeye.mcp.child import believed

    assert believed(dump(PASS), 0, digest_line(dump(PASS))) == PASS
    with pytest.raises(Refused, match="no verdict"):
        believed(data, status, stderr or digest_line(data))
