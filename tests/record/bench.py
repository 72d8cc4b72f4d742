"""A real state directory, and short ways to record commands in it."""

import errno
import os

from sideeye.model.command import Launch
from sideeye.model.options import Limits
from sideeye.record.accounting import account
from sideeye.record.tracer import record
from sideeye.state.site import Site
from sideeye.state.store import Store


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
            env={"PATH": os.environ["PATH"], "HOME": str(self.top), **env},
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
