"""A real state directory, and short ways to record commands in it."""

import ctypes
import errno
import os
import subprocess
import sys
import time
import traceback
from contextlib import contextmanager
from pathlib import Path

import pytest

from sideeye.model.command import Launch
from sideeye.model.options import Limits
from sideeye.model.refusal import Refused
from sideeye.record.accounting import account
from sideeye.record.tracer import record
from sideeye.state.site.site import Site
from sideeye.state.store.store import Store
from tests.support.needs import need, need_program, need_root

NOBODY = 65534
PROGRAMS = Path(__file__).parent / "programs"


class Bench:
    """Commands run in `top`, and the state is `top/state`."""

    def __init__(self, top):
        self.top = top.resolve()
        self.state = self.top / "state"
        self.state.mkdir(exist_ok=True)
        self.store = Store(str(self.top / "store"))
        self.site = Site(str(self.state), self.store, Limits())
        self.initial = None

    def launch(self, program, role="operation", stdin=None, **env):
        """A string is a shell script."""
        if isinstance(program, str):
            program = ["sh", "-ec", program]
        return Launch(
            role=role,
            program=program if callable(program) else tuple(map(str, program)),
            state=str(self.state),
            cwd=str(self.top),
            env={
                "PATH": "/usr/local/bin:/usr/bin:/bin:" + os.environ["PATH"],
                "HOME": str(self.top),
                **env,
            },
            stdin=stdin,
        )

    def trace(self, program, **options):
        """Every run starts from the state as it was at the first."""
        if self.initial is None:
            self.initial = self.site.scan()
        self.site.show(self.initial, stable_order=True)
        launch = program if isinstance(program, Launch) else self.launch(program)
        options = {"timeout_s": 120, "limits": Limits(), **options}
        return record(launch, self.site, self.initial, self.store, **options)

    def record(self, program, **options):
        """Trace a command that must succeed and be fully accounted for."""
        recording = self.trace(program, **options)
        assert recording.outcome.succeeded, recording.outcome
        account(recording, self.site)
        return recording


def summary(recording):
    """Each op as a line: its kind, its paths and, if it failed, its errno's name."""
    return [
        " ".join(
            [op.kind.value, *(os.fsdecode(path) or "." for path in op.paths)]
            + ([errno.errorcode[op.errno]] if op.errno else [])
        )
        for op in recording.ops
    ]


def effects_of(op):
    return [type(effect).__name__ for effect in op.effects]


def in_child(function, *, forbidden=(), library=None, owner_of=None):
    """Run in a forked child, which lacks those calls, or is an ordinary user in that directory."""
    pid = os.fork()
    if pid:
        assert os.waitpid(pid, 0)[1] == 0, "the child failed; its traceback is on stderr"
        return
    try:
        for call in forbidden:
            ctypes.CDLL(str(library)).forbid(call.encode())
        if owner_of is not None and os.geteuid() == 0:
            os.chown(owner_of, NOBODY, NOBODY)
            os.setgroups([])
            os.setgid(NOBODY)
            os.setuid(NOBODY)
        function()
        os._exit(0)
    except BaseException:
        traceback.print_exc(file=sys.__stderr__)
    finally:
        os._exit(1)


@contextmanager
def mounted(filesystem, directory):
    need_root()
    need_program(f"mkfs.{filesystem}")
    image, top = directory / "image", directory / "mounted"
    top.mkdir()
    with open(image, "wb") as file:
        file.truncate(320 << 20)
    subprocess.run([f"mkfs.{filesystem}", "-q", image], check=True, capture_output=True)
    need(subprocess.call(["mount", "-o", "loop", image, top]) == 0, f"a loop mount of {filesystem}")
    try:
        (top / "source").write_bytes(bytes(range(256)) * 32)
        yield Bench(top)
    finally:
        subprocess.run(["umount", "--lazy", top], check=True)
        image.unlink()


def refusal_of(function, *arguments, **options):
    with pytest.raises(Refused) as caught:
        function(*arguments, **options)
    return caught.value.refusal


def wait_until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.005)


def is_dead(pid):
    try:
        return "\nState:\tZ" in Path(f"/proc/{pid}/status").read_text()
    except (FileNotFoundError, ProcessLookupError):
        return True
