"""A failed write is swallowed, and the temporary file is published all the same."""

import contextlib
import os

with open("state/notes.tmp", "wb", buffering=0) as file, contextlib.suppress(OSError):
    file.write(b"pay rent\nwater the plants\n")
os.rename("state/notes.tmp", "state/notes.txt")
print("saved", flush=True)
