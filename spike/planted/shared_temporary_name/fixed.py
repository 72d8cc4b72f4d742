"""Each copy has a temporary file of its own."""

import os
import sys
import tempfile

fd, temporary = tempfile.mkstemp(dir="state")
with open(fd, "w") as file:
    file.write(f"{sys.argv[1]}\n")
os.rename(temporary, "state/notes.txt")
