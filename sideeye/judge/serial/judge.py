"""Hold what two copies left to a serial order, or to one alone if the other reported failure."""

from __future__ import annotations

import re
import time
from collections.abc import Callable, Iterator, Sequence
from enum import Enum

from msgspec.structs import replace

from sideeye.judge.answers import (
    Answer,
    Runs,
    answer_of,
    difference,
    ending,
    ending_with_words,
    rejection,
    symptom_of,
    words_of,
)
from sideeye.judge.commands.check import Check
from sideeye.judge.next_run.judge import LATER_S, stopped_by_guard
from sideeye.judge.next_run.references import Result
from sideeye.judge.panel import Judgement, Panel
from sideeye.judge.serial import likeness
from sideeye.judge.serial.likeness import Repeats
from sideeye.model.command import Outcome
from sideeye.model.finding import Harm, NextRun
from sideeye.model.guard import Trespass
from sideeye.model.op import Op, OpKind
from sideeye.model.overlap import Overlap
from sideeye.model.recording import Recording
from sideeye.model.refusal import Reason, Refusal, Refused, refuse
from sideeye.model.resolve import Plan
from sideeye.model.scratch import Scratch
from sideeye.model.symptom import HANGS, Symptom
from sideeye.model.text import shown
from sideeye.model.tree import Tree
from sideeye.model.violation import Rule, Violation, severity
from sideeye.model.world import World

_REPEATS_FOR_A_MISMATCH = 2
_REPEATS_MAX = 9
_IF_IT_HANGS = "if it hangs, add --on-timeout fail to make that a finding; if it is slow, raise "
_DECLINES = re.compile(
    rb"already running|another (instance|copy|process)|\blocked\b|in use|\bbusy\b", re.IGNORECASE
)

RunAlone = Callable[[str, Tree], Result]
"""Runs the command of that key on a tree."""


class Reference(Enum):
    NEITHER = "neither"
    FIRST = "the first alone"
    SECOND = "the second alone"
    FIRST_SECOND = "the first and then the second"
    SECOND_FIRST = "the second and then the first"


_SERIAL = (Reference.SECOND_FIRST, Reference.FIRST_SECOND)


