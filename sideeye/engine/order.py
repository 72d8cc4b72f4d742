"""One recorded order, with its worlds, its judges and the answers that they have given."""

from __future__ import annotations

from functools import cached_property
from typing import TYPE_CHECKING

from sideeye.engine.run import Run
from sideeye.engine.summary import note_recording
from sideeye.faults.crash import Crash
from sideeye.judge import controls
from sideeye.judge.answers import Answers
from sideeye.judge.file_rules import FileRules
from sideeye.judge.judges import Judgement, Judges, claim_size
from sideeye.judge.reach import require_something_to_fail
from sideeye.model.recording import Recording
from sideeye.model.resolve import Plan
from sideeye.model.tree import Tree
from sideeye.model.world import World, WorldId
from sideeye.model.world_key import WorldKeys

if TYPE_CHECKING:
    from sideeye.faults.power_loss.exploration import PowerLoss
    from sideeye.workers.worker import Worker

WorldKey = tuple[int, int]
CONTROL_TIMEOUT_S = 600.0
_TIMES_THE_CONTROL = 20
_TIMEOUT_MIN_S = 10.0


class Derivation:
    """Makes the worlds of a recording from their ids, here or in a worker."""

    def __init__(self, plan: Plan, recording: Recording) -> None:
        self.plan, self.recording = plan, recording
        self.claim_size = claim_size(plan, recording.outcome.stdout)
        self._crash = Crash(recording)

    @cached_property
    def power_loss(self) -> PowerLoss:
        from sideeye.faults.power_loss.exploration import PowerLoss

        define = self.plan.define
        return PowerLoss(self.recording, define.filesystem, define.strict, self.claim_size)

    def world(self, id: WorldId) -> World:
        return self._crash.world(id) if id.loss is None else self.power_loss.world(id)

    def output(self, world: World) -> bytes:
        return self.recording.outcome.stdout[: world.output_size]

    def tree_at_claim(self, ended: bool) -> Tree:
        return self.recording.final if ended and self.plan.define.durable else self._at_marker

    @cached_property
    def _at_marker(self) -> Tree:
        recording, size = self.recording, self.claim_size
        for point, op in enumerate(recording.ops if size is not None else (), 1):
            if size is not None and op.output_size >= size:
                return Crash(recording).world(WorldId(point)).tree
        return recording.final


class Order(Derivation):
    def __init__(self, run: Run, number: int, recording: Recording, old: Answers) -> None:
        """Runs the controls that are left. `old` is the answer on the initial state."""
        super().__init__(run.plan, recording)
        self.run, self.number = run, number
        new = Answers()
        self.corruptions: list[controls.Corruption] = []
        if run.commands.launches:
            run.progress("controls")
            new = controls.accept_final(run.commands, run.worker, recording, control_timeout(run))
        self.judges = Judges(run.plan, recording, old, new)
        slowest_s = max((a.seconds for s in (old, new) for a in s.given.values()), default=0.0)
        self.timeout_s = world_timeout(run, run.options.check_timeout_s, slowest_s)
        for launch in run.commands.launches:
            self.corruptions.append(
                controls.reject_junk(launch, run.worker, recording, (old, new), self.timeout_s)
            )
        self._keys = WorldKeys(recording.initial)
        self.answers: dict[WorldKey, Answers] = {}
        self.forget_answers()

    def key(self, world: World) -> WorldKey:
        return self._keys.key(world.tree), world.output_size

    def forget_answers(self) -> None:
        """Keep only those of the controls."""
        self.answers.clear()
        if self.run.commands.launches:
            final = (self._keys.key(self.recording.final), len(self.recording.outcome.stdout))
            self.answers[final] = self.judges.new
            self.answers[self._keys.key(self.recording.initial), 0] = self.judges.old

    def ask_alone(self, world: World) -> Answers:
        """At the real path, with nothing else running."""
        return self.ask(world.tree, self.output(world))

    def ask(self, tree: Tree, output: bytes, worker: Worker | None = None) -> Answers:
        commands = self.run.commands
        if not commands.launches:
            return Answers()
        return commands.ask(worker or self.run.worker, tree, output, self.timeout_s)

    def judge(self, world: World, answers: Answers) -> Judgement:
        claimed = self.judges.is_claimed(world.output_size, self.claim_size, world.ended)
        at_claim = self.tree_at_claim(world.ended) if claimed and world.id.loss else None
        return self.judges.judge(world.tree, answers, claimed=claimed, at_claim=at_claim)

    def judge_here(self, world: World) -> Judgement:
        """Asks only about a world that is new."""
        if not self.run.commands.launches:
            return self.judge(world, Answers())
        key = self.key(world)
        if key not in self.answers:
            self.answers[key] = self.ask_alone(world)
        return self.judge(world, self.answers[key])


def new_order(
    run: Run, number: int, recording: Recording, old: Answers, *, must_be_able_to_fail: bool = True
) -> Order:
    if number == 1:
        rules = FileRules(recording.initial, recording.final, run.plan.is_scratch)
        note_recording(run, recording, rules)
        if must_be_able_to_fail:
            claim = claim_size(run.plan, recording.outcome.stdout)
            require_something_to_fail(run.plan, recording, rules, claim)
    return Order(run, number, recording, old)


def initial_controls(run: Run) -> Answers:
    """Run before the first recording, while all outside the state is as setup left it."""
    if not run.commands.launches:
        return Answers()
    run.progress("controls")
    return controls.accept_initial(run.commands, run.worker, run.initial, control_timeout(run))


def control_timeout(run: Run) -> float:
    return run.options.check_timeout_s or CONTROL_TIMEOUT_S


def world_timeout(run: Run, declared_s: float | None, healthy_s: float) -> float:
    """For a command in a world, given how long it takes when all is well."""
    given = [seconds for seconds in (declared_s, run.options.world_timeout_s) if seconds]
    return min(given) if given else max(_TIMEOUT_MIN_S, _TIMES_THE_CONTROL * healthy_s)
