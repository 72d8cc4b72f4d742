"""The cases that 2.1.0 writes for a signal, a failed read and a refused rename stay valid."""

import json
from pathlib import Path

import pytest

from sideeye.formats.case import dump_case, read_case
from tests.engine.project import Project
from tests.formats.samples import LIMITS, validate

FIXTURES = Path(__file__).parent / "fixtures" / "2.1.0"


@pytest.mark.parametrize(
    ("fault", "diagnosis"),
    [
        ("interrupt", "cleanup_publishes_partial_file"),
        ("read-error", "error_taken_for_absence"),
        ("cross-device", "temporary_file_elsewhere"),
    ],
)
def test_the_case_opens_whole_and_still_fails(tmp_path, fault, diagnosis):
    path = FIXTURES / f"{fault}-case.json"
    stored, case = json.loads(path.read_bytes()), read_case(path, LIMITS)
    validate(stored, "case")
    again = json.loads(dump_case(case))
    assert (again["injection"], again.get("spot")) == (stored["injection"], stored.get("spot"))
    (finding,) = Project(tmp_path).replay(path, case.define.operation).findings
    assert (finding.fault, finding.diagnosis.name) == (fault, diagnosis)
