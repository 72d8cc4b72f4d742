"""What the faults share that strike a real run, which then goes on and may end in any way."""

from __future__ import annotations

import errno
import signal

from msgspec.structs import replace

from sideeye.engine.faults.model import FaultModel
from sideeye.judge.answers import words_of
from sideeye.model.case import Case
from sideeye.model.finding import Finding, InjectedError
from sideeye.model.recording import Injection, Recording
from sideeye.model.world import World, WorldId


class RunsOn(FaultModel):
    """Each of its ids holds an injection."""

    why_live = "an error is injected into a real run"
    confirmed_by = "live_run", "in a real run"

    def hides_the_fault(self, world: World) -> bool:
        return world.ended

    def locate(self, case: Case, point: int) -> WorldId | None:
        if case.injection is None:
            return None
        injection = replace(case.injection, point=point)
        return WorldId(point, injection=injection, evicted=case.evicted, spot=case.spot)

    def in_case(self, case: Case, world: World) -> Case:
        id = world.id
        return replace(case, injection=id.injection, evicted=id.evicted, spot=id.spot)

    def calls_shown(self, world: World) -> tuple[Recording, World]:
        assert world.run is not None
        point = first_injected(world.run) or world.id.point
        return world.run, replace(world, id=replace(world.id, point=point))

    def in_finding(self, finding: Finding, world: World) -> Finding:
        assert world.run is not None
        injection, outcome = injection_of(world.id), world.run.outcome
        number = injection.signal
        injected = InjectedError(
            error=signal.Signals(number).name if number else errno.errorcode[injection.errno],
            lasting=injection.lasting,
            short_bytes=injection.short_bytes,
            evicted=world.id.evicted,
            exit_code=outcome.exit_code,
            signal=None if outcome.timed_out else outcome.signal,
            operation_output=words_of(outcome),
        )
        return replace(finding, injected=injected)


def injection_of(id: WorldId) -> Injection:
    assert id.injection is not None
    return id.injection


def first_injected(run: Recording) -> int | None:
    return next((point for point, op in enumerate(run.ops, 1) if op.injected), None)
