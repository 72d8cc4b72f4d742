"""Live worlds: run the operation for real, and kill it or fail one of its calls."""

from __future__ import annotations

import time
from collections.abc import Sequence
from contextlib import nullcontext
from typing import TYPE_CHECKING

from msgspec import Struct
from msgspec.structs import replace

from sideeye.engine.order import Order, world_timeout
from sideeye.engine.recorder import Recorder, keeping_unaccounted, record_once
from sideeye.judge.answers import Answers, ending
from sideeye.judge.judges import Judgement, claim_size
from sideeye.judge.variation import Ending, believed, is_doubtful
from sideeye.model.op import Op
from sideeye.model.order import Divergence, divergence
from sideeye.model.recording import Recording
from sideeye.model.refusal import Reason, Refusal, Refused, refuse
from sideeye.model.text import shown
from sideeye.model.world import World, WorldId
from sideeye.record.tracer import record

if TYPE_CHECKING:
    from sideeye.workers.worker import Worker

_ATTEMPTS = 5
# A value with only two forms, such as a printed set, agrees with itself this often once in 4,096.
_FURTHER_RECORDINGS_MAX = 12
_FURTHER_RECORDINGS_BUDGET_S = 10.0
_REFUSALS_OF_ONE_RUN = (
    Reason.STATE_CHANGED_UNACCOUNTED,
    Reason.STATE_NOT_QUIESCENT,
    Reason.TRACE_TOO_LARGE,
    Reason.UNRESOLVABLE_PATH,
    Reason.UNSUPPORTED_SYSCALL_OBSERVED,
)


class Scene(Struct, frozen=True):
    """A world together with the run that it came from."""

    recording: Recording
    world: World

    @property
    def output(self) -> bytes:
        return self.recording.outcome.stdout[: self.world.output_size]


class Judged(Struct, frozen=True):
    id: WorldId
    judgement: Judgement
    narrow: bool = False
    scene: Scene | None = None
    """Of a live world, which cannot be derived again. It never leaves its process."""
    error_unreported: bool = False
    """After an injected error: the expected exit status over the old state, and no claim."""


def judge_live(order: Order, id: WorldId, worker: Worker | None = None) -> list[Judged]:
    """The worlds of one live run: two after a failed sync. No worker means the real path."""
    try:
        with nullcontext() if worker else keeping_unaccounted(order.run):
            scene = _land(order, id, worker)
    except Refused as refused:
        if refused.refusal.reason not in _REFUSALS_OF_ONE_RUN:
            raise
        scene = refused.refusal
    if isinstance(scene, Refusal):
        return [Judged(id, Judgement(unjudged=scene))]
    scenes = [scene]
    if id.injection is not None:
        from sideeye.faults.errors import evicted_tree

        if (tree := evicted_tree(scene.recording, order.plan.define.filesystem)) is not None:
            evicted = replace(scene.world, id=replace(id, evicted=True), tree=tree)
            scenes.append(Scene(scene.recording, evicted))
    return [_judge(order, each, worker) for each in scenes]


def settle_doubts(
    order: Order, recorder: Recorder, worlds: Sequence[Judged], *, confirming: bool = False
) -> list[Judged]:
    """Believe a live mismatch only if further recordings still end as the first one did.

    One is enough when the mismatch is only `confirming` what other evidence has shown.
    """
    own = Ending(order.recording.final, order.judges.new)
    others = [Ending(tree, None) for tree in recorder.finals]
    settled, started = list(worlds), time.monotonic()
    for count in range(1 if confirming else _FURTHER_RECORDINGS_MAX):
        violations = [v for world in settled for v in world.judgement.violations]
        if not any(is_doubtful(v, after_one_recording=count > 0) for v in violations):
            break
        further = record_once(order.run)
        asks_view = any(v.path is None and v.unknown_value for v in violations)
        answers = order.ask(further.final, further.outcome.stdout) if asks_view else None
        others.append(Ending(further.final, answers))
        settled = [replace(w, judgement=believed(w.judgement, own, others)) for w in settled]
        others.clear()
        if time.monotonic() - started > _FURTHER_RECORDINGS_BUDGET_S:
            break
    return settled


