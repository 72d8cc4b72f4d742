"""The report gets its name when it is whole."""

import os
from pathlib import Path

report = Path("state/report.txt")
if not report.exists():
    with open("state/report.tmp", "w") as file:
        file.write("3 notes\n")
        file.flush()
        os.fsync(file.fileno())
    os.rename("state/report.tmp", report)
