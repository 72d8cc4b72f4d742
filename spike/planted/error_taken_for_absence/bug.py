"""Any failure to read the notes is taken to mean that there are none yet."""

import os
from pathlib import Path

try:
    notes = Path("state/notes.txt").read_bytes()
except OSError:
    notes = b""
Path("state/notes.tmp").write_bytes(notes + b"water the plants\n")
os.rename("state/notes.tmp", "state/notes.txt")
