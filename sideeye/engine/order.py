"""One recorded order: its recording, its judges, and the answers that they have given."""

from __future__ import annotations

from functools import cached_property, partial

from sideeye.engine.clock import Clock, may_hold_its_times, notices_moved_times
from sideeye.engine.job import Job
from sideeye.engine.workspace import Subject, Workspace
from sideeye.faults.crash import Crash as Prefixes
from sideeye.judge.answers import NO_ANSWERS, Answers
from sideeye.judge.panel import Judgement, Panel
from sideeye.model.recording import Recording
from sideeye.model.refusal import Refusal
from sideeye.model.tree import Tree
from sideeye.model.world import World, WorldId
from sideeye.model.world_key import WorldKeys

WorldKey = tuple[int, int]


class Order:
    def __init__(
        self, job: Job, subject: Subject, number: int, recording: Recording, panel: Panel
    ) -> None:
        self.job, self.subject, self.number = job, subject, number
        self.recording, self.panel = recording, panel
        self.claim_size = job.plan.claim_size(recording.outcome.stdout)
        self.needs_recorded_times: bool | None = None
        """The view or the check notices when mtimes move, so they are left as they were."""
        self.needs_real_kills = False
        """The commands depend on more than a derived world holds."""
        self.answers: dict[WorldKey, Answers] = {}
        self.inferred = 0
        """How many answers it has been given with no run."""
        self._prefixes = Prefixes(recording)
        self._keys = WorldKeys(recording.initial)
        self._clock = Clock(recording.initial)
        self.forget_answers()

    def at(self, point: int) -> World:
        """The world just before that op."""
        return self.with_claim(self._prefixes.world(WorldId(point)), can_lose_data=False)

    def with_claim(
        self, world: World, *, can_lose_data: bool, run: Recording | None = None
    ) -> World:
        """Add what had been printed, and whether it claimed success. `run` left a live world."""
        plan, stdout = self.job.plan, (run or self.recording).outcome.stdout
        size = plan.claim_size(stdout) if run else self.claim_size
        by_exit = world.ended and plan.define.durable
        claimed = by_exit or (size is not None and world.output_size >= size)
        at_claim = None
        if claimed and can_lose_data:
            at_claim = self.recording.final if by_exit else self._at_marker
        id, tree, output_size = world.id, world.tree, world.output_size
        return World(
            id, tree, output_size, world.ended, world.narrow, stdout, claimed, at_claim, run
        )

    def key(self, world: World) -> WorldKey:
        return self._keys.key(world.tree), world.output_size

    def forget_answers(self) -> None:
        """Keep only those of the controls."""
        self.answers.clear()
        if self.panel.launches:
            final = (self._keys.key(self.recording.final), len(self.recording.outcome.stdout))
            self.answers[final] = self.panel.new
            self.answers[self._keys.key(self.recording.initial), 0] = self.panel.old

    def without_commands(self, refusal: Refusal) -> Order:
        panel = self.panel.without_commands(refusal)
        return Order(self.job, self.subject, self.number, self.recording, panel)

    def ask(self, world: World, at: Workspace) -> Answers:
        return self.observe(world.tree, world.output, at)

    def observe(self, tree: Tree, output: bytes, at: Workspace) -> Answers:
        """As if the fault had just struck."""
        if self.needs_recorded_times is None:  # On a cluster, where no control has run yet.
            self.needs_recorded_times = notices_moved_times(self.panel, self.recording, at)
        if self.panel.launches and not self.needs_recorded_times:
            answers = self.panel.observe(tree, output, self._clock.before(at))
            is_sound = all(a.succeeded and not a.violations for a in answers.given.values())
            # Only the recorded times agree with what the program noted of them.
            if not (self._may_hold_its_times and is_sound):
                return answers
        return self.panel.observe(tree, output, at)

    def judge(self, world: World, at: Workspace) -> Judgement:
        """Of a derived world. Asks only about one that is new."""
        if not self.panel.launches:
            return self.panel.judge(world, NO_ANSWERS)
        key = self.key(world)
        if key not in self.answers:
            self.answers[key] = self.ask(world, at)
        return self.panel.judge(world, self.answers[key])

    @cached_property
    def _may_hold_its_times(self) -> bool:
        return may_hold_its_times(self.recording)

    @cached_property
    def _at_marker(self) -> Tree:
        recording, size = self.recording, self.claim_size
        for point, op in enumerate(recording.ops if size is not None else (), 1):
            if size is not None and op.output_size >= size:
                return Prefixes(recording).world(WorldId(point)).tree
        return recording.final


def start_panel(job: Job, subject: Subject, at: Workspace) -> Panel:
    """The controls on the initial tree. They come before the first recording."""
    panel = job.panel()
    if panel.launches:
        job.progress("controls")
    return panel.started(subject.initial, at)


def fit_order(
    job: Job, subject: Subject, number: int, recording: Recording, panel: Panel, at: Workspace
) -> Order:
    """The other controls. They come while all outside the state is as that run left it."""
    if panel.launches:
        job.progress("controls")
    allow = partial(job.world_timeout_s, declared_s=job.options.check_timeout_s)
    order = Order(job, subject, number, recording, panel.fitted(recording, at, allow))
    order.needs_recorded_times = notices_moved_times(order.panel, recording, at)
    return order
