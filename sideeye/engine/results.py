"""What a run has learnt, as typed facts. Steps only add to it; the verdict and report read it."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from enum import Enum

from msgspec import Struct, field

from sideeye.engine.causes import Group, Judged
from sideeye.engine.faults.model import Confirmation, FaultModel, LeftOut
from sideeye.engine.job import Job
from sideeye.judge.panel import Judgement
from sideeye.model.accept import Accept, Standing
from sideeye.model.caveat import Caveat
from sideeye.model.define import Fault
from sideeye.model.finding import Finding, SecondRun
from sideeye.model.op import Op
from sideeye.model.recording import Recording
from sideeye.model.refusal import Refusal
from sideeye.model.report import Shard, WayName
from sideeye.model.timeline import Timeline
from sideeye.model.world import World, WorldId
from sideeye.state.custody.aside import Kept

FINDINGS_MAX = 20
"""For one order, fault and standing. Each costs a confirmation and a saved case."""


class Scope(Enum):
    EVERY_WORLD = "explore"
    ONE_WORLD = "replay"
    SAVED_WORLD = "stored replay"


class Way(Struct, frozen=True):
    name: WayName
    reason: str


class StraceOpinion(Struct, frozen=True):
    agreed: int | None = None
    """The ops that both saw; None if they were not compared."""
    not_compared: str | None = None


class Recorded(Struct, kw_only=True):
    """About all the recordings together."""

    first: Recording | None = None
    """Of the first order."""
    count: int = 0
    distinct_orders: int = 0
    unverified: str | None = None
    caveats: dict[Caveat, None] = {}
    outside_changes: set[bytes] = set()
    leftovers: tuple[str, ...] = ()
    output_capped: bool = False
    strace: StraceOpinion | None = None
    saved_oracle: tuple[str, int | None] | None = None
    """What the run that saved the recordings said of its oracles, and strace's count."""


class Confirmed(Struct, kw_only=True):
    model: FaultModel
    group: Group
    world: World
    judgement: Judgement
    confirmation: Confirmation
    detail: str

    @property
    def standing(self) -> Standing:
        return self.group.lead.standing


class Sweep(Struct, kw_only=True):
    """The worlds of one order under one fault."""

    fault: Fault
    way: Way
    order: int = 1
    worlds: int = 0
    inferred: int = 0
    left_out: LeftOut = LeftOut()
    failing: list[Judged] = []
    excused: list[Judged] = []
    """All that is wrong with them is accepted, or below the gate."""
    matched: set[Accept] = set()
    unjudged: list[Judged] = []
    passed_points: set[int] = set()
    """Kept only for the timeline."""
    faults_hidden: list[WorldId] = []
    remarks: dict[str, set[int]] = {}
    """Each with the points at which it was made."""
    other_calls: Sequence[Op] = ()
    """Those beyond the recording's that the fault can strike."""
    output_capped: bool = False
    differing: set[bytes] = set()
    """Files that were never damaged, and after a next run merely differ from whole runs'."""
    groups: dict[Standing, int] = {}
    confirmed: list[Confirmed] = []
    doubts: list[Refusal] = []
    """Failures that could not be confirmed."""
    first_by_check: Confirmed | None = None
    """The earliest world that the check or view rejects, when that leads no finding."""
    hang: Confirmed | None = None
    """The first world that is unjudged because a command hangs on it."""
    is_second: bool = False
    """Its worlds are those of a second crash, which followed this fault."""
    distrust: Way | None = None
    """A failure did not hold up. Everything is to be judged again, in this more careful way."""

    @property
    def violating(self) -> list[Judged]:
        return self.failing + self.excused


class Again(Struct, kw_only=True):
    """About all the second crashes together."""

    first_worlds: int = 0
    worlds: int = 0
    explored: Counter[SecondRun] = field(default_factory=Counter)
    """Runs whose every crash point was a candidate, one for each sequence of calls."""
    obstacles: dict[SecondRun, str] = {}
    stuck: list[str] = []
    """How the operation failed on sound worlds."""


class Results(Struct, kw_only=True):
    job: Job | None = None
    scope: Scope = Scope.EVERY_WORLD
    case: str | None = None
    """The one that is replayed, and its number of crash points."""
    case_points: int = 0
    shard: Shard | None = None
    recorded: Recorded | None = None
    again: Again | None = None
    sweeps: list[Sweep] = []
    faults_stopped: list[Fault] = []
    """By --fail-fast."""
    answered: int = 0
    """Distinct derived worlds that the view and the check were asked about."""
    output_is_read: bool = False
    """The view or the check looks at SIDEEYE_OUTPUT."""
    findings: list[Finding] = []
    """In the order in which they were found."""
    accepted: list[Finding] = []
    below_gate: list[Finding] = []
    hangs: list[Finding] = []
    """Unjudged worlds, described for their cases."""
    by_check: Finding | None = None
    """The earliest world that the check or view rejects."""
    recovery_ran: bool = False
    recovery_obstacle: str | None = None
    timelines: list[Timeline] = []
    warnings: list[str] = []
    kept: list[Kept] = []
    refusal: Refusal | None = None
    """What ended the run early."""

    def add(self, finding: Finding, standing: Standing) -> None:
        lists = {"fails": self.findings, "accepted": self.accepted, "below_gate": self.below_gate}
        lists[standing].append(finding)
