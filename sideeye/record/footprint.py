"""Trace a check or a view, to learn what it touches outside the state."""

from __future__ import annotations

import os

from sideeye.model.command import Footprint, Launch
from sideeye.model.content import BytesSource
from sideeye.model.options import Limits
from sideeye.model.tree import Tree
from sideeye.native.supervisor import Instructions, open_memory_file
from sideeye.process.program import unstartable
from sideeye.record.session import GRACE_S, Session
from sideeye.record.transcript import Transcript

_ANYTHING = b"/"
"""Stands for the changes of a process that cannot be traced."""


def footprint(launch: Launch, *, timeout_s: float, limits: Limits) -> Footprint:
    """Devices, /proc, /sys, __pycache__, the file in SIDEEYE_OUTPUT and the state do not count."""
    instructions = Instructions(timeout_s=timeout_s, grace_s=GRACE_S, limits=limits, footprint=True)
    # The supervisor is told of no state, so it records no op and no data.
    transcript = Transcript(launch, Tree.from_files({}), BytesSource(b""), output_bytes=0)
    with (
        open(_memory_file(launch), "rb", buffering=0) as journal,
        open(os.devnull, "wb", buffering=0) as no_data,
        Session(launch, instructions, journal.fileno(), no_data.fileno()) as session,
    ):
        for batch in session.batches():
            transcript.take(batch)
        if transcript.refusal is not None:
            raise transcript.refusal
        outcome = session.outcome(transcript.ended, transcript.processes.leftovers)
    outside = transcript.outside
    return Footprint(
        outcome=outcome,
        named=outside.named,
        changed=outside.changed | ({_ANYTHING} if transcript.has_hidden_process else set()),
        ports=frozenset(outside.ports),
    )


def _memory_file(launch: Launch) -> int:
    try:
        return open_memory_file()
    except OSError as error:
        raise unstartable(launch, error) from error
