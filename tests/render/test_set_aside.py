"""Findings that are accepted or below the gate fail nothing, and are never left unsaid."""

from xml.etree.ElementTree import fromstring

import pytest
from msgspec.structs import replace

from sideeye.formats.report import dump, load
from sideeye.render.github import annotations
from sideeye.render.junit import junit_xml
from sideeye.render.markdown import summary_markdown
from sideeye.render.text import report_text
from tests.render.reports import FAIL, LOCKED, PASS, SET_ASIDE, UNKNOWN

PASSING = replace(PASS, **SET_ASIDE)


def text(report, verbose=False):
    return report_text(report, colour=False, verbose=verbose)


def test_a_pass_does_not_say_that_nothing_broke():
    assert text(PASSING).splitlines()[0] == (
        "PASS  nothing broke after a crash, "
        "except for 1 accepted finding and 1 finding below the gate"
    )


@pytest.mark.parametrize("report", [PASS, FAIL, replace(UNKNOWN, command_cwd="/srv/app")])
def test_they_are_listed_under_every_verdict(report):
    assert text(replace(report, **SET_ASIDE)).splitlines()[2:4] == [
        "  Accepted    - notes is empty (data-loss; store.py:12; 3f9a1c07): a script mends it",
        "  Below gate  - lock is left (stuck; flock; 0badcafe)",
    ]


def test_verbose_tells_them_all_in_full():
    report = replace(PASS, below_gate=tuple(replace(LOCKED, id=f"{n:08x}") for n in range(20)))
    assert "and 12 more" in text(report)
    assert "Calls" not in text(report)
    assert text(report, verbose=True).count(LOCKED.replay) == 20


def test_ci_lists_them_and_stays_green():
    (suite,) = fromstring(junit_xml([("a", PASSING)]))
    assert [(case.get("name"), case[0].tag) for case in suite] == [
        ("a", "system-out"),
        ("a: accepted 3f9a1c07", "skipped"),
        ("a: below gate 0badcafe", "skipped"),
    ]
    assert [suite.get(key) for key in ("tests", "failures", "errors", "skipped")] == list("3002")
    assert annotations([("a", PASSING)]) == ""
    assert "a script mends it" in summary_markdown([("a", PASSING)])


def test_the_json_report_keeps_them():
    assert load(dump(PASSING), "it") == PASSING
