"""A crash: the process is killed between two calls."""

from __future__ import annotations

from collections.abc import Sequence

from msgspec.structs import replace

from sideeye.engine.budget import Budget
from sideeye.engine.causes import Group, Judged, by_window
from sideeye.engine.faults.live import land
from sideeye.engine.faults.model import FaultModel, Selection, sampled
from sideeye.engine.workspace import Kill, Workspace
from sideeye.model.case import Case
from sideeye.model.recording import Recording
from sideeye.model.refusal import Refusal
from sideeye.model.world import World, WorldId


class Crash(FaultModel):
    name = "crash"
    untested = "process crashes"
    can_lose_data = False
    needs_filesystem = False
    worlds_per_op = 1

    def candidates(self, budget: Budget) -> Selection:
        return sampled(self.name, list(map(WorldId, range(1, self.order.recording.end))), budget)

    def worlds(self, id: WorldId, at: Workspace) -> Sequence[World] | Refusal:
        return (self.order.at(id.point),)

    def live_twin(self) -> FaultModel | None:
        return RealKill(self.order)

    def group(self, failing: Sequence[Judged], fixed_names: set[bytes]) -> list[Group]:
        return by_window(self.order.recording, failing, fixed_names)


class RealKill(Crash):
    why_live = "the program is really killed"
    confirmed_by = "real_kill", "by really killing the program there"

    def worlds(self, id: WorldId, at: Workspace) -> Sequence[World] | Refusal:
        world = land(self, id, Kill, at, struck=lambda run: run.killed_before is not None)
        return world if isinstance(world, Refusal) else (world,)

    def live_twin(self) -> None:
        return None

    def in_case(self, case: Case, world: World) -> Case:
        return replace(case, live=True)

    def calls_shown(self, world: World) -> tuple[Recording, World]:
        # A killed run numbers its new inodes its own way; the recorded ops speak of this tree.
        return self.order.recording, self.order.at(world.id.point)
