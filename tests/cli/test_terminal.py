"""Colour and progress."""

import json
import os
import pty
from contextlib import suppress

import pytest

from sideeye.cli.progress import Meter
from sideeye.model.options import Progress
from tests.support.cli import BY_RENAME, started, write_config


def on_a_terminal(tmp_path, **env):
    ours, theirs = pty.openpty()
    env = {"TERM": "xterm", **env}
    with started("explore", cwd=tmp_path, env=env, stdout=theirs, stderr=theirs) as run:
        os.close(theirs)
        seen = b""
        with open(ours, "rb", buffering=0) as screen, suppress(OSError):
            while data := screen.read(4096):
                seen += data
        assert run.wait() == 0
    return seen.decode()


@pytest.mark.parametrize(("env", "coloured"), [({}, True), ({"NO_COLOR": "1"}, False)])
def test_a_slow_run_on_a_terminal_shows_a_bar_and_erases_it(tmp_path, env, coloured):
    write_config(tmp_path, BY_RENAME, setup=["sh", "-c", "echo old > state/f; sleep 0.6"])
    bars, erased, report = on_a_terminal(tmp_path, **env).rpartition("\r\x1b[K")
    assert erased and "\n" not in bars
    assert "PASS" in report
    assert ("\x1b[" in report) == coloured
    assert coloured or "\x1b" not in bars.replace("\x1b[K", "")


def shown_by(style, capfd, *steps):
    """Each step is (seconds since the start, progress)."""
    now = [0.0]
    meter = Meter(style, clock=lambda: now[0])
    for now[0], progress in steps:
        meter.update(progress)
    return capfd.readouterr().err


def judging(seconds):
    return [(second, Progress("judging", second * 20, 2000)) for second in range(seconds + 1)]


def test_plain_lines_are_occasional_and_give_rate_and_time_left(capfd):
    assert shown_by("plain", capfd, *judging(25)).splitlines() == [
        "sideeye: judging 200/2,000, 20/s, 1:30 left",
        "sideeye: judging 400/2,000, 20/s, 1:20 left",
    ]


@pytest.mark.parametrize("columns", [30, 100])
def test_the_bar_fits_the_terminal(capfd, monkeypatch, columns):
    monkeypatch.setenv("COLUMNS", str(columns))
    monkeypatch.setenv("NO_COLOR", "1")
    line = shown_by("bar", capfd, *judging(50)).rpartition("\x1b[K")[2]
    assert len(line) < columns
    assert "1,000/2,000" in line
    assert ("━" in line and line.endswith("20/s, 0:50 left")) == (columns == 100)


def test_a_quick_run_shows_nothing(capfd):
    assert shown_by("bar", capfd, (0.1, Progress("setup")), (0.2, Progress("judging", 1, 2))) == ""


def test_json_progress_has_every_stage(capfd):
    lines = shown_by("json", capfd, (0, Progress("setup")), (0, Progress("judging", 1, 2)))
    assert [json.loads(line) for line in lines.splitlines()] == [
        {"stage": "setup", "done": 0, "total": None},
        {"stage": "judging", "done": 1, "total": 2},
    ]
