"""All the judges of one recorded order, and what they make of a world."""

from __future__ import annotations

from msgspec import Struct

from sideeye.judge.answers import Answer, Answers, difference, ending
from sideeye.judge.file_rules import FileRules, changed_values
from sideeye.model.recording import Recording
from sideeye.model.refusal import Reason, Refusal
from sideeye.model.resolve import Plan
from sideeye.model.text import last_words
from sideeye.model.tree import Tree
from sideeye.model.violation import Rule, Violation

COMMAND_RULES = (Rule.VIEW, Rule.CHECKER)


class Judgement(Struct, frozen=True, gc=False):
    violations: tuple[Violation, ...] = ()
    unjudged: Refusal | None = None
    """Why a world with no violation still does not pass."""
    claimed: bool = False
    answers: Answers = Answers()

    @property
    def commands_object(self) -> bool:
        return any(violation.rule in COMMAND_RULES for violation in self.violations)


def claim_size(plan: Plan, output: bytes) -> int | None:
    """How much had been printed once the marker was complete."""
    if plan.marker is None or plan.marker not in output:
        return None
    return output.index(plan.marker) + len(plan.marker)


class Judges:
    def __init__(self, plan: Plan, recording: Recording, old: Answers, new: Answers) -> None:
        """`old` and `new` are the controls' answers on the initial and the final state."""
        self.old, self.new = old, new
        self._plan = plan
        self._initial = recording.initial
        self.rules = FileRules(recording.initial, recording.final, plan.is_scratch)

    def is_claimed(self, output_size: int, claim: int | None, ended: bool) -> bool:
        return (claim is not None and output_size >= claim) or (ended and self._plan.define.durable)

    def judge(
        self,
        tree: Tree,
        answers: Answers,
        *,
        claimed: bool,
        at_claim: Tree | None = None,
        live: bool = False,
    ) -> Judgement:
        """Most violations of a `live` world may turn out to be values that vary, so all count."""
        found = []
        if self._plan.builtin:
            found = self.rules.violations(tree, claimed=claimed, at_claim=at_claim, every=live)
        unjudged = None
        for role, answer in answers.given.items():
            if answer.timed_out:
                unjudged = Refusal(
                    Reason.CHILD_TIMED_OUT,
                    f"the {role} {ending(answer)}, also when run alone",
                    f"if the program hangs on this state, let the {role} fail after a time of "
                    "its own, for example with `timeout`; if it is slow, raise --check-timeout",
                )
            elif not answer.succeeded:
                rule = Rule.VIEW if role == "view" else Rule.CHECKER
                found.append(Violation(rule, None, _failure(role, answer), answer.last_words))
            elif role == "view" and (violation := self._wrong_view(answer, claimed)):
                found.append(violation)
        return Judgement(tuple(found), None if found else unjudged, claimed, answers)

    def shows_old_state(self, tree: Tree, answers: Answers) -> bool:
        """Whether nothing of what the operation should have changed has changed."""
        if answers.view and self.old.view and self.new.view:
            return answers.view.digest == self.old.view.digest != self.new.view.digest
        changed = set(changed_values(self._initial, tree))
        return bool(self.rules.changed) and changed.isdisjoint(self.rules.changed)

    def _wrong_view(self, view: Answer, claimed: bool) -> Violation | None:
        old, new = self.old.view, self.new.view
        assert old and new
        if view.digest == new.digest or (view.digest == old.digest and not claimed):
            return None
        printed = last_words(view.printed)
        if view.digest == old.digest:
            text = "success was claimed, but the view still shows the old state"
            return Violation(Rule.VIEW, None, text, printed, still_old=True)
        if not view.printed:
            return Violation(Rule.VIEW, None, "the view prints nothing", view.last_words)
        details = difference(old, view, "before the run", "now")
        if old.digest != new.digest:
            details += "\n" + difference(new, view, "after a whole run", "now")
        text = "the view shows neither the old state nor the new one"
        return Violation(Rule.VIEW, None, text, details, unknown_value=True)


def _failure(role: str, answer: Answer) -> str:
    said = answer.last_words.rpartition("\n")[2][:200]
    return f"the {role} {ending(answer)}" + (f": {said}" if said else "")
