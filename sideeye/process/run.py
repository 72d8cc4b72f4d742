"""Run one command, contained."""

from __future__ import annotations

from sideeye.model.command import Launch, Outcome
from sideeye.model.options import Limits
from sideeye.process.executor import Executor
from sideeye.process.guardian import Handler
from sideeye.process.helper import Helper

_GRACE_S = 0.5


def run(launch: Launch, *, timeout_s: float, limits: Limits) -> Outcome:
    """All that the command started is dead on return, on an exception, and if sideeye is killed."""

    def start() -> Handler:
        return lambda _: Executor(limits, grace_s=_GRACE_S).run(launch, timeout_s=timeout_s)

    with Helper(f"the process that runs the {launch.role}", start) as helper:
        outcome: Outcome = helper.call(None)
    return outcome
