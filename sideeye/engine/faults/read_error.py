"""A failed read: an open, read, stat or listing in the state fails, and the program runs on."""

from __future__ import annotations

import os
from collections.abc import Sequence
from itertools import accumulate

from msgspec.structs import replace

from sideeye.diagnose.after_fault import after_failed_read
from sideeye.engine.budget import Budget
from sideeye.engine.faults.model import LeftOut, Selection, sampled
from sideeye.engine.faults.runs_on import first_injected, injection_of
from sideeye.engine.faults.surveyed import Surveyed
from sideeye.engine.workspace import Workspace
from sideeye.faults.reads import LIKE_READS_MAX, errors_of, thinned
from sideeye.judge.answers import ending_with_words
from sideeye.model.finding import Finding
from sideeye.model.op import READ_KINDS
from sideeye.model.recording import Injection, Recording
from sideeye.model.refusal import Reason, Refusal
from sideeye.model.text import counted, listed
from sideeye.model.world import World, WorldId


class ReadError(Surveyed):
    """Its survey is a whole run in which reads count as ops."""

    name = "read-error"
    untested = "a failed read"
    surveying = Injection(point=0, errno=0, into="reads")

    def objection(self, run: Recording) -> Refusal | None:
        if run.outcome.exit_code == self.order.job.plan.define.expected_status:
            return None
        message = f"run again to find its reads, the operation {ending_with_words(run.outcome)}"
        step = "keep all that it remembers between runs inside the state"
        return Refusal(Reason.RECORDING_RUN_FAILED, message, step)

    def candidates(self, budget: Budget) -> Selection:
        ops, end = self.survey.run.ops, self.order.recording.end
        changes = list(accumulate(op.kind not in READ_KINDS for op in ops))

        def id_of(read: int, error: int = 0, lasting: bool = False) -> WorldId:
            point = min(changes[read - 1] + 1, end)
            injection = replace(self.surveying, point=point, errno=error, lasting=lasting)
            return WorldId(point, injection=injection, spot=self.survey.spots[read - 1])

        reads = [point for point, op in enumerate(ops, 1) if op.kind in READ_KINDS]
        reads = [point for point in reads if self.is_aimed(id_of(point))]
        chosen = thinned(ops, reads)
        ids = [
            id_of(point, error, lasting)
            for point in chosen
            for error in errors_of(ops[point - 1])
            for lasting in (False, True)
        ]
        selection, spared = sampled(self.name, ids, budget), set(reads).difference(chosen)
        if not spared:
            return selection
        note = (
            f"{counted(len(spared), 'read')} of "
            f"{listed(sorted({ops[point - 1].path or b'.' for point in spared}))}: of like reads, "
            f"only the first, the last and {LIKE_READS_MAX - 2} between them were failed"
        )

        def left_out(done: int) -> LeftOut:
            return replace(selection.left_out(done), notes=(note,))

        return replace(selection, left_out=left_out)

    def worlds(self, id: WorldId, at: Workspace) -> Sequence[World] | Refusal:
        def struck(run: Recording) -> bool:
            return first_injected(run) is not None

        return self.landed(id, lambda point: replace(injection_of(id), point=point), at, struck)

    def opening(self, id: WorldId, damaged: bytes | None) -> tuple[str, bytes | None]:
        read = os.fsencode(id.spot.path) if id.spot and id.spot.path else None
        return "failed read", damaged or read

    def strike_shown(self, world: World) -> Injection:
        return replace(injection_of(world.id), point=self.calls_shown(world)[1].id.point)

    def in_finding(self, finding: Finding, world: World) -> Finding:
        assert world.run is not None
        diagnosis = after_failed_read(finding, world.run, ended=world.ended)
        finding = super().in_finding(finding, world)
        return replace(finding, diagnosis=diagnosis, recorded_point=world.id.point)
