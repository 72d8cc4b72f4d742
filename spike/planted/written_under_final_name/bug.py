"""A report that exists is taken as done, but it exists before it is whole."""

from pathlib import Path

report = Path("state/report.txt")
if not report.exists():
    report.write_text("3 notes\n")
