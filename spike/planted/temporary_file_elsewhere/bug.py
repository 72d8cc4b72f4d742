"""The new notes are made outside the state, and shutil.move copies them if it cannot rename."""

import shutil
import tempfile

with tempfile.NamedTemporaryFile(dir=".", delete=False) as file:
    file.write(b"pay rent\nwater the plants\n")
shutil.move(file.name, "state/notes.txt")
