"""Choose how to judge an order's worlds: the fast way only where it is safe."""

from __future__ import annotations

import os
from collections.abc import Collection, Sequence
from itertools import filterfalse

from msgspec import Struct, field

from sideeye.engine.budget import spread
from sideeye.engine.order import Order
from sideeye.engine.outside import changed_among
from sideeye.engine.recorder import Habits, Recorder
from sideeye.engine.results import Way
from sideeye.model.caveat import Blind
from sideeye.model.op import OpKind
from sideeye.model.recording import Recording
from sideeye.model.text import counted, listed, shown
from sideeye.record.suspects import ignores_case

_WORLDS_WORTH_WORKERS = 24
_CRASHED_WORLDS_TRACED = 8
_ABSTRACT_SOCKET = -1


class Facts(Struct, kw_only=True):
    commands: str = ""
    """What to call the view and the check; empty if there is neither."""
    jobs: int = 1
    few_worlds: bool = False
    scheduler: str | None = None
    private_network: bool = False
    no_namespaces: str | None = None
    ignores_case: bool = False
    forced: Way | None = None
    """After a failure that did not hold up."""
    outside_changes: set[bytes] = set()
    """The operation's, but for the disposable ones."""
    habits: Habits = field(default_factory=Habits)
    next_run_obstacle: str | None = None
    """Why two next runs would get in each other's way."""

    @property
    def shared(self) -> set[bytes]:
        """Outside paths that the operation changes and that the view or the check names."""
        return changed_among(self.habits.named, self.outside_changes)


def choose_way(facts: Facts) -> Way:
    """For derived worlds."""
    if not facts.commands:
        return Way("model", "there is no check or view, so no world touched the disk")
    if obstacle := _unsafe_side_by_side(facts) if facts.scheduler else obstacle_to_workers(facts):
        return Way("serial", obstacle)
    if facts.scheduler:
        return Way("cluster", f"on the workers of the Dask scheduler at {shown(facts.scheduler)}")
    return Way("parallel", f"{counted(facts.jobs, 'worker')}, each with its own copy")


def misleading(facts: Facts) -> str | None:
    """Why a world that sideeye built cannot stand for the real one, if so."""
    if facts.forced and facts.forced.name == "live":
        return facts.forced.reason
    if not facts.shared:
        return None
    paths = listed(sorted(facts.shared))
    return f"{facts.commands} looks at {paths}, which the operation changes outside the state"


def obstacle_to_workers(facts: Facts) -> str | None:
    if facts.jobs == 1:
        return "there is one job"
    if facts.few_worlds:
        return "there are only a few"
    return facts.no_namespaces or _unsafe_side_by_side(facts)


def _unsafe_side_by_side(facts: Facts) -> str | None:
    habits, who = facts.habits, facts.commands
    if facts.forced:
        return facts.forced.reason
    if facts.ignores_case:
        return "the state's filesystem ignores case, and a worker's copy may not"
    if facts.next_run_obstacle:
        return facts.next_run_obstacle
    if habits.fixed_writes:
        return f"{who} writes {listed(sorted(habits.fixed_writes))} outside the state"
    if habits.ports and not facts.private_network:
        return f"{who} binds {_port(habits.ports)}; private_network = true would allow workers"
    return f"{who} ran out of time while traced" if habits.untraceable else None


def _port(ports: Collection[int]) -> str:
    return "an abstract socket" if max(ports) == _ABSTRACT_SOCKET else f"port {max(ports)}"


