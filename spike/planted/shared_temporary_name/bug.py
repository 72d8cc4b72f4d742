"""The last writer is meant to win, but every copy writes to the same temporary file."""

import os
import sys

with open("state/notes.tmp", "w") as file:
    file.write(f"{sys.argv[1]}\n")
os.rename("state/notes.tmp", "state/notes.txt")
