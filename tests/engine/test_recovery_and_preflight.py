import pytest

from sideeye.engine.preflight import preflight
from tests.engine.project import BY_RENAME, OLD_OR_NEW, outcome


@pytest.mark.parametrize(
    ("recovery", "check", "result"),
    [
        ("test -s f || cp backup f", OLD_OR_NEW, "pass"),
        ("true", OLD_OR_NEW, "fail"),
        ("test -s f || exit 127", OLD_OR_NEW, "unknown"),
        ("true", "true", "unknown"),
        ("echo ruined > f", OLD_OR_NEW, "unknown"),
    ],
)
def test_recovery_is_reported_and_never_changes_the_verdict(project, recovery, check, result):
    report = project.explore("cp f backup; echo new > f", recovery=recovery, recovery_check=check)
    assert (outcome(report), report.earliest.recovery.result) == ("FAIL", result)


def test_preflight_accepts_what_can_be_recorded(project):
    document = preflight(*project.split(BY_RENAME + "; echo saved", marker="saved"))
    assert (document.outcome, document.exit_code) == ("recording_accepted", 0)
    assert (document.marker_observed, document.differences) == (True, None)
    assert outcome(preflight(*project.split("exit 3"))) == "recording_run_failed"


def test_preflight_twice_names_what_differs_without_quoting_it(project):
    operation = "date +secret%s > f; : > name.$$; echo same > g"
    document = preflight(*project.split(operation), twice=True)
    assert (document.outcome, document.exit_code, document.differences_total) == (
        "runs_differ",
        1,
        3,
    )
    hows = sorted(difference.how for difference in document.differences)
    assert hows == ["content_differs", "only_in_first", "only_in_second"]
    assert document.repeat_gap_ms >= 2000
    assert "secret" not in document.differences[0].shape
