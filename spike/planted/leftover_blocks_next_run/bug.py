"""The lock is a file's existence, which outlives a crash."""

import os
from pathlib import Path

Path("state/lock").open("x").close()
Path("state/next").write_text("3 notes\n")
os.rename("state/next", "state/report.txt")
os.unlink("state/lock")
