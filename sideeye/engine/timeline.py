"""Gather what the HTML page shows of one order."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from sideeye.diagnose.calls import describe_call
from sideeye.diagnose.consequence import consequences
from sideeye.engine.live import Judged
from sideeye.engine.order import Order
from sideeye.engine.sample import spread
from sideeye.engine.sweep import Sweep
from sideeye.judge.answers import Answers
from sideeye.model.define import Fault
from sideeye.model.text import decoded, pasteable
from sideeye.model.timeline import Timeline, WorldDetail
from sideeye.model.world import WorldId

_FAILING_WORLDS_MAX = 150
_PASSING_WORLDS_MAX = 250
_FILES_MAX = 12


def timeline(order: Order, sweeps: Sequence[Sweep]) -> Timeline:
    ops = order.recording.ops
    details, unjudged = [], set(range(1, order.recording.end))
    for sweep in sweeps:
        shown = {
            j.id.point: j for j in reversed(sweep.failing) if j.scene or sweep.way.name != "live"
        }
        for point in spread(sorted(shown), _FAILING_WORLDS_MAX):
            details.append(_detail(order, sweep.fault, shown[point]))
    crash = next((sweep for sweep in sweeps if sweep.fault == "crash"), None)
    if crash is not None:
        unjudged -= crash.passed_points | {judged.id.point for judged in crash.failing}
    if crash is not None and crash.way.name != "live":
        for point in [*spread(sorted(crash.passed_points), _PASSING_WORLDS_MAX), len(ops) + 1]:
            world = order.world(WorldId(point))
            answers = order.answers.get(order.key(world), Answers())
            details.append(_detail(order, "crash", Judged(world.id, order.judge(world, answers))))
    argvs = {op.pid: op.argv for op in ops}
    return Timeline(
        calls=tuple(describe_call(point, op) for point, op in enumerate(ops, 1)),
        programs={pid: pasteable(map(decoded, argv)) for pid, argv in argvs.items()},
        failing={s.fault: _ranges(judged.id.point for judged in s.failing) for s in sweeps},
        unjudged=_ranges(unjudged) if crash else (),
        worlds=tuple(details),
    )


def _detail(order: Order, fault: Fault, judged: Judged) -> WorldDetail:
    recording, violations = order.recording, judged.judgement.violations
    world = judged.scene.world if judged.scene else order.world(judged.id)
    consequence, _ = consequences(
        recording.initial,
        recording.final,
        world.tree,
        is_scratch=order.plan.is_scratch,
        first=[v.path for v in violations if v.path is not None],
        most=_FILES_MAX,
    )
    said = [answer.last_words for answer in judged.judgement.answers.given.values()]
    return WorldDetail(
        fault=fault,
        point=judged.id.point,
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
