"""Trace a check or a view, to learn what it touches outside the state."""

from __future__ import annotations

import os
from collections.abc import Collection

from msgspec.structs import replace

from sideeye.model.command import LISTING, Excursion, Launch
from sideeye.model.guard import Change, Trespass
from sideeye.model.options import Limits
from sideeye.native.journal import Changing
from sideeye.native.supervisor import Instructions, State, Watch
from sideeye.record.guard import OnChange, Trespassed
from sideeye.record.outside import OutsideWorld
from sideeye.record.session import GRACE_S
from sideeye.record.unrecorded import trace_unrecorded

_ANYTHING = b"/"
"""Stands for the changes of a process that cannot be traced."""


def excursion_unless_moving(
    launch: Launch, timeout_s: float, limits: Limits, admitted: Collection[bytes]
) -> Excursion | Trespass:
    """Stops the command before it moves an older entry into the state, but for those admitted."""
    linked: set[bytes] = set()

    def stop(changing: Changing, outside: OutsideWorld) -> None:
        path, change = changing.path, changing.change
        if change is Change.LINK:
            linked.add(path)
        is_move = change is Change.MOVE_IN or (change is Change.NAME and path in linked)
        if is_move and path not in admitted and not outside.was_made_by_run(path):
            raise Trespassed(Trespass(path, change))

    try:
        return excursion(launch, timeout_s=timeout_s, limits=limits, on_change=stop)
    except Trespassed as stopped:
        return stopped.trespass


def excursion(
    launch: Launch, *, timeout_s: float, limits: Limits, on_change: OnChange | None = None
) -> Excursion:
    """Devices, /proc, /sys, __pycache__, the file in SIDEEYE_OUTPUT and the state do not count."""
    instructions = Instructions(timeout_s=timeout_s, grace_s=GRACE_S, limits=limits, excursion=True)
    if on_change is not None:
        state = State(directories=[os.fsencode(os.path.realpath(launch.state))])
        instructions = replace(instructions, watch=Watch.RECORDING, state=state)
    outcome, transcript = trace_unrecorded(launch, instructions, on_change)
    outside = transcript.outside
    # An interpreter lists its working directory in search of modules.
    of_cwd = {os.path.join(os.fsencode(os.path.realpath(launch.cwd)), LISTING)}
    return Excursion(
        outcome=outcome,
        named=outside.named - of_cwd,
        read=outside.looked_at - of_cwd,
        changed=outside.changed | ({_ANYTHING} if transcript.has_hidden_process else set()),
        ports=frozenset(outside.ports),
        names_output=outside.names_output,
    )