class Serial:
    """For one recording. Its methods raise Refused where a world cannot be judged."""

    def __init__(self, plan: Plan, recording: Recording, panel: Panel) -> None:
        self._plan, self._initial, self._panel = plan, recording.initial, panel
        self._is_scratch = Scratch(plan.scratch, recording)
        launches = {launch.role: launch for launch in panel.checks}
        self._view, self._check = launches.get("view"), launches.get("check")
        self._by_files = plan.builtin or not launches
        self.references: dict[Reference, list[Result]] = {each: [] for each in Reference}
        self._first_made_s = 0.0
        self._believed: set[object] = set()
        self._checked: dict[Reference, Answer] = {}
        self._next_runs: dict[tuple[Reference, int], Result] = {}

    def add_references(self, run: RunAlone, at: Runs) -> None:
        first, second = run("operation", self._initial), run("second", self._initial)
        made = {
            Reference.NEITHER: Result(Outcome(), self._initial),
            Reference.FIRST: first,
            Reference.SECOND: second,
            Reference.FIRST_SECOND: run("second", first.tree),
            Reference.SECOND_FIRST: run("operation", second.tree),
        }
        expected = self._plan.define.expected_status
        if first.outcome.exit_code != expected:
            message = f"run again by itself, the operation {ending_with_words(first.outcome)}"
            step = "keep all that it remembers between runs inside the state"
            raise refuse(Reason.RECORDING_RUN_FAILED, message, step)
        statuses = {second.outcome.exit_code, made[Reference.FIRST_SECOND].outcome.exit_code}
        if not statuses & {0, expected}:
            message = f"even by itself, the second copy {ending_with_words(second.outcome)}"
            step = "give a second command that succeeds before the operation or after it"
            raise refuse(Reason.RECORDING_RUN_FAILED, message, step)
        viewed = {
            key: self._viewed(result.outcome, result.tree, at) for key, result in made.items()
        }
        for key, result in viewed.items():
            self.references[key].append(result)
        self._first_made_s = self._first_made_s or time.monotonic()

    def judge(self, world: World, run: RunAlone, at: Runs) -> Judgement:
        overlap = world.overlap
        assert overlap and overlap.second
        if overlap.first.timed_out or overlap.second.timed_out:
            return self._never_ends(overlap)
        allowed, left = self._allowed(world), self._viewed(overlap.first, world.tree, at)
        found = self._mismatches(world, left, allowed)
        # A minute that has turned is one more thing that the references have not seen.
        doubt = (tuple(violation.path for violation in found), time.time() // 60)
        if found and doubt not in self._believed:
            self._believed.add(doubt)
            self._repeat_references(run, at)
            found = self._mismatches(world, left, allowed)
        try:
            if self._panel.next_commands:
                found = self._with_harm(found, world, allowed, at)
            found += self._by_check(world, allowed, at)
        except Refused as refused:
            if refused.refusal.reason not in (Reason.WORLDS_UNJUDGED, Reason.CHILD_TIMED_OUT):
                raise
            return Judgement(tuple(found), refused.refusal)
        return Judgement(tuple(found))

    def nearest(self, world: World) -> Result:
        """The allowed result from which the world differs in the fewest files."""
        allowed = [self.references[each] for each in self._allowed(world)]
        return min(allowed, key=lambda repeats: len(self._unlike(world.tree, repeats)))[0]

    def differing(self, world: World) -> list[bytes]:
        """The files that show a mismatch, whether or not they are what is judged."""
        return self._wrong_paths(world, world.tree, self._groups(self._allowed(world)))

    def loses_update(self, tree: Tree, path: bytes) -> bool:
        """The file is as one copy alone leaves it, though that copy builds on what it finds."""
        pairs = (
            (Reference.FIRST, Reference.SECOND_FIRST),
            (Reference.SECOND, Reference.FIRST_SECOND),
        )
        return any(
            likeness.is_like(tree, self.references[alone], path)
            and not likeness.is_like(tree, self.references[last], path)
            for alone, last in pairs
        )

    def _allowed(self, world: World) -> tuple[Reference, ...]:
        overlap, run = world.overlap, world.run
        assert overlap and overlap.second and run
        data = set(self._paths(world.tree))
        ops = zip(run.ops, overlap.made_by_second(run), strict=True)
        writers = {by_second for op, by_second in ops if _changes(op, data)}
        first = overlap.first.exit_code != self._plan.define.expected_status
        second = not self._second_succeeded(overlap.second)
        first = first or self._declines(overlap.first, Reference.FIRST, False in writers)
        second = second or self._declines(overlap.second, Reference.SECOND, True in writers)
        alone = {
            Reference.NEITHER: first and second,
            Reference.FIRST: second,
            Reference.SECOND: first,
        }
        return (*(key for key, is_allowed in alone.items() if is_allowed), *_SERIAL)

    def _second_succeeded(self, outcome: Outcome) -> bool:
        usual = self.references[Reference.SECOND][0].outcome.exit_code
        return outcome.exit_code == (usual if usual == self._plan.define.expected_status else 0)

    def _declines(self, outcome: Outcome, alone: Reference, changed: bool) -> bool:
        """Some programs say that another copy is running, change no data, and exit with 0."""
        usual = self.references[alone][0].outcome
        said, always = (set(_DECLINES.findall(o.stdout + o.stderr)) for o in (outcome, usual))
        return bool(said - always) and outcome.exit_code == 0 and not changed

    def _groups(self, allowed: Sequence[Reference]) -> list[Repeats]:
        return [self.references[each] for each in allowed]

    def _repeat_references(self, run: RunAlone, at: Runs) -> None:
        """Before a mismatch is believed, learn what differs between runs that nothing disturbs."""
        time.sleep(max(0.0, self._first_made_s + LATER_S - time.monotonic()))
        made = len(self.references[Reference.FIRST])
        for _ in range(_REPEATS_FOR_A_MISMATCH if made == 1 else made < _REPEATS_MAX):
            self.add_references(run, at)

    def _mismatches(
        self, world: World, left: Result, allowed: Sequence[Reference]
    ) -> list[Violation]:
        groups, found = self._groups(allowed), []
        for path in self._wrong_paths(world, world.tree, groups) if self._by_files else ():
            observed = f"{shown(path)} {self._state_of(world.tree, path, allowed)}"
            found.append(Violation(Rule.NOT_SERIAL, path, observed))
        if left.view and not any(likeness.shows_alike(left.view, each) for each in groups):
            found.append(self._of_view(left.view, allowed))
        return found

    def _wrong_paths(self, world: World, tree: Tree, groups: Sequence[Repeats]) -> list[bytes]:
        """If both succeed, one order accounts for all files. One that fails may stop halfway."""
        unlike = [self._unlike(tree, repeats) for repeats in groups]
        everywhere = [path for path in unlike[0] if all(path in each for each in unlike)]
        if len(groups) == len(_SERIAL):
            return everywhere or min(unlike, key=len)
        assert world.run
        replaced = {op.new_path for op in world.run.ops}
        return [
            path
            for path in everywhere
            if path in replaced
            or not any(likeness.has_only_more_lines(tree, repeats, path) for repeats in groups)
        ]

    def _unlike(self, tree: Tree, repeats: Repeats) -> list[bytes]:
        return [path for path in self._paths(tree) if not likeness.is_like(tree, repeats, path)]

    def _paths(self, tree: Tree) -> list[bytes]:
        references = self.references.values()
        return likeness.judged_paths(self._initial, tree, references, self._is_scratch)

    def varying(self, tree: Tree) -> tuple[bytes, ...]:
        """The judged files that are held only to what does not vary in them."""
        groups = self._groups(_SERIAL)
        if not self._by_files or len(groups[0]) == 1:
            return ()
        return tuple(
            path
            for path in self._paths(tree)
            if any(likeness.varies(g, path) and all(r.tree.at(path) for r in g) for g in groups)
        )

    def _state_of(self, tree: Tree, path: bytes, allowed: Sequence[Reference]) -> str:
        def is_like(reference: Reference) -> bool:
            return likeness.is_like(tree, self.references[reference], path)

        if any(map(is_like, allowed)):
            return "is as one order of the two copies leaves it, and other files as the other does"
        if (node := tree.at(path)) is None or not node.content.size:
            return "is missing" if node is None else "is empty"
        if is_like(Reference.FIRST) or is_like(Reference.SECOND):
            return f"has lost the {'second' if is_like(Reference.FIRST) else 'first'} copy's change"
        return "is not what the two copies leave in either order"

    def _of_view(self, view: Outcome, allowed: Sequence[Reference]) -> Violation:
        answer = answer_of(view, keep_stdout=True)
        if view.timed_out and not self._panel.hangs_fail:
            raise _too_slow("view", answer)
        theirs = {each: self.references[each][0].view for each in allowed}
        sound = {key: each for key, each in theirs.items() if each and each.succeeded}
        if not sound.keys() & set(_SERIAL):
            raise _rejects_serial("view")
        if not view.succeeded:
            return rejection(Rule.VIEW, "view", answer)
        details = "\n".join(
            difference(answer_of(each, keep_stdout=True), answer, f"after {key.value}", "now")
            for key, each in sound.items()
        )
        observed = "the view shows what neither order of the two copies leaves"
        return Violation(Rule.VIEW, None, observed, details, symptom=Symptom("not serial"))

    def _by_check(self, world: World, allowed: Sequence[Reference], at: Runs) -> list[Violation]:
        """One that was written for a single run may reject any two, and then says nothing."""
        if self._check is None:
            return []
        check, timeout_s = Check(self._check), self._panel.timeout_s
        answer = check.observe(world.tree, world.output, at, timeout_s)
        if answer.succeeded:
            return []
        if answer.timed_out and not self._panel.hangs_fail:
            raise _too_slow("check", answer)
        output = self.references[Reference.FIRST][0].outcome.stdout
        for key in set(allowed) - self._checked.keys() - {Reference.NEITHER}:
            self._checked[key] = check.observe(self.references[key][0].tree, output, at, timeout_s)
        rejected = [self._checked[key] for key in allowed if key in self._checked]
        if symptom_of(answer).key not in {symptom_of(a).key for a in rejected if not a.succeeded}:
            return [rejection(Rule.CHECKER, check.role, answer)]
        if not (self._by_files or self._view) and self.differing(world):
            raise _rejects_serial("check")
        return []

    def _with_harm(
        self, found: Sequence[Violation], world: World, allowed: Sequence[Reference], at: Runs
    ) -> list[Violation]:
        """The next run on the world is held to the next run on each reference."""
        after = self._next_run(world.tree, at)
        outcome = after.outcome
        succeeded = outcome.exit_code in (0, self._plan.define.expected_status)
        if succeeded and not found:
            return []
        groups = [list(self._after_next_run(each, at)) for each in allowed]
        stuck = not succeeded and all(after.status != group[0].status for group in groups)
        next_run = NextRun(ending=ending(outcome), failed=stuck, output=words_of(outcome) or None)
        lasting = self._wrong_paths(world, after.tree, groups)

        def harm(path: bytes) -> Harm:
            return "data-loss" if path in lasting else "stuck" if stuck else "heals"

        weighed = [replace(v, harm=harm(v.path), next_run=next_run) if v.path else v for v in found]
        if stuck and not any(violation.harm for violation in weighed):
            made = rejection(Rule.NEXT_RUN, "next run", answer_of(outcome, keep_stdout=False))
            weighed.append(replace(made, output="", harm="stuck", next_run=next_run))
        return sorted(weighed, key=lambda violation: severity(violation.harm))

    def _after_next_run(self, reference: Reference, at: Runs) -> Iterator[Result]:
        for number, result in enumerate(self.references[reference]):
            if (reference, number) not in self._next_runs:
                self._next_runs[reference, number] = self._next_run(result.tree, at)
            yield self._next_runs[reference, number]

    def _next_run(self, tree: Tree, at: Runs) -> Result:
        commands = self._panel.next_commands
        assert commands
        timeout_s = commands.allow(self.references[Reference.FIRST][0].outcome.seconds)
        left = at.run_guarded(tree, commands.launches, timeout_s)
        if isinstance(left, Trespass):
            raise Refused(stopped_by_guard(left, commands.launches[0].state))
        return Result(left.outcomes[-1], left.tree)

    def _viewed(self, outcome: Outcome, tree: Tree, at: Runs) -> Result:
        view = at.run(tree, b"", self._view, self._panel.timeout_s) if self._view else None
        return Result(outcome, tree, view)

    def _never_ends(self, overlap: Overlap) -> Judgement:
        if overlap.deadlocked:
            observed = "the two copies deadlock"
            return Judgement((Violation(Rule.DEADLOCK, None, observed, symptom=HANGS),))
        observed = f"the {'first' if overlap.first.timed_out else 'second'} copy does not end"
        if self._panel.hangs_fail:
            return Judgement((Violation(Rule.DEADLOCK, None, observed, symptom=HANGS),))
        step = _IF_IT_HANGS + "--world-timeout"
        return Judgement(unjudged=Refusal(Reason.CHILD_TIMED_OUT, observed, step))


def _changes(op: Op, paths: set[bytes]) -> bool:
    """Creating a lock file does not count."""
    return bool(op.effects) and op.kind is not OpKind.OPEN and not paths.isdisjoint(op.paths)


def _too_slow(role: str, answer: Answer) -> Refused:
    step = _IF_IT_HANGS + "--check-timeout"
    return refuse(Reason.CHILD_TIMED_OUT, f"the {role} {ending(answer)}", step)


def _rejects_serial(role: str) -> Refused:
    message = f"the {role} also fails after the two copies have run one after the other"
    return refuse(Reason.WORLDS_UNJUDGED, message, "make it accept what both orders leave")
