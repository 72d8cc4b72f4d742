"""A full disk and an I/O error: one call of a real run fails, and the program runs on."""

from __future__ import annotations

import errno
from collections.abc import Sequence
from typing import ClassVar, Literal

from msgspec.structs import replace

from sideeye.diagnose.space import fits_in_freed_space
from sideeye.engine.budget import Budget
from sideeye.engine.faults.live import land
from sideeye.engine.faults.model import FaultModel, Selection, sampled
from sideeye.engine.workspace import Workspace
from sideeye.judge.answers import words_of
from sideeye.model.case import Case
from sideeye.model.finding import Finding, InjectedError
from sideeye.model.recording import Recording
from sideeye.model.refusal import Refusal
from sideeye.model.world import World, WorldId


class _Injected(FaultModel):
    name: ClassVar[Literal["disk-full", "io-error"]]
    why_live = "an error is injected into a real run"
    confirmed_by = "live_run", "in a real run"

    def candidates(self, budget: Budget) -> Selection:
        from sideeye.faults.errors import injections

        found = injections(self.order.recording, self.name, self.order.job.plan.define.filesystem)
        return sampled(self.name, [WorldId(each.point, injection=each) for each in found], budget)

    def worlds(self, id: WorldId, at: Workspace) -> Sequence[World] | Refusal:
        """Two after a failed sync: before the kernel forgets the dropped data, and after."""
        from sideeye.faults.errors import evicted_tree

        injection = id.injection
        assert injection is not None
        world = land(
            self,
            replace(id, evicted=False),
            lambda point: replace(injection, point=point),
            at,
            struck=lambda run: any(op.injected for op in run.ops),
        )
        if isinstance(world, Refusal):
            return world
        assert world.run is not None
        tree = evicted_tree(world.run, self.order.job.plan.define.filesystem)
        if tree is None:
            return (world,)
        evicted = replace(world, id=replace(id, evicted=True), tree=tree)
        return (evicted, world) if id.evicted else (world, evicted)

    def hides_the_fault(self, world: World) -> bool:
        return world.ended

    def locate(self, case: Case, point: int) -> WorldId | None:
        if case.injection is None:
            return None
        return WorldId(point, injection=replace(case.injection, point=point), evicted=case.evicted)

    def in_case(self, case: Case, world: World) -> Case:
        return replace(case, injection=world.id.injection, evicted=world.id.evicted)

    def calls_shown(self, world: World) -> tuple[Recording, World]:
        assert world.run is not None
        struck = (point for point, op in enumerate(world.run.ops, 1) if op.injected)
        return world.run, replace(world, id=replace(world.id, point=next(struck, world.id.point)))

    def in_finding(self, finding: Finding, world: World) -> Finding:
        assert world.run is not None and world.id.injection is not None
        injection, outcome = world.id.injection, world.run.outcome
        injected = InjectedError(
            error=errno.errorcode[injection.errno],
            lasting=injection.lasting,
            short_bytes=injection.short_bytes,
            evicted=world.id.evicted,
            exit_code=outcome.exit_code,
            signal=outcome.signal,
            operation_output=words_of(outcome),
        )
        return replace(finding, injected=injected)


class DiskFull(_Injected):
    name = "disk-full"
    untested = "a full disk"

    def in_finding(self, finding: Finding, world: World) -> Finding:
        finding = super().in_finding(finding, world)
        if fits_in_freed_space(self.order.recording, world.id.point):
            hint = "This needs another writer to take the space that the program has just freed."
            return replace(finding, hint=hint)
        return finding


class IoError(_Injected):
    name = "io-error"
    untested = "I/O errors"
