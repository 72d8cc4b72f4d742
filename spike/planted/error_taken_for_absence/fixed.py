"""Only a file that is not there means that there are no notes yet."""

import os
from pathlib import Path

try:
    notes = Path("state/notes.txt").read_bytes()
except FileNotFoundError:
    notes = b""
Path("state/notes.tmp").write_bytes(notes + b"water the plants\n")
os.rename("state/notes.tmp", "state/notes.txt")