def run_live(order: Order, id: WorldId | None, worker: Worker | None) -> Recording:
    """One run from the initial state, with the fault of `id` if there is one."""
    run = order.run
    site, store = (worker.site, worker.store) if worker else (run.site, run.store)
    site.show(run.initial, stable_order=True)
    timeout_s = world_timeout(run, None, order.recording.outcome.seconds)
    return record(
        run.launch("operation"),
        site,
        run.initial,
        store,
        timeout_s=timeout_s,
        limits=run.limits,
        deny=run.options.deny,
        kill_before=id.point if id and not id.injection else None,
        injection=id.injection if id else None,
        on_arrival=_stop_before_the_move if worker else run.custody.note_arrival,
    )


def _stop_before_the_move(path: bytes, *_: object) -> None:
    """A worker's copy is thrown away, so this world is left to the real path, under custody."""
    message = f"the operation moves {shown(path)} into the state"
    raise refuse(Reason.UNSUPPORTED_SYSCALL_OBSERVED, message, "run again with --jobs 1")


def _land(order: Order, id: WorldId, worker: Worker | None) -> Scene | Refusal:
    """Run until the fault strikes where the recording has it."""
    aim, miss = id, None
    for attempt in range(1, _ATTEMPTS + 1):
        live = run_live(order, aim, worker)
        if live.outcome.timed_out:
            message = f"the operation, run live for call {id.point}, {ending(live.outcome)}"
            return Refusal(Reason.CHILD_TIMED_OUT, message, "raise --world-timeout, if it is slow")
        struck = any(op.injected for op in live.ops) if id.injection else live.killed_before
        miss = divergence(order.recording, id.point, live.ops[: aim.point - 1])
        if not struck and miss is None:
            miss = _ended_early(order.recording, id, live)
        # An error in a run that took another way is as real, and no derived world stands on it.
        if miss is None or (id.injection and struck and attempt == _ATTEMPTS):
            return _scene(order, id, live, worker)
        point = max(1, min(aim.point, live.end) + miss.shift) if miss.shift else id.point
        aim = WorldId(point, injection=id.injection and replace(id.injection, point=point))
    assert miss is not None
    return _did_not_land(id, miss)


def _ended_early(recording: Recording, id: WorldId, live: Recording) -> Divergence | None:
    """A kill in front of a last sync that this run did not make leaves what its end leaves."""
    miss = divergence(recording, recording.end, live.ops)
    if miss is None and id.injection is None:
        return None
    return Divergence(id.point, recording.ops[id.point - 1], None)


def _scene(order: Order, id: WorldId, live: Recording, worker: Worker | None) -> Scene:
    site = worker.site if worker else order.run.site
    # The disk has the last word: a thread may store to a mapping until the kill reaches it.
    tree = site.scan(like=live.final) if site.differences(live.final) else live.final
    ended = live.outcome.exit_code == order.plan.define.expected_status
    return Scene(live, World(id, tree, len(live.outcome.stdout), ended))


def _judge(order: Order, scene: Scene, worker: Worker | None) -> Judged:
    world, plan = scene.world, order.plan
    answers = order.ask(world.tree, scene.output, worker)
    judgement = judge_scene(order, scene, answers)
    unreported = (
        world.id.injection is not None
        and world.ended
        and plan.marker is None
        and not plan.define.durable
        and order.judges.shows_old_state(world.tree, answers)
    )
    return Judged(world.id, judgement, scene=None if worker else scene, error_unreported=unreported)


def judge_scene(order: Order, scene: Scene, answers: Answers) -> Judgement:
    world = scene.world
    claim = claim_size(order.plan, scene.output)
    claimed = order.judges.is_claimed(world.output_size, claim, world.ended)
    at_claim = order.tree_at_claim(world.ended) if claimed and world.id.injection else None
    return order.judges.judge(world.tree, answers, claimed=claimed, at_claim=at_claim, live=True)


def _did_not_land(id: WorldId, miss: Divergence) -> Refusal:
    return Refusal(
        Reason.KILL_DID_NOT_LAND,
        f"on its way to crash point {id.point} the operation took another way, {_ATTEMPTS} times: "
        f"call {miss.point} was {_named(miss.recorded)} in the recording, "
        f"and {_named(miss.live)} in the live run",
        "pin what decides its order: a hash seed (such as PYTHONHASHSEED=0 in env), the number "
        "of threads, the clock; and keep all that it remembers between runs inside the state",
    )


def _named(op: Op | None) -> str:
    return "no call" if op is None else f"{op.kind.value} {' to '.join(map(shown, op.paths))}"
