"""Crash again: explore the recovery and the operation from the sound worlds of a first fault."""

from __future__ import annotations

from collections.abc import Callable, Collection, Hashable, Iterator, Sequence
from itertools import chain, zip_longest
from typing import get_args

from msgspec.structs import replace

from sideeye.engine.budget import Budget, coarse_to_fine
from sideeye.engine.examine import Told, examine
from sideeye.engine.faults.crash import Crash
from sideeye.engine.faults.model import FaultModel, LeftOut, Selection, only
from sideeye.engine.faults.power_loss import PowerLoss
from sideeye.engine.judging import open_judging
from sideeye.engine.order import Order
from sideeye.engine.recorder import Recorder
from sideeye.engine.results import Again, Confirmed, Sweep, Way
from sideeye.engine.second_run import DID_NOT_FINISH, First, Restarts, SecondOrder
from sideeye.faults.power_loss.signature import signature
from sideeye.model.finding import SecondRun
from sideeye.model.refusal import Reason, Refusal, Refused
from sideeye.model.world import WorldId

FIRST_WORLDS_MAX = 64
"""For one order and fault. Each costs two recordings and up to four checks."""
_OPS_WORTH_WORKERS = 48
_SERIAL = Way("serial", "it follows a first fault")


class SecondCrashes:
    """For one order."""

    def __init__(
        self,
        order: Order,
        recorder: Recorder,
        facts: Again,
        on_failure: Callable[[Confirmed], None],
    ) -> None:
        self._order, self._at, self._facts = order, recorder.at, facts
        self._restarts, self._on_failure = Restarts(order, recorder), on_failure
        self._runs: list[SecondRun] = []
        for of in get_args(SecondRun):
            if obstacle := self._restarts.obstacle(of, Crash(order)):
                facts.obstacles[of] = obstacle
            else:
                self._runs.append(of)

    def sweeps(
        self,
        outer: Sweep,
        model: FaultModel,
        ids: Sequence[WorldId],
        budget: Budget,
        known: Collection[Told],
    ) -> list[Sweep]:
        """Those that follow one sweep, which judged `ids`. They count under its fault."""
        options = self._order.job.options
        kind = PowerLoss if isinstance(model, PowerLoss) else Crash
        unsound = {judged.id for judged in (*outer.violating, *outer.unjudged)}
        sound = [id for id in ids if id not in unsound]
        ids = _unlike_first(model, sound if self._runs and model.can_crash_again else [])
        own, found, told = Sweep(fault=outer.fault, way=_SERIAL), list[Sweep](), set(known)
        worlds, calls, done = set[Hashable](), set[Hashable](), 0
        is_spent = False
        for id in budget.in_time(outer.fault, ids):
            is_spent = own.worlds + sum(s.worlds for s in found) >= (budget.worlds or float("inf"))
            if is_spent or (len(worlds) >= FIRST_WORLDS_MAX and not options.exhaustive):
                break
            done += 1
            first = self._first(model, id, worlds)
            history: tuple[Hashable, ...] = ()
            for second in self._second_runs(first, own) if first else ():
                history += (second.of, *((signature(op), op.errno) for op in second.recording.ops))
                end = second.at(second.recording.end)
                judgement = second.judge(end, self._at)
                if judgement.violations or judgement.unjudged:
                    found.append(self._examine(Crash(second), only(end.id), told))
                else:
                    own.worlds += 1
                if history not in calls and second.recording.ops and not judgement.violations:
                    calls.add(history)
                    self._facts.explored[second.of] += 1
                    left = budget.of_second_run(own.worlds + sum(s.worlds for s in found))
                    found.append(self._examine(kind(second), left, told))
            if options.fail_fast and any(sweep.failing for sweep in found):
                break
        else:
            is_spent = done < len(ids)
        own.left_out = LeftOut(len(ids) - done, is_spent)
        self._facts.worlds += own.worlds + sum(sweep.worlds for sweep in found)
        return [_under(outer, sweep) for sweep in (*found, own)]

    def _first(self, model: FaultModel, id: WorldId, seen: set[Hashable]) -> First | None:
        """None unless it is new and sound. A live world is made again, and may differ."""
        worlds = model.worlds(id, self._at)
        if isinstance(worlds, Refusal):
            return None
        order, world = self._order, worlds[0]
        if (key := (order.key(world), world.claimed)) in seen:
            return None
        seen.add(key)
        if model.why_live:
            judgement = order.panel.judge(world, order.ask(world, self._at))
        else:
            judgement = order.judge(world, self._at)
        if judgement.violations or judgement.unjudged:
            return None
        self._facts.first_worlds += 1
        return First(model, world)

    def _second_runs(self, first: First, own: Sweep) -> Iterator[SecondOrder]:
        second = None
        for of in self._runs:
            try:
                second = self._restarts.run(of, first, second)
            except Refused as refused:
                refusal = refused.refusal
                if refusal.reason.ends_the_run:
                    raise
                where = f"after the first fault, at call {first.world.id.point}, {refusal.message}"
                # Whether the operation can carry on at all is for the next run to judge.
                if of == "operation" and refusal.reason in DID_NOT_FINISH:
                    self._facts.stuck.append(where)
                else:
                    own.doubts.append(replace(refusal, message=where))
                return
            if second.recording.ops or of == "operation":
                yield second

    def _examine(self, model: FaultModel, chosen: Selection | Budget, told: set[Told]) -> Sweep:
        def select(model: FaultModel) -> Selection:
            return chosen if isinstance(chosen, Selection) else model.select(chosen)

        is_small = isinstance(chosen, Selection) or model.order.recording.end < _OPS_WORTH_WORKERS
        sweep = examine_second(model, select, told, self._on_failure, is_small=is_small)
        told |= {(model.name, *confirmed.group.key) for confirmed in sweep.confirmed}
        return sweep


def examine_second(
    model: FaultModel,
    select: Callable[[FaultModel], Selection],
    known: Collection[Told] = (),
    on_failure: Callable[[Confirmed], None] | None = None,
    *,
    is_small: bool,
) -> Sweep:
    order, forced = model.order, None
    assert isinstance(order, SecondOrder)
    while True:
        with open_judging([model], order.recorder, forced, one_world=is_small) as judging:
            sweep = examine(model, select, judging, known=known, on_failure=on_failure)
        if sweep.distrust is None:
            return sweep
        if forced and forced.name in ("live", sweep.distrust.name):
            step = "make the recovery and the check depend on the state alone"
            doubt = Refusal(Reason.WORLDS_UNJUDGED, sweep.distrust.reason, step)
            return Sweep(fault=model.name, way=forced, doubts=[doubt])
        forced = sweep.distrust
        order.forget_answers()


def _unlike_first(model: FaultModel, ids: Sequence[WorldId]) -> list[WorldId]:
    """One of each kind of world before a second of any, since a torn tail may be a kind of one."""
    kinds: dict[Hashable, list[WorldId]] = {}
    for id in ids:
        struck = tuple(dict.fromkeys(map(signature, model.struck(id))))
        kinds.setdefault((struck, id.midway, bool(id.loss and id.loss.tear)), []).append(id)
    rounds = zip_longest(*map(coarse_to_fine, kinds.values()))
    return [id for id in chain.from_iterable(rounds) if id is not None]


def _under(outer: Sweep, sweep: Sweep) -> Sweep:
    left_out = replace(sweep.left_out, families=outer.left_out.families, partial_families=())
    return replace(sweep, fault=outer.fault, order=outer.order, left_out=left_out, is_second=True)
