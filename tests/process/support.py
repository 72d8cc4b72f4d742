"""Commands, hosts and ways to watch processes, shared with the tests of the workers."""

import os
import select
import subprocess
import sys
import tempfile
import textwrap
import time
from contextlib import contextmanager
from pathlib import Path

from sideeye.linux import libc
from sideeye.model.command import Launch
from sideeye.model.options import Limits
from sideeye.process.run import run
from tests.support.needs import need

PATIENCE_S = 60
NOBODY = 65534
ROOT = Path(__file__).parents[2]
# Forks twice, leaves its session, ignores polite signals, and says its pid once it is `sleep`.
DAEMON = """
(setsid sh -c 'trap "" TERM HUP INT; exec sleep 600' >/dev/null 2>&1 & echo $! > starting.$$)
until [ "$(cat /proc/$(cat starting.$$)/comm)" = sleep ]; do :; done
mv starting.$$ daemon
"""


def launch(program, directory, role="check", **fields):
    """A string is a shell script."""
    program = ("sh", "-c", program) if isinstance(program, str) else program
    defaults = {"state": str(directory), "cwd": str(directory), "env": dict(os.environ)}
    return Launch(role=role, program=program, **(defaults | fields))


def outcome_of(program, directory, timeout_s=PATIENCE_S, limits=None, **fields):
    return run(launch(program, directory, **fields), timeout_s=timeout_s, limits=limits or Limits())


def wait_until(condition):
    deadline = time.monotonic() + PATIENCE_S
    while not (value := condition()):
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.005)
    return value


def pid_in(path):
    return int(wait_until(lambda: path.exists() and path.read_text().strip()))


def is_gone(pid, within_s=0):
    try:
        pidfd = libc.call("syscall", 434, pid, 0)  # pidfd_open
    except ProcessLookupError:
        return True
    try:
        return bool(select.select([pidfd], [], [], within_s)[0])
    finally:
        os.close(pidfd)


@contextmanager
def host(code, directory, **popen):
    """Python code that uses sideeye as a library, in a process group of its own."""
    preamble = "import os, signal, sys\nfrom tests.process.support import *\nhere = Path.cwd()\n"
    with subprocess.Popen(
        [sys.executable, "-c", preamble + textwrap.dedent(code)],
        cwd=directory,
        env={**os.environ, "PYTHONPATH": str(ROOT)},
        stdout=subprocess.PIPE,
        text=True,
        start_new_session=True,
        **popen,
    ) as process:
        try:
            yield process
        finally:
            process.kill()


def output_of_host(code, directory, **popen):
    with host(code, directory, **popen) as process:
        output = process.communicate(timeout=PATIENCE_S)[0]
    assert process.returncode == 0
    return output


def output_as_nobody(code):
    """Run `code` as an ordinary user, in a directory of that user's."""
    with tempfile.TemporaryDirectory() as directory:
        if os.geteuid() != 0:
            return output_of_host(code, directory)
        os.chown(directory, NOBODY, NOBODY)
        user = {"user": NOBODY, "group": NOBODY, "extra_groups": []}
        readable = ["sh", "-c", 'cd "$0" && "$1" -c "import sideeye"', ROOT, sys.executable]
        need(subprocess.call(readable, cwd="/", **user) == 0, "a checkout that all can read")
        return output_of_host(code, directory, **user)
