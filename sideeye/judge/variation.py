"""Judge a live world, whose bytes may rightly differ from the recording's."""

from __future__ import annotations

from collections.abc import Sequence

from msgspec import Struct
from msgspec.structs import replace

from sideeye.judge.answers import Answers
from sideeye.judge.commands.check import Check
from sideeye.judge.commands.view import View
from sideeye.judge.files.values import same_at
from sideeye.judge.panel import Judgement
from sideeye.model.refusal import Reason, Refusal
from sideeye.model.text import shown
from sideeye.model.tree import Tree
from sideeye.model.violation import Rule, Violation


class Ending(Struct, frozen=True):
    """How one unfaulted run ended."""

    tree: Tree
    answers: Answers | None
    """None if the view was not asked."""


def is_doubtful(violation: Violation, *, after_one_recording: bool) -> bool:
    """Whether a further recording could explain it away. A name that varies shows at once."""
    return violation.unknown_value or (
        violation.rule is Rule.NOT_DURABLE and not after_one_recording
    )


def believed(judgement: Judgement, own: Ending, others: Sequence[Ending]) -> Judgement:
    """Drop the violations that are about a value, or a name, that varies between runs.

    One of `others` must be later than the live run: two runs in one second agree on the time.
    """
    kept = tuple(v for v in judgement.violations if not _varies(v, own, others))
    if len(kept) == len(judgement.violations):
        return judgement
    check = judgement.answers.given.get(Check.role)
    if check is not None and check.succeeded:
        return replace(judgement, violations=kept)
    path = next(v.successor or v.path for v in judgement.violations if v not in kept)
    subject = "the view" if path is None else shown(path)
    unjudged = Refusal(
        Reason.WORLDS_UNJUDGED,
        f"{subject} differs from run to run, so a live run's value cannot be told from damage",
        "declare a check that decides whether the state is sound, or pin what varies "
        "(the clock, a random seed)",
    )
    return replace(judgement, violations=kept, unjudged=unjudged)


def _varies(violation: Violation, own: Ending, others: Sequence[Ending]) -> bool:
    # The next run has references of its own, and its failure stands whatever the bytes were.
    is_stuck = violation.is_harmful and violation.next_run and violation.next_run.failed
    if violation.rule is Rule.NEXT_RUN or is_stuck:
        return False
    if violation.path is None:
        views = (e.answers.given.get(View.role) for e in (own, *others) if e.answers)
        return violation.unknown_value and len({view.digest for view in views if view}) > 1
    path = violation.successor or violation.path
    mine = own.tree.at(path)
    for other in others:
        theirs = other.tree.at(path)
        if mine is None or theirs is None:
            if mine is not theirs:
                return True
        elif violation.unknown_value and not (
            same_at(own.tree, other.tree, path) if violation.by_content else mine.same_value(theirs)
        ):
            return True
    return False
