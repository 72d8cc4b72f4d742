"""A buffered file finishes short writes and raises on an error, which leaves the old file."""

import os
import sys

try:
    with open("state/notes.tmp", "wb") as file:
        file.write(b"pay rent\nwater the plants\n")
    os.rename("state/notes.tmp", "state/notes.txt")
except OSError as error:
    sys.exit(f"cannot save: {error}")
print("saved", flush=True)