def learn_facts(
    order: Order, recorder: Recorder, worlds: int, forced: Way | None, *, runs_live: bool
) -> Facts:
    """`worlds` is a guess at their number. What is costly is learnt only if it can matter."""
    options, panel, is_disposable = order.job.options, order.panel, recorder.at.guard.is_disposable
    facts = Facts(
        commands=panel.name,
        jobs=1 if worlds == 1 else order.job.workers,
        few_worlds=options.jobs is None and worlds < _WORLDS_WORTH_WORKERS,
        scheduler=None if worlds == 1 else options.scheduler,
        private_network=order.job.plan.define.private_network,
        forced=forced,
        ignores_case=ignores_case(order.job.state),
        outside_changes=set(filterfalse(is_disposable, recorder.facts.outside_changes)),
    )
    if (panel.launches or runs_live) and not (facts.scheduler or obstacle_to_workers(facts)):
        from sideeye.workers.pool import namespaces_unavailable

        facts.no_namespaces = namespaces_unavailable(facts.private_network)
    if panel.rerun and choose_way(facts).name != "serial":
        facts.next_run_obstacle = _obstacle_to_next_runs(order, recorder)
    side_by_side = choose_way(facts).name in ("parallel", "cluster")
    if panel.checks and (side_by_side or facts.outside_changes):
        facts.habits = recorder.habits = recorder.habits or _trace_commands(order, recorder)
        facts.habits.named = set(filterfalse(is_disposable, facts.habits.named))
    return facts


def operation_can_share(order: Order, recorder: Recorder, facts: Facts) -> bool:
    """Whether several live runs may go on at once, in workers."""
    at = recorder.at
    if facts.scheduler or recorder.facts.outside_changes or obstacle_to_workers(facts):
        return False
    # The order in which a directory lists, and what a call can do, depend on the filesystem.
    if os.stat(order.job.state).st_dev != os.stat(at.scratch).st_dev:
        return False
    trial = _trial(order, recorder)
    is_unseen = trial.outcome.timed_out or trial.admits(Blind.HIDDEN)
    return not (is_unseen or trial.ports or trial.outside_changes)


def _obstacle_to_next_runs(order: Order, recorder: Recorder) -> str | None:
    guard = recorder.at.guard
    if shared := [path for path in recorder.fixed_outside if not guard.is_disposable(path)]:
        return f"the next run writes {listed(sorted(shared))} outside the state"
    ports = _trial(order, recorder).ports
    return f"the next run binds {_port(ports)}" if ports else None


def _trial(order: Order, recorder: Recorder) -> Recording:
    """Neither strace nor a saved recording tells of ports."""
    job, recording = order.job, order.recording
    if job.options.recorder == "strace" or job.options.recording is not None:
        return recorder.at.record(order.subject, job.world_timeout_s(recording.outcome.seconds))
    return recording


def _trace_commands(order: Order, recorder: Recorder) -> Habits:
    """On the healthy worlds and on a sample of crashed ones, where recovery code runs."""
    habits, panel = Habits(), order.panel
    points = [1, *_varied_points(order, recorder.fixed_names), order.recording.end]
    worlds = {order.key(world): world for world in map(order.at, points)}
    for done, world in enumerate(worlds.values()):
        order.job.progress("tracing the check", done, len(worlds))
        for launch in panel.checks:
            first = recorder.at.excursion(world.tree, world.output, launch, panel.timeout_s)
            habits.named |= first.named | first.changed
            habits.read |= first.read
            habits.untraceable |= first.outcome.timed_out
            habits.ports |= first.ports
            # A name that comes up twice is fixed; one from mktemp does not.
            if first.changed - habits.fixed_writes:
                again = recorder.at.excursion(world.tree, world.output, launch, panel.timeout_s)
                habits.fixed_writes |= first.changed & again.changed
    return habits


def _varied_points(order: Order, fixed_names: set[bytes]) -> Sequence[int]:
    """Points after as many different calls as possible, then others from all over the run."""
    first: dict[tuple[OpKind, bytes], int] = {}
    for point, op in enumerate(order.recording.ops, 2):
        if op.effects and not op.errno:
            name = op.path.rpartition(b"/")[2]
            first.setdefault((op.kind, name if name in fixed_names else b""), point)
    points = spread(list(first.values()), _CRASHED_WORLDS_TRACED)
    rest = spread(range(2, order.recording.end), min(3, _CRASHED_WORLDS_TRACED - len(points)))
    return sorted({*points, *rest})
