"""The one function that says PASS, as a table."""

import pytest

from sideeye import Options, Verdict
from sideeye.engine.causes import Judged
from sideeye.engine.faults.model import LeftOut
from sideeye.engine.results import Recorded, Results, Sweep, Way
from sideeye.engine.verdict import verdict
from sideeye.judge.panel import Judgement
from sideeye.model.refusal import Reason, Refusal
from sideeye.model.violation import Rule, Violation
from sideeye.model.world import WorldId
from tests.render.reports import FINDING


def refusal(reason):
    return Refusal(reason, "seen", "next")


def swept(**facts):
    return Sweep(**{"fault": "crash", "way": Way("model", ""), "worlds": 3, **facts})


FAILING = [Judged(WorldId(2), Judgement((Violation(Rule.MISSING, b"f", "f is missing"),)))]
UNJUDGED = [Judged(WorldId(2), Judgement(unjudged=refusal(Reason.CHILD_TIMED_OUT)))]
DOUBT = [refusal(Reason.CHECKER_NOT_REPEATABLE)]
CUT, SAMPLED = LeftOut(5, cut_short=True), LeftOut(5)
NO_WITNESS = Recorded(unverified="no inotify")
FOUND = [FINDING]

TABLE = {
    "all pass": (Verdict.PASS, [swept()], {}, {}),
    "a finding": (Verdict.FAIL, [swept(failing=FAILING)], {"findings": FOUND}, {}),
    "a finding outranks every doubt": (
        Verdict.FAIL,
        [swept(unjudged=UNJUDGED, doubts=DOUBT, left_out=CUT)],
        {"findings": FOUND, "recorded": NO_WITNESS},
        {},
    ),
    "a state that was not put back outranks a finding": (
        Reason.STATE_REWRITE_FAILED,
        [swept()],
        {"findings": FOUND, "refusal": refusal(Reason.STATE_REWRITE_FAILED)},
        {},
    ),
    "a doubt": (Reason.CHECKER_NOT_REPEATABLE, [swept(), swept(doubts=DOUBT)], {}, {}),
    "an unjudged world": (Reason.CHILD_TIMED_OUT, [swept(), swept(unjudged=UNJUDGED)], {}, {}),
    "unjudged is not partial": (
        Reason.CHILD_TIMED_OUT,
        [swept(unjudged=UNJUDGED)],
        {},
        {"allow_partial": True, "allow_unverified": True},
    ),
    "a failure with no finding": (Reason.WORLDS_UNJUDGED, [swept(failing=FAILING)], {}, {}),
    "cut short": (Reason.WORLDS_SKIPPED, [swept(left_out=CUT)], {}, {}),
    "cut short by leave": (Verdict.PASS, [swept(left_out=CUT)], {}, {"allow_partial": True}),
    "cut short to nothing": (
        Reason.WORLDS_SKIPPED,
        [swept(worlds=0, left_out=CUT)],
        {},
        {"allow_partial": True},
    ),
    "the default budget": (Verdict.PASS, [swept(left_out=SAMPLED)], {}, {}),
    "no world": (Reason.NOTHING_COULD_FAIL, [swept(worlds=0)], {}, {}),
    "no sweep": (Reason.NOTHING_COULD_FAIL, [], {}, {"shard": (1, 2)}),
    "an empty shard": (Verdict.PASS, [swept(worlds=0)], {}, {"shard": (1, 2)}),
    "no witness": (Reason.COMPLETENESS_NOT_VERIFIED, [swept()], {"recorded": NO_WITNESS}, {}),
    "no witness, by leave": (
        Verdict.PASS,
        [swept()],
        {"recorded": NO_WITNESS},
        {"allow_unverified": True},
    ),
}


@pytest.mark.parametrize(("expected", "sweeps", "facts", "options"), TABLE.values(), ids=TABLE)
def test_the_verdict(expected, sweeps, facts, options):
    found = verdict(Results(sweeps=sweeps, **facts), Options(**options))
    assert (found.reason if isinstance(found, Refusal) else found) is expected
