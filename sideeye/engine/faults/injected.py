"""A full disk and an I/O error: one call of a real run fails, and the program runs on."""

from __future__ import annotations

from collections.abc import Sequence
from typing import ClassVar, Literal

from msgspec.structs import replace

from sideeye.diagnose.space import fits_in_freed_space
from sideeye.engine.budget import Budget
from sideeye.engine.faults.live import land
from sideeye.engine.faults.model import Selection, sampled
from sideeye.engine.faults.read_error import ReadError
from sideeye.engine.faults.runs_on import RunsOn, injection_of
from sideeye.engine.workspace import Workspace
from sideeye.model.finding import Finding
from sideeye.model.refusal import Refusal
from sideeye.model.world import World, WorldId


class _Injected(RunsOn):
    name: ClassVar[Literal["disk-full", "io-error"]]

    def candidates(self, budget: Budget) -> Selection:
        from sideeye.faults.errors import injections

        found = injections(self.order.recording, self.name, self.order.job.plan.define.filesystem)
        return sampled(self.name, [WorldId(each.point, injection=each) for each in found], budget)

    def worlds(self, id: WorldId, at: Workspace) -> Sequence[World] | Refusal:
        """Two after a failed sync: before the kernel forgets the dropped data, and after."""
        from sideeye.faults.errors import evicted_tree

        injection = injection_of(id)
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

    def candidates(self, budget: Budget) -> Selection:
        chosen = super().candidates(budget)
        if ReadError.name in self.order.job.plan.faults:
            return chosen
        notes = ("errors on reading: I/O errors struck only writes, syncs and other changes",)
        return replace(chosen, left_out=lambda done: replace(chosen.left_out(done), notes=notes))
