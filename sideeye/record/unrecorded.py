"""Trace a command for what it does outside the state, and keep no op and no data."""

from __future__ import annotations

import os
from collections.abc import Callable

from sideeye.model.command import Launch, Outcome
from sideeye.model.content import BytesSource
from sideeye.model.tree import Tree
from sideeye.native.journal import Changing, Waiting
from sideeye.native.supervisor import Instructions, open_memory_file
from sideeye.process.program import unstartable
from sideeye.record.outside import OutsideWorld
from sideeye.record.session import Session
from sideeye.record.transcript import Handlers, Transcript


def trace_unrecorded(
    launch: Launch,
    instructions: Instructions,
    on_change: Callable[[Changing, OutsideWorld], None] | None = None,
) -> tuple[Outcome, Transcript]:
    """The instructions name no inodes, so no call is an op."""
    transcript = Transcript(launch, Tree.from_files({}), BytesSource(b""), output_bytes=0)
    with (
        open(_memory_file(launch), "rb", buffering=0) as journal,
        open(os.devnull, "wb", buffering=0) as no_data,
        Session(launch, instructions, journal.fileno(), no_data.fileno()) as session,
    ):
        answers: Handlers = {Waiting: lambda _: session.answer()}
        if on_change is not None:
            answers[Changing] = lambda changing: on_change(changing, transcript.outside)
        for batch in session.batches():
            transcript.take(batch, answers)
        if transcript.refusal is not None:
            raise transcript.refusal
        return session.outcome(transcript.ended, transcript.processes.leftovers), transcript


def _memory_file(launch: Launch) -> int:
    try:
        return open_memory_file()
    except OSError as error:
        raise unstartable(launch, error) from error
