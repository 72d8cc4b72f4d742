"""Ctrl-C, or a service manager's SIGTERM: the signal arrives during a call, and handlers run."""

from __future__ import annotations

import signal
from collections.abc import Iterable, Sequence

from msgspec.structs import replace

from sideeye.diagnose.after_fault import after_signal
from sideeye.diagnose.calls import describe_call
from sideeye.engine.budget import Budget
from sideeye.engine.faults.live import land
from sideeye.engine.faults.model import Selection, sampled
from sideeye.engine.faults.runs_on import RunsOn, first_injected, injection_of
from sideeye.engine.workspace import Workspace
from sideeye.model.finding import Finding
from sideeye.model.op import Op, OpKind
from sideeye.model.recording import Injection, Recording
from sideeye.model.refusal import Refusal
from sideeye.model.text import listed
from sideeye.model.world import World, WorldId


class Interrupt(RunsOn):
    """A world's point is the one after the call during which the signal arrives."""

    name = "interrupt"
    untested = "a signal that is handled"
    needs_filesystem = False
    worlds_per_op = 2
    why_live = "a signal is sent to a real run"

    def candidates(self, budget: Budget) -> Selection:
        ids = [
            WorldId(point, injection=Injection(point=point, errno=0, signal=int(number)))
            for point, op in enumerate(self.order.recording.ops, 2)
            if op.kind is not OpKind.STORE
            for number in (signal.SIGINT, signal.SIGTERM)
        ]
        return sampled(self.name, ids, budget)

    def struck(self, id: WorldId) -> Iterable[Op]:
        return self.order.recording.ops[max(0, id.point - 2) : id.point]

    def worlds(self, id: WorldId, at: Workspace) -> Sequence[World] | Refusal:
        world = land(
            self,
            id,
            lambda point: self._sent(id, during=point - 1),
            at,
            struck=lambda run: first_injected(run) is not None,
            may_hang=True,
        )
        return world if isinstance(world, Refusal) else (world,)

    def remark(self, world: World) -> str | None:
        assert world.run is not None
        outcome, name = world.run.outcome, signal.Signals(injection_of(world.id).signal).name
        if outcome.timed_out:
            return f"the operation ({self.order.job.describe('operation')}) {_never_ends(name)}"
        if outcome.leftovers and not self.order.recording.outcome.leftovers:
            programs = sorted({each.rpartition(" (pid")[0] for each in outcome.leftovers})
            return f"{listed(programs)} {_never_ends(name)}"
        return None

    def calls_shown(self, world: World) -> tuple[Recording, World]:
        run, during = super().calls_shown(world)
        return run, replace(during, id=replace(world.id, point=during.id.point + 1))

    def strike_shown(self, world: World) -> Injection:
        return self._sent(world.id, during=super().calls_shown(world)[1].id.point)

    def in_finding(self, finding: Finding, world: World) -> Finding:
        finding, run = super().in_finding(finding, world), world.run
        assert run is not None and finding.injected is not None
        during = finding.crash_point - 1
        # The call itself went as usual.
        whole = describe_call(during, replace(run.ops[during - 1], injected=False))
        return replace(
            finding,
            calls=tuple(whole if call.point == during else call for call in finding.calls),
            diagnosis=after_signal(finding, self.order.recording, run, finding.injected.error),
        )

    def _sent(self, id: WorldId, *, during: int) -> Injection:
        """A script may die at once and leave its child to finish, or to clean up."""
        healthy = self.order.recording.outcome
        grace_s = self.order.job.world_timeout_s(healthy.seconds)
        if healthy.leftovers:  # It would always be sat out.
            grace_s = 2 * healthy.seconds
        return replace(injection_of(id), point=during, grace_s=grace_s)


def _never_ends(signal_name: str) -> str:
    return f"does not end after {signal_name}, and was killed"
