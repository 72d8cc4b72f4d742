"""The lock is the kernel's, and ends with the process."""

import fcntl
import os
from pathlib import Path

fcntl.flock(os.open("state", os.O_RDONLY), fcntl.LOCK_EX)
Path("state/next").write_text("3 notes\n")
os.rename("state/next", "state/report.txt")
