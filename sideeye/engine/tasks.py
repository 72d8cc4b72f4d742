"""What a worker can be asked to do. Only small ids travel; each worker derives its own trees."""

from __future__ import annotations

from contextlib import ExitStack
from typing import TYPE_CHECKING, Any

from msgspec import Struct

from sideeye.engine.live import judge_live, run_live
from sideeye.engine.order import Derivation, Order
from sideeye.engine.run import declared_commands
from sideeye.judge.answers import Answers, Commands
from sideeye.judge.controls import Corruption
from sideeye.model.options import Limits
from sideeye.model.order import divergence
from sideeye.model.resolve import resolve
from sideeye.model.world import WorldId

if TYPE_CHECKING:
    from sideeye.state.store.store import Store
    from sideeye.workers.worker import Worker


class Healthy(Struct, frozen=True):
    """A control on the initial or the final state."""

    final: bool


class Live(Struct, frozen=True):
    id: WorldId | None
    """None asks whether the operation, left alone, does in the worker what it did outside."""


Question = WorldId | Healthy | Corruption


class Asker:
    """Answers for derived worlds and controls."""

    def __init__(self, derivation: Derivation, commands: Commands, timeout_s: float) -> None:
        self._derivation, self._commands, self._timeout_s = derivation, commands, timeout_s

    def __call__(self, worker: Worker, question: Question) -> Answers:
        recording = self._derivation.recording
        if isinstance(question, WorldId):
            world = self._derivation.world(question)
            tree, output = world.tree, self._derivation.output(world)
        elif isinstance(question, Corruption):
            corrupted = question.world(recording)
            assert corrupted is not None
            tree, output = corrupted
        elif question.final:
            tree, output = recording.final, recording.outcome.stdout
        else:
            tree, output = recording.initial, b""
        return self._commands.ask(worker, tree, output, self._timeout_s)


class LocalTask:
    """For forked workers, which inherit the order and can run the operation too."""

    def __init__(self, order: Order) -> None:
        self._order = order
        self.asker = Asker(order, order.run.commands, order.timeout_s)

    def __call__(self, worker: Worker, item: Question | Live) -> Any:
        if not isinstance(item, Live):
            return self.asker(worker, item)
        if item.id is not None:
            return judge_live(self._order, item.id, worker)
        recording, live = self._order.recording, run_live(self._order, None, worker)
        return (
            live.outcome.exit_code == recording.outcome.exit_code
            and divergence(recording, recording.end, live.ops) is None
        )


class RemoteTaskMaker(Struct, frozen=True):
    """Sent to a cluster's workers with the recording."""

    state: str
    timeout_s: float
    limits: Limits

    def __call__(self, blob: bytes, store: Store) -> Asker:
        from sideeye.formats.recording import open_recordings

        saved = _OPEN_UNTIL_EXIT.enter_context(open_recordings(blob, self.limits))
        plan = resolve(saved.define)
        commands = declared_commands(plan, self.state)
        return Asker(Derivation(plan, saved.orders[0]), commands, self.timeout_s)


# A remote worker's process lives for one exploration and reads the recording to its end.
_OPEN_UNTIL_EXIT = ExitStack()
