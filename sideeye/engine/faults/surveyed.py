"""Faults that strike calls which the recording lacks, so that they need a run of their own."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import ClassVar

from msgspec import Struct

from sideeye.engine.faults.live import land, struck_run
from sideeye.engine.faults.runs_on import RunsOn
from sideeye.engine.workspace import Workspace
from sideeye.faults.spots import spots
from sideeye.judge.answers import ending
from sideeye.model.case import Case
from sideeye.model.op import Op
from sideeye.model.recording import Injection, Recording
from sideeye.model.refusal import Reason, Refusal
from sideeye.model.text import shown
from sideeye.model.world import Spot, World, WorldId


class Survey(Struct, frozen=True):
    run: Recording
    spots: list[Spot]
    """One for each op."""
    points: dict[Spot, int]


class Surveyed(RunsOn):
    """A world's `spot` is a call of the survey. Its point is where that lies in the recording."""

    needs_filesystem = False
    surveying: ClassVar[Injection]
    """What makes a run the survey."""
    _survey: Survey | None = None

    @property
    def survey(self) -> Survey:
        assert self._survey is not None
        return self._survey

    def prepare(self, at: Workspace) -> Refusal | None:
        if self._survey is not None:
            return None
        run = struck_run(self.order, self.surveying, at)
        if isinstance(run, Refusal):
            return run
        if run.outcome.timed_out:
            message = f"the operation, run live for {self.name}, {ending(run.outcome)}"
            return Refusal(Reason.CHILD_TIMED_OUT, message, "raise --world-timeout, if it is slow")
        if refusal := self.objection(run):
            return refusal
        found = spots(run)
        self._survey = Survey(run, found, {spot: point for point, spot in enumerate(found, 1)})
        return None

    def other_calls(self) -> Sequence[Op]:
        return self.survey.run.ops

    def objection(self, run: Recording) -> Refusal | None:
        """Why that run cannot serve as the survey."""
        return None

    def struck(self, id: WorldId) -> Iterable[Op]:
        point = self.point_shown(id)
        return self.survey.run.ops[point - 1 : point]

    def printed_at(self, id: WorldId) -> int:
        return self.survey.run.output_size_at(self.point_shown(id))

    def point_shown(self, id: WorldId) -> int:
        return self.survey.points[id.spot] if id.spot else id.point

    def locate(self, case: Case, point: int) -> WorldId | None:
        if case.spot and self._survey and case.spot not in self._survey.points:
            return None
        return super().locate(case, point)

    def landed(
        self,
        id: WorldId,
        strike_at: Callable[[int], Injection],
        at: Workspace,
        struck: Callable[[Recording], bool],
    ) -> Sequence[World] | Refusal:
        """A worker makes a survey of its own, which may lack the call."""
        if refusal := self.prepare(at):
            return refusal
        if id.spot and id.spot not in self.survey.points:
            message = f"this run made no such {id.spot.kind} of {shown(id.spot.path or 'a file')}"
            return Refusal(Reason.KILL_DID_NOT_LAND, message, "pin what varies between runs")
        guide = self.survey.run, self.point_shown(id)
        world = land(self, id, strike_at, at, struck=struck, guide=guide)
        return world if isinstance(world, Refusal) else (world,)
