import re

from markdown_it import MarkdownIt
from msgspec.structs import replace

from sideeye.model.case import Omission
from sideeye.model.report import Verdict
from sideeye.render.markdown import evidence_markdown, summary_markdown
from tests.render import reports
from tests.render.reports import EVIDENCE, HOSTILE

PARSER = MarkdownIt("commonmark").enable(["table", "strikethrough"])


def test_evidence_is_a_bug_report():
    page = PARSER.render(evidence_markdown(EVIDENCE))
    assert page.startswith("<h1>notes is empty after a crash between open(notes) and write(notes)")
    for part in ("<code>python3 main.py</code>", "store.py:12", "buy milk", "<td>9 bytes</td>"):
        assert part in page
    assert "temporary file" in page.partition("<h2>Cure</h2>")[2]
    assert "<li>power loss was not tested</li>" in page
    assert PARSER.parse(evidence_markdown(EVIDENCE))[-1].content == reports.REPLAY + "\n"


def test_evidence_without_a_finding_still_says_what_broke():
    page = evidence_markdown(replace(EVIDENCE, finding=None))
    assert page.splitlines()[0] == evidence_markdown(EVIDENCE).splitlines()[0]
    assert "line 1: unexpected end" in page


def test_evidence_names_what_a_bundle_left_out():
    omission = Omission(path=b"big/\xffvideo", size=1 << 30, sha256="ab" * 32)
    row = f"| `big/\\xffvideo` | 1,073,741,824 | `{'ab' * 32}` |"
    assert row in evidence_markdown(EVIDENCE, [omission])


def test_the_summary_has_a_row_for_each_run():
    named = [("a.toml", reports.FAIL), ("b.toml", reports.PASS), ("c.toml", reports.UNKNOWN)]
    page = PARSER.render(summary_markdown(named))
    assert re.findall(r"<td><strong>(\w+)", page) == ["FAIL", "PASS", "UNKNOWN"]
    assert "sideeye replay" in page
    assert "stop it" in page


def test_the_summary_stays_within_the_size_that_github_shows():
    report = reports.judged(Verdict.FAIL, *[reports.FINDING] * 100)
    summary = summary_markdown([("a", report)] * 20)
    assert len(summary.encode()) < 1 << 20
    assert summary.count("| `a` |") == 20


def test_hostile_text_makes_no_markup():
    omission = Omission(path=b"a|`b\\|<b>", size=1, sha256=HOSTILE)
    evidence = evidence_markdown(reports.poisoned(EVIDENCE), [omission])
    for markdown in (evidence, summary_markdown(reports.HOSTILE_RUNS)):
        page = PARSER.render(markdown)
        assert "&lt;img src=x" in page
        assert not re.search(r"<(img|b|a|script|/script)\b|<strong>bold|[\x00\x1b\x9b\r]", page)
