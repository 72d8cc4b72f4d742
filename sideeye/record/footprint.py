"""Trace a check or a view, to learn what it touches outside the state."""

from __future__ import annotations

from sideeye.model.command import Footprint, Launch
from sideeye.model.options import Limits
from sideeye.native.supervisor import Instructions
from sideeye.record.session import GRACE_S
from sideeye.record.unrecorded import trace_unrecorded

_ANYTHING = b"/"
"""Stands for the changes of a process that cannot be traced."""


def footprint(launch: Launch, *, timeout_s: float, limits: Limits) -> Footprint:
    """Devices, /proc, /sys, __pycache__, the file in SIDEEYE_OUTPUT and the state do not count."""
    instructions = Instructions(timeout_s=timeout_s, grace_s=GRACE_S, limits=limits, footprint=True)
    outcome, transcript = trace_unrecorded(launch, instructions)
    outside = transcript.outside
    return Footprint(
        outcome=outcome,
        named=outside.named,
        changed=outside.changed | ({_ANYTHING} if transcript.has_hidden_process else set()),
        ports=frozenset(outside.ports),
    )
