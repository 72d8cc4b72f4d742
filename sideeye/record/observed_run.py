"""Run a check or a view under the observer."""

from __future__ import annotations

import os

from sideeye.model.command import Launch
from sideeye.model.footprint import Observed
from sideeye.model.guard import Change, Trespass
from sideeye.model.options import Limits
from sideeye.model.refusal import Refused
from sideeye.native.journal import Changing
from sideeye.native.supervisor import Instructions, State, Watch
from sideeye.process.orphan import is_orphaned
from sideeye.record.guard import Trespassed
from sideeye.record.observer import Observer
from sideeye.record.outside import OutsideWorld
from sideeye.record.unrecorded import trace_unrecorded


def run_observed(
    launch: Launch, timeout_s: float, limits: Limits, *, grace_s: float
) -> Observed | None:
    """None if it cannot be traced, its reads cannot be seen, or it runs out of time.

    Nothing saves an arrival here, so the command is stopped in front of one.
    """

    def stop(changing: Changing, outside: OutsideWorld) -> None:
        may_come_in = changing.change in (Change.MOVE_IN, Change.LINK)
        is_move = may_come_in and not outside.was_made_by_run(changing.path)
        if is_move or changing.change is Change.UNSEEN:
            raise Trespassed(Trespass(changing.path, changing.change))

    observer = Observer(launch)
    instructions = Instructions(
        timeout_s=timeout_s,
        grace_s=grace_s,
        limits=limits,
        watch=Watch.OPENS,
        state=State(directories=[os.fsencode(os.path.realpath(launch.state))]),
        observer=observer,
        keeps_environment=True,
    )
    try:
        outcome, _ = trace_unrecorded(launch, instructions, stop)
    except Trespassed:
        return None
    except Refused as refused:
        if is_orphaned(refused):
            raise
        return None
    footprint = observer.footprint()
    return Observed(outcome, footprint) if footprint and not outcome.timed_out else None
