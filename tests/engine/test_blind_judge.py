"""With the file rules off, a judge that never reads what changed cannot give a PASS."""

import pytest

from tests.engine.project import BY_RENAME, IN_PLACE, OLD_OR_NEW, outcome, python

SETUP = "echo old > f; echo setting > config"
BLIND = "grep -qx setting config"


def explore(project, operation=IN_PLACE, **keys):
    return project.explore(operation, **{"setup": SETUP, "builtin": False, "recordings": 1, **keys})


@pytest.mark.parametrize(
    "judge", [{"check": BLIND}, {"view": "cat config"}, {"view": ["cat", "state/config"]}]
)
def test_a_blind_judge_is_refused_and_the_files_are_named(project, judge):
    report = explore(project, **judge)
    assert outcome(report) == "checker_not_falsified"
    assert "changes (f)" in report.message


@pytest.mark.parametrize("other", [{"builtin": True}, {"check": OLD_OR_NEW}])
def test_one_judge_that_sees_is_enough(project, other):
    assert outcome(explore(project, BY_RENAME, view="cat config", **other)) == "PASS"


@pytest.mark.parametrize(
    "operation, verdict",
    [(IN_PLACE, "checker_not_falsified"), (f"{IN_PLACE}; echo more >> g", "PASS")],
)
def test_scratch_turns_the_file_rules_off_too(project, operation, verdict):
    keys = {"setup": f"{SETUP}; echo some > g", "builtin": True, "scratch": ["f"], "check": BLIND}
    assert outcome(explore(project, operation, **keys)) == verdict


def test_what_a_judge_of_names_finds_is_still_a_fail(project):
    assert outcome(explore(project, "rm f; echo new > f", check=f"{BLIND}; test -e f")) == "FAIL"


def test_a_file_that_is_written_again_with_its_old_bytes_counts_as_changed(project):
    operation = "cp config tmp; mv tmp config; echo new > f"
    assert outcome(explore(project, operation, check=BLIND)) == "PASS"


@pytest.mark.parametrize(
    "reads, verdict", [("open('f', 'rb').read()", "PASS"), ("", "checker_not_falsified")]
)
def test_a_check_may_discard_a_junk_journal_if_it_reads_it(project, reads, verdict):
    check = python(f"assert open('config').read() == 'setting\\n'\n{reads}")
    assert outcome(explore(project, "echo more >> f", check=check)) == verdict


def test_a_script_in_the_state_is_not_what_the_check_judges(project):
    report = explore(
        project, setup=f"{SETUP}; echo true > c.sh", check=["sh", "-e", "state/c.sh"], builtin=True
    )
    assert outcome(report) == "checker_not_falsified"
