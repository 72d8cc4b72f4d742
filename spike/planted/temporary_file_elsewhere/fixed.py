"""The new notes are made beside the old ones, and moved by rename itself."""

import os
import tempfile

with tempfile.NamedTemporaryFile(dir="state", delete=False) as file:
    file.write(b"pay rent\nwater the plants\n")
os.rename(file.name, "state/notes.txt")
