"""Run the operation again on a world, and give each thing that is wrong there its harm."""

from __future__ import annotations

import time
from collections import Counter
from collections.abc import Callable, Iterator, Sequence

from msgspec import Struct
from msgspec.structs import replace

from sideeye.judge.answers import (
    Answer,
    Runs,
    answer_of,
    ending,
    ending_with_words,
    symptom_of,
    words_of,
)
from sideeye.judge.files.rules import FileRules
from sideeye.judge.next_run.harm import Fate, fate
from sideeye.judge.next_run.references import References, Result
from sideeye.model.command import Launch, Outcome
from sideeye.model.finding import NextRun
from sideeye.model.guard import Change, Trespass
from sideeye.model.recording import Recording
from sideeye.model.refusal import Reason, Refusal
from sideeye.model.resolve import Plan
from sideeye.model.symptom import Symptom
from sideeye.model.text import pasteable, shown
from sideeye.model.tree import Tree, same_value
from sideeye.model.violation import Rule, Violation, severity

ROLE = "next run"

# Some formats keep the time in steps of two seconds.
LATER_S = 2.05
_VIOLATIONS_MAX = 32
_VERBS = {
    Change.OPEN: "open {} for writing",
    Change.CONTENT: "write to {}",
    Change.ATTRIBUTES: "change the attributes of {}",
    Change.NAME: "remove, rename or replace {}",
    Change.MOVE_IN: "move {} into the state",
    Change.LINK: "link to {}",
}


class Commands(Struct, frozen=True):
    plan: Plan
    launches: tuple[Launch, ...]
    """The recovery, if one is declared, and then the operation."""
    view: Launch | None
    whole_timeout_s: float
    """For the operation on the initial tree."""
    allow: Callable[[float], float]
    """Makes the timeout on any other tree from the time that that took."""


class _Unjudged(Exception):
    def __init__(self, refusal: Refusal) -> None:
        self.refusal = refusal


class Rerun:
    """For one recording. It makes its references when first asked, in whichever process that is."""

    def __init__(self, commands: Commands, recording: Recording) -> None:
        plan = commands.plan
        self._plan, self._commands, self._recording = plan, commands, recording
        self._rules = FileRules.of(plan, recording)
        self._timeout_s = commands.whole_timeout_s
        self._references: References | None = None
        self._obstacle: Refusal | None = None
        self._old_view: Outcome | None = None
        self._made_at_s = 0.0

    def healthy(self, at: Runs) -> tuple[Answer, Answer]:
        """The answers on the initial tree and on the final one, which the references give."""
        try:
            references = self._first_references(at)
        except _Unjudged as stopped:
            return _unjudged(stopped.refusal), _unjudged(stopped.refusal)
        once, twice = references.once[0].outcome, references.twice[0].outcome
        return _answer(once, Fate(), ()), _answer(twice, Fate(), ())

    def observe(self, tree: Tree, at: Runs) -> Answer:
        damage = self.damage(tree)
        try:
            references = self._first_references(at)
            after = self._run(tree, self._commands.launches, at)
            found = self._fate(references, damage, after)
            if not found.is_harmless and len(references.once) == 1:
                found = self._fate(self._repeat_references(references, at), damage, after)
        except _Unjudged as stopped:
            return _unjudged(stopped.refusal)
        return _answer(after.outcome, found, damage, every=bool(self._plan.accept))

    def damage(self, tree: Tree) -> Sequence[Violation]:
        if not self._plan.builtin:
            return ()
        return self._rules.violations(tree, claimed=False, at_claim=None, every=True)

    def _fate(self, references: References, damage: Sequence[Violation], after: Result) -> Fate:
        found = fate(
            references,
            {violation.path for violation in damage if violation.path is not None},
            after,
            expected_status=self._plan.define.expected_status,
            old_view=self._old_view,
            successors={v.path: v.successor for v in damage if v.path and v.successor},
        )
        final, once = self._recording.final, references.once[0].tree
        steady = (path for path in found.differing if same_value(final.at(path), once.at(path)))
        return replace(found, differing=tuple(steady))

    def _first_references(self, at: Runs) -> References:
        if self._obstacle is not None:
            raise _Unjudged(self._obstacle)
        if self._references is None:
            initial = self._recording.initial
            once, twice = self._whole_runs(at)
            self._old_view, self._made_at_s = self._view(initial, at), time.monotonic()
            self._references = References(initial, [once], [twice], self._rules.is_scratch)
        return self._references

    def _repeat_references(self, first: References, at: Runs) -> References:
        """Before a mismatch is believed, learn what differs between runs that nothing disturbs."""
        time.sleep(max(0.0, self._made_at_s + LATER_S - time.monotonic()))
        once, twice = self._whole_runs(at)
        both = [*first.once, once], [*first.twice, twice]
        self._references = References(first.initial, *both, self._rules.is_scratch)
        return self._references

    def _whole_runs(self, at: Runs) -> tuple[Result, Result]:
        """With no recovery: one that threw data away would make that look right."""
        operation = self._commands.launches[-1:]
        try:
            once = self._run(self._recording.initial, operation, at)
            outcome = once.outcome
            if outcome.timed_out or outcome.exit_code != self._plan.define.expected_status:
                raise _Unjudged(_not_repeatable(outcome))
            if self._references is None:
                self._timeout_s = self._commands.allow(outcome.seconds)
            return once, self._run(once.tree, operation, at)
        except _Unjudged as stopped:
            self._obstacle = stopped.refusal
            raise

    def _run(self, tree: Tree, launches: Sequence[Launch], at: Runs) -> Result:
        left = at.run_guarded(tree, launches, self._timeout_s)
        if isinstance(left, Trespass):
            raise _Unjudged(stopped_by_guard(left, launches[0].state))
        return Result(left.outcomes[-1], left.tree, self._view(left.tree, at))

    def _view(self, tree: Tree, at: Runs) -> Outcome | None:
        view = self._commands.view
        return at.run(tree, b"", view, self._timeout_s) if view else None


