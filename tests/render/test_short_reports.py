"""Several findings: each cause once, the worst in full, in every format."""

from urllib.parse import unquote
from xml.etree.ElementTree import fromstring

from markdown_it import MarkdownIt
from msgspec.structs import replace

from sideeye.model.finding import CallSite, Frame, NextRun
from sideeye.model.report import Verdict
from sideeye.render.github import annotations
from sideeye.render.junit import junit_xml
from sideeye.render.markdown import evidence_markdown, summary_markdown
from sideeye.render.text import report_text
from tests.render import reports
from tests.render.reports import FINDING, LOCKED, SEVERAL, TRUNCATION, judged


def text(report, verbose=False):
    return report_text(report, colour=False, verbose=verbose)


def words(report, verbose=False):
    return " ".join(text(report, verbose).split())


def many(count):
    found = (
        replace(LOCKED, id=f"{n:08x}", observed=f"file{n} is empty", replay=f"sideeye replay {n}")
        for n in range(count)
    )
    return judged(Verdict.FAIL, *found)


def test_several_causes_open_with_a_table():
    assert text(SEVERAL).splitlines()[2:5] == [
        "  #  Harm       What broke      Where        Faults",
        "  1  data-loss  notes is empty  store.py:12  crash and 2 more",
        "  2  stuck      lock is left    flock        crash",
    ]


def test_the_table_leaves_out_columns_that_say_nothing():
    plain = replace(FINDING, calls=())
    assert text(judged(Verdict.FAIL, plain, plain)).splitlines()[2] == "  #  What broke"


def test_a_library_that_only_leads_to_compiled_code_is_not_the_place():
    frames = (
        Frame(file="/v/site-packages/click/core.py", line=9, function="invoke"),
        Frame(file="/v/site-packages/fmt.so", line=0, function="format_in_place"),
    )
    calls = tuple(replace(c, site=CallSite(program="fmt", frames=frames)) for c in FINDING.calls)
    report = judged(Verdict.FAIL, replace(FINDING, calls=calls), LOCKED)
    assert text(report).splitlines()[3].endswith("format_in_place")


def test_a_next_run_that_fails_is_listed_by_its_own_words():
    stuck = replace(
        LOCKED,
        violation="next_run",
        observed="the next run exited with status 1: Error: already locked",
        symptom=None,
        next_run=NextRun(ending="exited with status 1", failed=True),
    )
    row = text(judged(Verdict.FAIL, FINDING, stuck)).splitlines()[4]
    assert row == "  2  stuck  Error: already locked  flock"


def test_one_cause_under_three_faults_is_one_finding():
    said = words(judged(Verdict.FAIL, *TRUNCATION))
    assert said.count("Calls") == 1
    assert "Finding 1" not in said
    for part in (
        "Harm data-loss",
        "Faults crash: after a crash between",
        "power-loss: after a power cut that follows the last call, write(notes); case 000002.json",
        "disk-full: when write(notes) fails with ENOSPC (disk full); it exits 1; heals; case",
        "add an fsync of the state directory",
        "For disk-full: The program may recover by itself.",
        "Id 3f9a1c07",
    ):
        assert part in said


def test_findings_without_an_id_are_never_folded():
    assert "Finding 2:" in text(judged(Verdict.FAIL, FINDING, FINDING))


def test_the_rest_are_told_in_a_few_lines():
    second = text(SEVERAL).partition("Finding 2: ")[2].partition("\n\n")[0]
    assert second.splitlines()[1:] == [
        "  Symptom     | another process holds the lock",
        "  Id          0badcafe",
        "  Replay      sideeye replay cases/000004.json",
    ]


def test_verbose_has_every_fault_and_every_cause_in_full():
    said = words(SEVERAL, verbose=True)
    for part in ("lost: its data", "| No space left on device", "Harm stuck", "made by /bin/flock"):
        assert part in said
        assert part not in words(SEVERAL)
    assert all(finding.replay in said for finding in SEVERAL.findings)


def test_a_report_stays_short_however_many_findings_and_says_what_it_left_out():
    said = text(many(300))
    told = said.count("\nFinding ")
    assert len(said.splitlines()) <= 120
    assert "  and 285 more\n" in said
    assert f"300 findings, of which {300 - told} are not told above" in said
    assert text(many(300), verbose=True).count("\nFinding ") == 300


def test_the_last_line_replays_the_worst_and_not_the_earliest():
    assert text(replace(many(2), replay="sideeye replay 1")).splitlines()[-1] == "sideeye replay 0"


def test_folded_paths_come_harmful_first_and_evidence_has_all():
    paths = ("notes", *(f"page{n}" for n in range(9, 0, -1)))
    (left,) = FINDING.consequence
    consequence = tuple(replace(left, path=path) for path in sorted(paths))
    finding = replace(FINDING, paths=paths, consequence=consequence)
    said = words(judged(Verdict.FAIL, finding))
    assert "Paths notes, page9, page8, page7, page6, page5 and 4 more" in said
    assert said.index("notes: empty") < said.index("page9: empty") < said.index("page8: empty")
    assert said.count("| buy milk") == 1
    assert ", ".join(paths) in words(judged(Verdict.FAIL, finding), verbose=True)
    assert ", ".join(paths) in evidence_markdown(replace(reports.EVIDENCE, finding=finding))


def test_junit_has_a_test_case_for_each_cause():
    (suite,) = fromstring(junit_xml([("app", SEVERAL)]))
    assert [case.get("name") for case in suite] == [
        "app: finding 3f9a1c07",
        "app: finding 0badcafe",
    ]
    assert (suite.get("tests"), suite.get("failures")) == ("2", "2")
    failure = suite[1][0]
    assert failure.get("message").startswith("lock is left")
    assert "Calls" in failure.text
    assert "notes is empty" not in failure.text
    assert failure.text.splitlines()[-1] == LOCKED.replay


def test_a_cause_is_annotated_once_and_the_worst_of_all_runs_come_first():
    mild = judged(Verdict.FAIL, *(replace(f, harm="heals") for f in many(12).findings))
    named = [("a", replace(mild, warnings=("odd",))), ("b", reports.UNKNOWN), ("c", SEVERAL)]
    lines = annotations(named, "/srv").splitlines()
    titles = [unquote(line.split("::")[1].partition("title=sideeye")[2]) for line in lines]
    assert titles[:4] == [
        " FAIL (data-loss): c",
        " FAIL (stuck): c",
        " UNKNOWN: b",
        " FAIL (heals): a",
    ]
    assert len(lines) == 2 + 1 + 12 + 1
    assert "Faults: crash, power-loss, disk-full" in lines[0]
    assert LOCKED.symptom in lines[1]


def test_the_summary_has_the_table_and_tells_a_cause_once():
    page = MarkdownIt("commonmark").enable("table").render(summary_markdown([("a", SEVERAL)]))
    assert "<td>data-loss</td>\n<td>notes is empty</td>\n<td>store.py:12</td>" in page
    assert (page.count("<h4>"), page.count("<strong>Calls")) == (2, 1)
    assert "disk-full:  when write(notes)" in page
    assert LOCKED.replay in page
