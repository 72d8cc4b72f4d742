import json
import shutil
import subprocess

import pytest

import sideeye
from sideeye.model.landmark import prefix_hash
from sideeye.model.op import Op, OpKind
from sideeye.tools.handover import bundle
from tests.engine.project import BY_RENAME, IN_PLACE, OLD_OR_NEW, Project, outcome, shell


def test_the_replay_line_runs_as_pasted_from_anywhere(tmp_path):
    awkward = tmp_path / "it's a $(place)"
    awkward.mkdir()
    report = Project(awkward).explore(IN_PLACE)
    pasted = subprocess.run(["bash", "-c", report.replay], cwd=tmp_path, capture_output=True)
    assert (pasted.returncode, b"f is empty" in pasted.stdout) == (1, True)


def test_replay_judges_one_world_confirms_it_and_saves_nothing(project):
    found = project.explore(IN_PLACE, check=OLD_OR_NEW)
    report = project.replay(found.case)
    assert (outcome(report), report.explored, report.earliest) == ("FAIL", 2, found.earliest)
    assert report.findings[0].confirmation == "real_kill"
    assert len(list((project.directory / ".sideeye/cases").iterdir())) == 1


def test_a_fixed_bug_no_longer_applies_and_goes_green_when_explored(project):
    case = project.explore(IN_PLACE).case
    assert outcome(project.replay(case, BY_RENAME)) == "case_no_longer_applies"
    assert outcome(project.replay(case, BY_RENAME, or_explore=True)) == "PASS"
    assert outcome(project.replay(case, f": > g; {IN_PLACE}", or_explore=True)) == "FAIL"


def test_a_fix_in_the_recovery_code_passes_the_same_world(project):
    keys = {"builtin": False, "operation": "cp f backup; echo new > f"}
    case = project.explore(check=OLD_OR_NEW, **keys).case
    repairing = f"test -s f || cp backup f; {OLD_OR_NEW}"
    assert outcome(project.replay(case, check=repairing, **keys)) == "PASS"
    assert outcome(project.replay(case, check=repairing, stored=True, **keys)) == "PASS"


def test_the_point_is_found_whatever_follows_it_and_whatever_failed_before(project):
    case = project.explore(IN_PLACE).case
    report = project.replay(case, f"mkdir f 2> /dev/null || :; {IN_PLACE}; : > later")
    assert (outcome(report), report.earliest.crash_point) == ("FAIL", 3)


def test_random_names_before_the_point_do_not_matter(project):
    case = project.explore("t=$(mktemp -p .); rm f; echo new > $t; mv $t f").case
    assert outcome(project.replay(case)) == "FAIL"


def test_a_committed_case_works_in_another_checkout(project, tmp_path_factory):
    other = Project(tmp_path_factory.mktemp("checkout"))
    case = shutil.copy(project.explore(IN_PLACE).case, other.directory)
    report = other.replay(case, IN_PLACE)
    assert (outcome(report), report.earliest.before.path) == ("FAIL", str(other.state / "f"))
    assert outcome(other.replay(case, IN_PLACE, stored=True)) == "state_incomplete"


def test_a_stored_state_is_judged_without_the_operation(project):
    case = project.explore(IN_PLACE, check=OLD_OR_NEW).case
    report = project.replay(case, "exit 9", check=OLD_OR_NEW, stored=True)
    assert (outcome(report), report.findings[0].confirmation) == ("FAIL", "stored")
    assert report.replay.endswith("--stored")


def test_the_prefix_hash_is_that_of_the_interface():
    assert prefix_hash([Op(OpKind.OPEN, b"db"), Op(OpKind.WRITE, b"db")]) == "749c1517e977c656"


@pytest.mark.parametrize(("ops_total", "expected"), [(2, "FAIL"), (3, "case_no_longer_applies")])
def test_an_old_case_counts_only_the_ten_ops(project, ops_total, expected):
    path = str(project.state / "f")
    define = {"setup": shell("echo old > f"), "operation": shell(f"chmod 600 f; {IN_PLACE}")}
    case = project.directory / "old.json"
    case.write_text(
        json.dumps(
            {
                "schema": "sideeye/case",
                "case_version": 3,
                "sideeye_version": "1.12.0",
                "contract_version": 19,
                "define": {"state": "state", "expected_status": 0, **define},
                "k": 2,
                "ops_total": ops_total,
                "prefix_hash": "749c1517e977c656",
                "after_class": "open",
                "after_path": path,
                "before_class": "write",
                "before_path": path,
                "violation": "hybrid",
            }
        )
    )
    report = project.replay(case)
    assert outcome(report) == expected
    assert [finding.crash_point for finding in report.findings] in ([], [3])


def test_replay_does_not_take_another_order_for_the_cases(project):
    """Index before data is the bug, and replay meets the safe order first."""
    turn = project.directory / "turn"
    operation = f"""
        if [ -e {turn} ]; then rm {turn}; names='data index'; else names='index data'; fi
        for name in $names; do echo new > tmp; mv tmp $name; done"""
    keys = {
        "setup": "echo old > data; echo old > index",
        "check": "cat data index | xargs | grep -qxE 'old old|new old|new new'",
    }
    found = project.explore(operation, **keys)
    assert outcome(found) == "FAIL"
    turn.touch()
    assert outcome(project.replay(found.case)) == "FAIL"


def test_a_fresh_state_is_emptied_before_setup_and_put_back(project):
    case = project.explore(IN_PLACE, setup="test ! -e mine; echo old > f").case
    project.state.mkdir()
    (project.state / "mine").write_text("kept")
    assert outcome(project.replay(case)) == "setup_failed"
    assert outcome(sideeye.replay(case, project.options(), fresh_state=True)) == "FAIL"
    assert (project.state / "mine").read_text() == "kept"


@pytest.mark.parametrize(
    ("view", "expected"), [(["cat", "state/f"], "FAIL"), (["./view"], "environment")]
)
def test_a_bundle_is_judged_where_its_project_does_not_exist(
    project, tmp_path_factory, view, expected
):
    gone = Project(tmp_path_factory.mktemp("gone"))
    (gone.directory / "view").write_text("#!/bin/sh\ncat state/f\n")
    (gone.directory / "view").chmod(0o755)
    view = [word.replace("./", f"{gone.directory}/") for word in view]
    packed = project.directory / "case.zip"
    bundle(gone.explore(IN_PLACE, view=view).case, packed, 1 << 20, sideeye.Limits())
    shutil.rmtree(gone.directory)
    report = project.replay(packed, stored=True)
    assert outcome(report) == expected
    assert expected == "FAIL" or "--config" in report.next_step
    assert not gone.directory.exists()


def test_the_replay_line_keeps_the_flags_that_the_run_needed(project):
    case = project.explore(IN_PLACE).case
    report = sideeye.replay(case, project.options(check_timeout_s=900), fresh_state=True)
    assert report.replay.endswith("--check-timeout 900 --fresh-state")


def test_a_replay_in_which_nothing_could_fail_says_so(project):
    case = project.explore(IN_PLACE).case
    report = project.replay(case, IN_PLACE, setup=None)
    assert outcome(report) == "PASS"
    assert any("nothing could have failed" in warning for warning in report.warnings)
