"""The limits hold for what the operation creates, and the state comes back all the same."""

import os

import pytest

from sideeye.model.options import Limits
from tests.engine.project import BY_RENAME, outcome

_DEEP = "mkdir -p $(printf 'd/%.0s' $(seq 600))"


@pytest.mark.parametrize(
    ("operation", "limits", "reason", "flag"),
    [
        (_DEEP, Limits(), "state_unsnapshotable", "depth"),
        ("mkdir -p a/b/c/d; rm -r a", Limits(depth=3), "state_unsnapshotable", "depth"),
        ("touch $(seq 30)", Limits(entries=20), "state_tree_too_large", "entries"),
        ("seq 9000 > big", Limits(state_bytes=9000), "state_file_too_large", "state_bytes"),
    ],
    ids=["depth", "depth on the way", "entries", "bytes"],
)
def test_an_operation_that_outgrows_a_limit_is_refused(project, operation, limits, reason, flag):
    project.state.mkdir()
    (project.state / "mine").write_text("mine")
    report = project.explore(operation, limits=limits)
    assert outcome(report) == reason
    assert f"--limit {flag}=" in report.next_step
    assert os.listdir(project.state) == ["mine"]


def test_holes_and_further_links_are_free(project):
    operation = f"{BY_RENAME}; seq 1000 > a; ln a b; ln a c; truncate -s 1M sparse"
    assert outcome(project.explore(operation, limits=Limits(state_bytes=9000))) == "PASS"
