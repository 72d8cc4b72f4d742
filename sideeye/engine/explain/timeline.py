"""Gather what the HTML page shows of one order."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from sideeye.diagnose.calls import describe_call
from sideeye.diagnose.consequence import consequences
from sideeye.engine.budget import spread
from sideeye.engine.faults.catalogue import MODELS
from sideeye.engine.faults.crash import Crash
from sideeye.engine.order import Order
from sideeye.engine.results import Sweep
from sideeye.engine.workspace import Workspace
from sideeye.judge.answers import NO_ANSWERS
from sideeye.judge.panel import Judgement
from sideeye.model.define import Fault
from sideeye.model.refusal import Refusal
from sideeye.model.scratch import Scratch
from sideeye.model.text import decoded, pasteable
from sideeye.model.timeline import Timeline, WorldDetail
from sideeye.model.world import World

_FAILING_WORLDS_MAX = 150
_PASSING_WORLDS_MAX = 250
_FILES_MAX = 12


def timeline(order: Order, sweeps: Sequence[Sweep], at: Workspace) -> Timeline:
    ops, sweeps = (
        order.recording.ops,
        [s for s in sweeps if s.order == order.number and not s.is_second],
    )
    details, unjudged = [], set(range(1, order.recording.end))
    for sweep in sweeps:
        shown = {
            j.id.point: j for j in reversed(sweep.violating) if j.world or sweep.way.name != "live"
        }
        model = MODELS[sweep.fault](order)
        for judged in map(shown.__getitem__, spread(sorted(shown), _FAILING_WORLDS_MAX)):
            worlds = (judged.world,) if judged.world else model.worlds(judged.id, at)
            assert not isinstance(worlds, Refusal)
            details.append(_detail(order, sweep.fault, worlds[0], judged.judgement))
    crash = next((sweep for sweep in sweeps if sweep.fault == Crash.name), None)
    if crash is not None:
        unjudged -= crash.passed_points | {judged.id.point for judged in crash.violating}
    if crash is not None and crash.way.name != "live":
        for point in [*spread(sorted(crash.passed_points), _PASSING_WORLDS_MAX), len(ops) + 1]:
            world = order.at(point)
            answers = order.answers.get(order.key(world), NO_ANSWERS)
            details.append(_detail(order, Crash.name, world, order.panel.judge(world, answers)))
    argvs = {op.pid: op.argv for op in ops}
    return Timeline(
        calls=tuple(describe_call(point, op) for point, op in enumerate(ops, 1)),
        programs={pid: pasteable(map(decoded, argv)) for pid, argv in argvs.items()},
        failing={s.fault: _ranges(judged.id.point for judged in s.violating) for s in sweeps},
        unjudged=_ranges(unjudged) if crash else (),
        worlds=tuple(details),
    )


def _detail(order: Order, fault: Fault, world: World, judgement: Judgement) -> WorldDetail:
    recording, violations = order.recording, judgement.violations
    consequence, _ = consequences(
        recording.initial,
        recording.final,
        world.tree,
        is_scratch=Scratch(order.job.plan.scratch, recording),
        first=[v.path for v in violations if v.path is not None],
        most=_FILES_MAX,
        show_private=order.job.options.show_private,
    )
    said = [answer.last_words for answer in judgement.answers.given.values()]
    return WorldDetail(
        fault=fault,
        point=world.id.point,
        observed=tuple(violation.observed for violation in violations),
        consequence=consequence,
        check_output="\n".join(filter(None, said)),
    )


def _ranges(points: Iterable[int]) -> tuple[tuple[int, int], ...]:
    ranges: list[tuple[int, int]] = []
    for point in sorted(set(points)):
        joins = ranges and ranges[-1][1] == point - 1
        ranges.append((ranges.pop()[0] if joins else point, point))
    return tuple(ranges)
