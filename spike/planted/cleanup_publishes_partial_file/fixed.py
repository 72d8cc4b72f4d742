"""Only a whole file is renamed; the clean-up removes any other."""

import os
from pathlib import Path

try:
    with open("state/notes.tmp", "wb") as file:
        file.write(b"pay rent\nwater the plants\n")
    os.rename("state/notes.tmp", "state/notes.txt")
finally:
    Path("state/notes.tmp").unlink(missing_ok=True)
