"""Judge the worlds of one order under one fault."""

from __future__ import annotations

from collections import deque
from collections.abc import Iterable, Iterator, Sequence

from msgspec import Struct
from msgspec.structs import replace

from sideeye.engine.live import Judged, judge_live, settle_doubts
from sideeye.engine.order import WorldKey
from sideeye.engine.sample import Budget
from sideeye.engine.ways import Judging, Way
from sideeye.judge.answers import Answers
from sideeye.judge.judges import Judgement
from sideeye.model.define import Fault
from sideeye.model.options import POWER_LOSS_WORLDS_DEFAULT
from sideeye.model.refusal import Reason, Refusal
from sideeye.model.world import World, WorldId


class Sweep(Struct, kw_only=True):
    fault: Fault
    way: Way
    worlds: int = 0
    skipped: int = 0
    cut_short: bool = False
    """A limit of the user's, not the default budget, left worlds out."""
    failing: list[Judged] = []
    unjudged: list[Judged] = []
    passed_points: set[int] = set()
    """Kept only for the timeline."""
    errors_unreported: list[WorldId] = []
    output_capped: bool = False
    families: tuple[str, ...] = ()
    partial_families: tuple[str, ...] = ()

    def add(self, judged: Judged) -> None:
        if judged.judgement.violations:
            self.failing.append(judged)
        elif judged.judgement.unjudged:
            self.unjudged.append(judged)


def sweep(judging: Judging, fault: Fault, budget: Budget) -> Sweep:
    if fault == "crash":
        return _sweep_crash(judging, budget)
    if fault == "power-loss":
        return _sweep_power_loss(judging, budget)
    return _sweep_errors(judging, fault, budget)


def _sweep_crash(judging: Judging, budget: Budget) -> Sweep:
    order, found = judging.order, Sweep(fault="crash", way=judging.way)
    ours = budget.share(range(1, order.recording.end))
    points, total = budget.choose("crash", ours)
    ids = map(WorldId, points)
    if found.way.name == "live":
        _collect_live(judging, found, ids, total)
    else:
        _collect(judging, found, _derived(judging, map(order.world, ids)), total)
    found.skipped = len(ours) - found.worlds
    found.cut_short = found.skipped > 0
    found.failing.sort(key=lambda judged: judged.id.point)
    return found


def _sweep_power_loss(judging: Judging, budget: Budget) -> Sweep:
    order, max_worlds = judging.order, judging.order.run.options.max_worlds
    if reason := judging.derived_worlds_mislead:
        refusal = Refusal(
            Reason.WORLDS_UNJUDGED,
            f"power-loss worlds exist only as derived ones, and those cannot be trusted: {reason}",
            "move all that the check depends on into the state, for example through env",
        )
        unjudged = [Judged(WorldId(order.recording.end), Judgement(unjudged=refusal))]
        return Sweep(fault="power-loss", way=judging.way, unjudged=unjudged)
    found = Sweep(fault="power-loss", way=judging.derived_way)
    most = POWER_LOSS_WORLDS_DEFAULT if budget.worlds is None else max(1, budget.worlds)
    offered = 0

    def our_worlds() -> Iterator[World]:
        nonlocal offered
        for position, world in enumerate(order.power_loss.worlds(most)):
            if budget.is_ours(position):
                offered += 1
                yield world

    worlds = our_worlds()
    _collect(judging, found, _derived(judging, budget.in_time("power-loss", worlds)), None)
    deque(worlds, maxlen=0)
    power_loss = order.power_loss
    over_budget = power_loss.skipped if budget.is_ours(0) else 0
    found.skipped = offered - found.worlds + over_budget
    found.families, found.partial_families = power_loss.families, power_loss.partial_families
    if offered > found.worlds:
        found.families, found.partial_families = (), found.families + found.partial_families
    found.cut_short = offered > found.worlds or (
        over_budget > 0 and max_worlds is not None and max_worlds < POWER_LOSS_WORLDS_DEFAULT
    )
    return found


