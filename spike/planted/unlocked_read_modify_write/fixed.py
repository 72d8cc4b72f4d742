"""A lock on a separate file is held from before the read until after the rename."""

import fcntl
import os
import sys

with open("state/notes.lock", "a") as lock:
    fcntl.flock(lock, fcntl.LOCK_EX)
    with open("state/notes.txt") as file:
        notes = file.read()
    temporary = f"state/notes.{os.getpid()}.tmp"
    with open(temporary, "w") as file:
        file.write(f"{notes}{sys.argv[1]}\n")
    os.rename(temporary, "state/notes.txt")