def amended(found: Sequence[Violation], answer: Answer) -> list[Violation]:
    """The other judges' violations with the next run's, worst first.

    A broken claim, a check and a view keep no harm: doing the work again does not excuse them.
    """
    if answer.unjudged:
        return list(found)
    kept = [violation for violation in found if violation.by_command or violation.breaks_claim]
    # Only the file rules' own judge knows the run that left a world, which may clear a successor
    # or blame another.
    unwhole = {None, *(violation.successor for violation in found)}
    weighed = [violation for violation in answer.violations if violation.successor in unwhole]
    if len(answer.violations) < _VIOLATIONS_MAX:
        seen = {violation.successor for violation in weighed}
        kept += (each for each in found if each.successor and each.successor not in seen)
    return sorted([*weighed, *kept], key=lambda violation: severity(violation.harm))


def _answer(
    outcome: Outcome, found: Fate, damage: Sequence[Violation], *, every: bool = False
) -> Answer:
    """A few violations of each harm stand for the rest, unless `every` one is asked for."""
    answer, counts, kept = answer_of(outcome, keep_stdout=False), Counter[str | None](), []
    for violation in _violations(outcome, found, damage):
        counts[violation.harm] += 1
        if every or violation.path is None or counts[violation.harm] <= _VIOLATIONS_MAX:
            symptom = symptom_of(answer) if violation.harm == "stuck" else violation.symptom
            kept.append(replace(violation, symptom=symptom))
    return replace(answer, violations=tuple(kept), differing=found.differing)


def _violations(outcome: Outcome, found: Fate, damage: Sequence[Violation]) -> Iterator[Violation]:
    next_run = NextRun(ending=ending(outcome), failed=found.stuck, output=words_of(outcome) or None)
    for violation in damage:
        yield replace(violation, harm=found.damaged[violation.path or b""], next_run=next_run)
    for each in found.objections:
        made = Violation(Rule.NEXT_RUN, each.path, each.observed, harm=each.harm, next_run=next_run)
        yield replace(made, symptom=Symptom(each.harm))


def _unjudged(refusal: Refusal) -> Answer:
    return replace(answer_of(Outcome(), keep_stdout=False), unjudged=refusal)


def _not_repeatable(outcome: Outcome) -> Refusal:
    return Refusal(
        Reason.RECORDING_RUN_FAILED,
        f"run again on the initial state, the operation {ending_with_words(outcome)}",
        "keep all that it remembers between runs inside the state, or leave out --rerun",
    )


def stopped_by_guard(trespass: Trespass, state: str) -> Refusal:
    path = trespass.path.decode(errors="surrogateescape")
    if trespass.change is Change.UNSEEN:
        what = "started a program that may be run but not read, so its calls cannot be watched"
        step = "make that program readable, or leave out --rerun"
    elif (state + "/").startswith(path + "/"):
        what = f"was stopped before it could remove or rename {shown(path)}, which holds the state"
        step = "put the directory that is renamed inside a new one, and make that the state"
    else:
        deed = _VERBS[trespass.change].format(shown(path))
        what = f"was stopped before it could {deed}, which is outside the state"
        step = (
            f"if its content does not matter, add {pasteable(['--disposable', path])}; "
            "otherwise have the program keep it in the state, for example through env"
        )
    return Refusal(Reason.WORLDS_UNJUDGED, f"the next run {what}", step)