def _sweep_errors(judging: Judging, fault: Fault, budget: Budget) -> Sweep:
    from sideeye.faults.errors import injections

    assert fault in ("disk-full", "io-error")
    order = judging.order
    found = Sweep(fault=fault, way=Way("live", "an error is injected into a real run"))
    ours = budget.share(injections(order.recording, fault, order.plan.define.filesystem))
    chosen, total = budget.choose(fault, ours)
    runs = _collect_live(judging, found, (WorldId(i.point, injection=i) for i in chosen), total)
    found.skipped = len(ours) - runs
    found.cut_short = found.skipped > 0
    found.failing.sort(key=lambda judged: judged.id.point)
    return found


def _collect(judging: Judging, found: Sweep, judged: Iterable[Judged], total: int | None) -> None:
    run = judging.order.run
    stage = f"{found.fault} worlds"
    for each in judged:
        found.worlds += 1
        found.add(each)
        judgement = each.judgement
        for answer in judgement.answers.given.values():
            found.output_capped |= answer.capped
        if each.error_unreported:
            found.errors_unreported.append(each.id)
        if run.options._timeline and not judgement.violations and not judgement.unjudged:
            found.passed_points.add(each.id.point)
        run.progress(stage, found.worlds if total is None else min(found.worlds, total), total)
        if judgement.violations and run.options.fail_fast:
            break
        if judgement.unjudged and judgement.unjudged.reason is Reason.KILL_DID_NOT_LAND:
            break


def _collect_live(judging: Judging, found: Sweep, ids: Iterable[WorldId], total: int) -> int:
    """Returns how many runs were made; one run may leave two worlds."""
    order, runs, causes = judging.order, 0, set()
    fail_fast = order.run.options.fail_fast

    def worlds() -> Iterator[Judged]:
        nonlocal runs
        for of_one_run in judging.live(ids):
            runs += 1
            for judged in _alone_if_slow(judging, of_one_run):
                # A scene holds a whole recording; keep one for each thing that goes wrong.
                cause = tuple(
                    (v.rule, v.path, v.unknown_value) for v in judged.judgement.violations
                )
                if not cause or cause in causes:
                    judged = replace(judged, scene=None)
                causes.add(cause)
                yield settle_doubts(order, judging.recorder, [judged])[0] if fail_fast else judged

    _collect(judging, found, worlds(), total)
    if not fail_fast:
        suspects, found.failing = found.failing, []
        for judged in settle_doubts(order, judging.recorder, suspects):
            found.add(judged)
    return runs


def _alone_if_slow(judging: Judging, of_one_run: Sequence[Judged]) -> Sequence[Judged]:
    refusals = [judged.judgement.unjudged for judged in of_one_run]
    if judging.ran_live_in_workers and any(refusals):
        return judge_live(judging.order, of_one_run[0].id)
    return of_one_run


def _derived(judging: Judging, worlds: Iterable[World]) -> Iterator[Judged]:
    """Judge in order. The view and the check are asked once about equal worlds."""
    order = judging.order
    if not order.run.commands.launches:
        nothing = Answers()
        yield from (Judged(w.id, order.judge(w, nothing), w.narrow) for w in worlds)
        return
    waiting: deque[tuple[World, WorldKey]] = deque()
    asked: deque[WorldKey] = deque()
    slow: dict[WorldKey, World] = {}
    held_back: list[tuple[World, WorldKey]] = []

    def new_worlds() -> Iterator[World]:
        for world in worlds:
            key = order.key(world)
            waiting.append((world, key))
            if key not in order.answers and key not in asked:
                asked.append(key)
                yield world

    def ready() -> Iterator[Judged]:
        while waiting and waiting[0][1] in order.answers:
            world, key = waiting.popleft()
            if order.answers[key].timed_out:
                slow[key] = world
                held_back.append((world, key))
            else:
                yield Judged(world.id, order.judge(world, order.answers[key]), world.narrow)

    for answers in judging.ask(new_worlds()):
        order.answers[asked.popleft()] = answers
        yield from ready()
    yield from ready()
    # Only now are the workers idle, so only now does a slow check get the machine to itself.
    for key, world in slow.items():
        order.answers[key] = order.ask_alone(world)
    for world, key in held_back:
        yield Judged(world.id, order.judge(world, order.answers[key]), world.narrow)
