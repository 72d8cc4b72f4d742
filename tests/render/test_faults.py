"""A fault needs one entry in the table of phrases, and nothing else in the package."""

import re
from importlib.resources import files
from typing import get_args

from msgspec.structs import replace

from sideeye.model.define import Fault
from sideeye.model.report import Verdict
from sideeye.render.faults import PHRASES, FaultPhrases
from sideeye.render.github import annotations
from sideeye.render.html import report_html
from sideeye.render.junit import junit_xml
from sideeye.render.markdown import summary_markdown
from sideeye.render.text import report_text
from tests.render.reports import DISK_FULL, judged


def test_every_fault_has_phrases():
    assert set(PHRASES) == set(get_args(Fault))


def test_no_other_file_names_a_fault():
    quoted = re.compile(f"[\"']({'|'.join(PHRASES)})[\"']")
    sources = [path for path in files("sideeye.render").iterdir() if path.is_file()]
    assert [path.name for path in sources if quoted.search(path.read_text())] == ["faults.py"]


def test_one_entry_is_enough_for_a_new_fault(monkeypatch):
    entry = FaultPhrases("a cosmic ray", "ray", "{call} is hit by {error}", lasting="It glows.")
    monkeypatch.setitem(PHRASES, "ray", entry)
    finding = replace(DISK_FULL, fault="ray", injected=replace(DISK_FULL.injected, error="GAMMA"))
    report = judged(Verdict.FAIL, finding)
    said = report_text(report, colour=False)
    assert "<-- ray" in said
    assert "It glows. The program exits 1." in said
    for render in (annotations, summary_markdown, junit_xml, report_html):
        assert "notes is empty when write(notes) is hit by GAMMA" in str(render([("a", report)]))
