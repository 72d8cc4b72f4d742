"""Run the real command line, and small shell programs for it to explore."""

import json
import os
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path

SIDEEYE = (sys.executable, "-m", "sideeye")
PATIENCE_S = 120

SETUP = ["sh", "-c", "echo old > state/f"]
IN_PLACE = ["sh", "-c", "echo new > state/f"]
BY_RENAME = ["sh", "-c", "echo new > state/tmp && mv state/tmp state/f"]
HANGS = ["sh", "-c", "echo new > state/f; echo $$ > pid.tmp; mv pid.tmp pid; exec sleep 600"]
"""Changes the state and then waits, with its pid in the file `pid`."""
BLOCKS_RESTORE = ["sh", "-c", "mv in gone; : > in; echo $$ > pid.tmp; mv pid.tmp pid; sleep 600"]
"""As HANGS, but leaves a file in place of the parent of the state `in/state`."""


def sideeye(*arguments, cwd, env=None, **settings):
    """`env` adds to the environment."""
    settings = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, **settings}
    settings.setdefault("timeout", PATIENCE_S)
    return subprocess.run(
        [*SIDEEYE, *map(str, arguments)],
        cwd=cwd,
        env={**os.environ, **(env or {})},
        stdin=subprocess.DEVNULL,
        text=True,
        **settings,
    )


@contextmanager
def started(*arguments, cwd, env=None, **settings):
    """A running sideeye, which is killed if the test leaves it running."""
    pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen(
        [*SIDEEYE, *map(str, arguments)],
        cwd=cwd,
        env={**os.environ, **(env or {})},
        **{**pipes, **settings},
    ) as process:
        try:
            yield process
        finally:
            process.kill()


def write_config(directory, operation, name="sideeye.toml", *, state="state", **define):
    keys = {"cwd": ".", "setup": SETUP, "operation": operation, **define}
    lines = [f"{key} = {json.dumps(value)}\n" for key, value in keys.items() if value is not None]
    path = Path(directory, name)
    path.write_text(f"[world]\nstate = {json.dumps(str(state))}\n[define]\n{''.join(lines)}")
    return path


def read_json(path):
    return json.loads(Path(path).read_text())


def wait_until(condition):
    deadline = time.monotonic() + PATIENCE_S
    while not condition():
        assert time.monotonic() < deadline, "the condition never came true"
        time.sleep(0.01)


def hanging_pid(directory):
    """Waits until HANGS has changed the state."""
    wait_until((directory / "pid").exists)
    return int((directory / "pid").read_text())


def is_running(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
    except (FileNotFoundError, ProcessLookupError):
        return False


def files_in(directory):
    return {
        str(path.relative_to(directory)): path.read_bytes()
        for path in directory.rglob("*")
        if path.is_file()
    }
