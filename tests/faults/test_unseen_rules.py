"""A finding that needs a rule which no real cut has shown is narrow."""

import pytest

import sideeye
from spike.kernel.litmus import LITMUS, MODELS
from spike.kernel.rules import RULES
from tests.engine.project import Project
from tests.faults.simulated import explore


def marks(row, model):
    """Whether the finding is narrow, from each world with the row's outcome."""
    power_loss = explore(*row.program, model)

    def fails(world):
        return world.ended and row.shown_by(world.tree)

    least = [
        power_loss.shrink(world.id, fails) for world in list(power_loss.worlds()) if fails(world)
    ]
    return {power_loss.world(id).narrow or power_loss.needs_unseen_order(id, fails) for id in least}


def test_every_allowed_outcome_belongs_to_one_rule():
    rows = [name for rule in RULES for name in rule.row_names]
    assert sorted(rows) == sorted(row.name for row in LITMUS if "Y" in row.allowed)


UNSEEN = [
    pytest.param(rule, model, id=f"{rule.name}-{model}")
    for rule in RULES
    for model in MODELS
    if rule.is_in(model) and (not rule.seen if model == "posix" else model not in rule.seen)
]


@pytest.mark.parametrize(("rule", "model"), UNSEEN)
def test_what_needs_an_unseen_rule_is_narrow(rule, model):
    assert set().union(*(marks(row, model) for row in rule.rows)) == {True}


@pytest.mark.parametrize(
    ("name", "model"),
    [
        ("append from within a block: ends in zeros", "ext4"),
        ("replace: empty", "posix"),
        ("replace: empty", "xfs"),
        ("rename to a new name: empty", "btrfs"),
        ("overwrite 3 blocks: only the first", "ext4"),
        ("overwrite two blocks apart: only the last", "btrfs"),
        ("O_DSYNC elsewhere: first write lost", "xfs"),
        ("create two, fsync the second: first missing", "posix"),
    ],
)
def test_its_seen_neighbour_is_not(name, model):
    [row] = [row for row in LITMUS if row.name == name]
    assert marks(row, model) == {False}


@pytest.mark.parametrize(("between", "narrow"), [(":", True), ("sync b/f", False)])
def test_the_report_marks_directories_out_of_order_unless_a_sync_explains_it(
    tmp_path, between, narrow
):
    report = Project(tmp_path).explore(
        f": > a/f; : > b/f; {between}",
        setup="mkdir a b",
        check="! grep -rq . a b && { test -e a/f || ! test -e b/f; }",
        fault="power-loss",
        recordings=1,
    )
    assert report.verdict is sideeye.Verdict.FAIL
    assert [finding.power_cut.narrow for finding in report.findings] == [narrow]
