"""The file is replaced atomically, but nothing keeps another copy out between read and rename."""

import os
import sys

with open("state/notes.txt") as file:
    notes = file.read()
temporary = f"state/notes.{os.getpid()}.tmp"
with open(temporary, "w") as file:
    file.write(f"{notes}{sys.argv[1]}\n")
os.rename(temporary, "state/notes.txt")
