"""A short run is mostly imports."""

import subprocess
import sys

_RUN = """
import sys, sideeye
operation = ["sh", "-c", "echo new > state/t; mv state/t state/f"]
report = sideeye.explore(sideeye.Define(state="state", operation=operation))
print(report.verdict.name, *sys.modules)
"""


def test_a_pass_by_the_file_rules_imports_nothing_that_it_does_not_use(tmp_path):
    (tmp_path / "state").mkdir()
    (tmp_path / "state/f").write_text("old\n")
    said = subprocess.check_output([sys.executable, "-c", _RUN], cwd=tmp_path, text=True)
    verdict, *modules = said.split()
    assert verdict == "PASS"
    unused = {"glob", "json", "shutil", "sqlite3", "tempfile"}
    assert not unused & set(modules)
