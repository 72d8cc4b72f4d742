"""A PASS names the faults that it says nothing of."""

from sideeye.render.run_sections import verdict_line
from tests.engine.project import BY_RENAME, outcome


def test_a_pass_for_io_errors_means_writes_and_names_every_other_fault(project):
    report = project.explore(BY_RENAME, fault="io-error", recordings=1)
    assert outcome(report) == "PASS"
    assert verdict_line(report).endswith("an I/O error on writing")
    said = "\n".join(report.not_tested)
    assert "I/O errors struck only writes" in said
    for fault in ("crashes", "power loss", "full disk", "signal", "read", "devices", "at once"):
        assert fault in said
