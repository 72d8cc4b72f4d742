import re
import subprocess
import sys

import pytest
from msgspec.structs import replace

from sideeye.model.finding import CallSite, Frame
from sideeye.model.report import Difference, Preflight, Verdict
from sideeye.model.text import shown
from sideeye.render.text import report_text
from tests.render import reports
from tests.render.reports import FAIL, FINDING, judged


def text(document):
    return report_text(document, colour=False)


def words(document):
    return " ".join(text(document).split())


def test_a_failure_leads_with_what_broke_and_ends_with_its_replay():
    first, *_, last = text(FAIL).splitlines()
    assert first == "FAIL  notes is empty after a crash between open(notes) and write(notes)"
    assert last == reports.REPLAY


def test_a_finding_tells_the_whole_story_in_order():
    story = [
        "1 open notes (truncates) ---- crash ---- 2 write notes (9 bytes at 0)",
        "calls 1 and 2: store.py:12 in save | path.write_text(text) from main.py:3",
        "No other file in the state holds the old content",
        "| buy milk",
        "| pay rent",
        "| line 1: unexpected end",
        FINDING.diagnosis.explanation,
        FINDING.diagnosis.cure,
        "crash point 2",
        FINDING.confirmation_detail,
    ]
    positions = [words(FAIL).index(part) for part in story]
    assert positions == sorted(positions)
    assert "L0" not in text(FAIL)


def test_a_failing_check_blames_only_a_file_that_the_finding_names():
    finding = replace(FINDING, violation="checker", observed="the check exited 1: " + "x" * 150)
    first = text(judged(Verdict.FAIL, finding)).splitlines()[0]
    assert first.startswith("FAIL  notes is empty and the check exited 1: xxx")
    assert "x... - after a crash" in first
    unnamed = replace(finding, subject="(named by the checker, not by path)")
    assert text(judged(Verdict.FAIL, unnamed)).startswith("FAIL  the check exited 1: xxx")


def test_without_frames_the_source_is_the_program():
    calls = tuple(replace(call, site=CallSite(program="cp a b")) for call in FINDING.calls)
    assert "made by cp a b" in words(judged(Verdict.FAIL, replace(FINDING, calls=calls)))


def made_at(*frames):
    site = CallSite(program="python3 main.py", language="python", frames=frames)
    return replace(FINDING, calls=tuple(replace(call, site=site) for call in FINDING.calls))


def test_the_source_leaves_out_the_runtime_and_names_compiled_code():
    finding = made_at(
        Frame(file="/usr/lib/python3.11/threading.py", line=975, function="run"),
        Frame(file="/srv/app/main.py", line=3, function="work", text="fast.save()"),
        Frame(file="/srv/app/fast.abi3.so", line=0, function="save_all"),
    )
    assert (
        "main.py:3 in work | fast.save() through compiled code: save_all in fast.abi3.so Files"
        in (words(judged(Verdict.FAIL, finding)))
    )


def test_warnings_are_wrapped_and_told_apart():
    report = replace(reports.PASS, warnings=("a long warning " * 20, "another"))
    assert max(map(len, text(report).splitlines())) <= 100
    assert "Warning - a long warning" in words(report)
    assert "warning - another" in words(report)


def test_verbose_shows_every_finding_and_a_cure_only_once():
    second = replace(reports.POWER_CUT, replay="sideeye replay 2.json")
    report = judged(Verdict.FAIL, FINDING, second, reports.DISK_FULL)
    said = " ".join(report_text(report, colour=False, verbose=True).split())
    assert said.count(FINDING.diagnosis.cure) == 1
    assert text(report).splitlines()[-1] == reports.REPLAY
    for part in (
        "Finding 2: notes is empty after a power cut",
        "lost: its data",
        "unlucky timing",
        "add an fsync of the state directory after call 2",
        "sideeye replay 2.json",
        "Finding 3: notes is empty when write(notes) fails with ENOSPC",
        "| No space left on device",
        "may recover by itself",
        "recovery does not repair this world",
    ):
        assert part in said


def test_a_power_cut_that_no_sync_cures_says_so():
    cut = replace(reports.POWER_CUT.power_cut, fix=(), fix_outcome="no_sync_helps")
    report = judged(Verdict.FAIL, replace(reports.POWER_CUT, power_cut=cut))
    assert "No sync added inside the state helps" in words(report)


@pytest.mark.parametrize("report", [FAIL, reports.PASS, reports.UNKNOWN, reports.SETUP_ERROR])
def test_every_verdict_says_what_was_not_tested(report):
    assert text(report).startswith(report.verdict.value.replace("_", " "))
    assert all(item in words(report).partition("Not tested")[2] for item in report.not_tested)


def test_a_pass_is_short():
    assert len(text(reports.PASS).splitlines()) <= 8


def test_a_pass_within_a_budget_gives_what_it_covered_and_skipped():
    coverage = replace(reports.PASS.coverage[0], fault="power-loss", skipped=9, families=("tears",))
    said = words(replace(reports.PASS, coverage=(coverage,)))
    assert said.startswith("PASS nothing broke after a power cut (sampled: 9 worlds skipped)")
    assert "families covered: tears" in said


def test_a_refusal_gives_what_was_seen_and_the_next_step():
    assert words(reports.SETUP_ERROR).startswith("SETUP ERROR setup exited 2: Seen")
    for part in ("no such file", "Next step mend it", "setup_failed"):
        assert part in words(reports.SETUP_ERROR)


def test_preflight_lists_the_differences():
    preflight = Preflight(
        schema="sideeye/preflight",
        schema_status="frozen",
        contract_version=100,
        outcome="runs_differ",
        exit_code=1,
        crash_points=2,
        expected_status=0,
        oracle_verified=True,
        l0="",
        oracle="",
        processes="",
        not_checked=("the check",),
        differences_total=3,
        differences=(Difference(path="log", how="content_differs", shape="at byte 4"),),
    )
    assert "log: differs in content (at byte 4) and 2 more Not checked the check" in words(
        preflight
    )
    assert text(replace(preflight, outcome="recording_accepted")).startswith("ACCEPTED")


@pytest.mark.parametrize("report", [report for _, report in reports.HOSTILE_RUNS])
@pytest.mark.parametrize("verbose", [False, True])
def test_no_user_text_can_drive_a_terminal_or_a_ci_runner(report, verbose):
    lines = report_text(report, colour=False, verbose=verbose).split("\n")
    assert "\\x1b[2J" in text(report)
    assert [shown(line) for line in lines] == lines
    assert not [line for line in lines if line.lstrip().startswith("::")]


def test_colour_adds_only_colour_and_leaves_the_replay_line_bare():
    coloured = report_text(FAIL, colour=True)
    assert coloured != text(FAIL)
    assert re.sub(r"\x1b\[[\d;]+m", "", coloured) == text(FAIL)
    assert coloured.splitlines()[-1] == reports.REPLAY


def test_rich_is_not_imported():
    code = "import sys, sideeye.render.text; sys.exit('rich' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
