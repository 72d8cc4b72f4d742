"""Trace a command to learn what it does outside the state."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import partial

from msgspec import Struct

from sideeye.engine.order import Order, world_timeout
from sideeye.engine.sample import spread
from sideeye.model.command import Footprint
from sideeye.model.op import OpKind
from sideeye.model.text import listed
from sideeye.model.world import WorldId

_CRASHED_WORLDS_TRACED = 8
_ABSTRACT_SOCKET = -1


class Habits(Struct):
    named: set[bytes] = set()
    fixed_writes: set[bytes] = set()
    ports: set[int] = set()
    untraceable: bool = False

    def learn(self, trace: Callable[[], Footprint]) -> None:
        first = trace()
        self.named |= first.named | first.changed
        self.untraceable |= first.outcome.timed_out
        self.ports |= first.ports
        # A name that comes up twice is fixed; one from mktemp does not.
        if first.changed - self.fixed_writes:
            self.fixed_writes |= first.changed & trace().changed

    def among(self, changed: set[bytes]) -> set[bytes]:
        """The named paths that are in `changed`, or below a directory there that may have moved."""

        def lineage(path: bytes) -> Iterator[bytes]:
            while path:
                yield path
                path = path.rpartition(b"/")[0]

        return {path for path in self.named if not changed.isdisjoint(lineage(path))}

    def obstacle(self, who: str, private_network: bool) -> str | None:
        """Why two of these must not run at once."""
        if self.fixed_writes:
            return f"{who} writes {listed(sorted(self.fixed_writes))} outside the state"
        if self.ports and not private_network:
            port = max(self.ports)
            what = "an abstract socket" if port == _ABSTRACT_SOCKET else f"port {port}"
            return f"{who} binds {what}; private_network = true would allow workers"
        return f"{who} ran out of time while traced" if self.untraceable else None


def trace_commands(order: Order, fixed_names: set[bytes]) -> Habits:
    """On the healthy states and on a sample of crashed ones, where recovery code runs."""
    run, habits = order.run, Habits()
    points = [1, *_varied_points(order, fixed_names), order.recording.end]
    worlds = {order.key(world): world for world in (order.world(WorldId(p)) for p in points)}
    for done, world in enumerate(worlds.values()):
        run.progress("tracing the check", done, len(worlds))
        for launch in run.commands.launches:
            habits.learn(
                partial(
                    run.worker.footprint,
                    world.tree,
                    order.output(world),
                    launch,
                    timeout_s=order.timeout_s,
                )
            )
    return habits


def operation_habits(order: Order) -> Habits:
    run, habits = order.run, Habits()
    timeout_s = world_timeout(run, None, order.recording.outcome.seconds)
    launch = run.launch("operation")
    habits.learn(lambda: run.worker.footprint(run.initial, b"", launch, timeout_s=timeout_s))
    return habits


def _varied_points(order: Order, fixed_names: set[bytes]) -> list[int]:
    """Points after as many different calls as possible, then others from all over the run."""
    first: dict[tuple[OpKind, bytes], int] = {}
    for point, op in enumerate(order.recording.ops, 2):
        if op.effects and not op.errno:
            name = op.path.rpartition(b"/")[2]
            first.setdefault((op.kind, name if name in fixed_names else b""), point)
    points = spread(list(first.values()), _CRASHED_WORLDS_TRACED)
    rest = spread(range(2, order.recording.end), min(3, _CRASHED_WORLDS_TRACED - len(points)))
    return sorted({*points, *rest})
