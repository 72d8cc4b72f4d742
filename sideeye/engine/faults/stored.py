"""The world that was saved with a case. The operation is not run."""

from __future__ import annotations

from collections.abc import Sequence

from sideeye.engine.budget import Budget
from sideeye.engine.faults.model import FaultModel, Selection, only
from sideeye.engine.order import Order
from sideeye.engine.workspace import Workspace
from sideeye.judge.panel import Judgement
from sideeye.model.case import Case, SavedStates
from sideeye.model.finding import Finding
from sideeye.model.world import World, WorldId


def stored_model(
    order: Order, struck_by: type[FaultModel], case: Case, states: SavedStates, finding: Finding
) -> FaultModel:
    # Only what was printed last tells that the saved final tree is the one that was claimed.
    is_final = struck_by.can_lose_data and states.output == states.final_output
    world = World(
        WorldId(case.point),
        states.crashed,
        len(states.output),
        stdout=states.output,
        claimed=states.success_claimed,
        at_claim=states.final if is_final else None,
        saved_for=case.violation,
    )

    class Stored(FaultModel):
        name = struck_by.name
        saved = finding
        why_live = "it has a judge of its own" if finding.second else None
        confirmed_by = "stored", "on the saved world"

        def candidates(self, budget: Budget) -> Selection:
            return only(world.id)

        def worlds(self, id: WorldId, at: Workspace) -> Sequence[World]:
            return (world,)

        def own_judgement(self, world: World, at: Workspace) -> Judgement | None:
            return struck_by.judge_saved(self, world, at)

    return Stored(order)
