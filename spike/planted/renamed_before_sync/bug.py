"""The temporary file is renamed into place without a sync."""

import os

with open("state/notes.tmp", "w") as file:
    file.write("pay rent\nwater the plants\n")
os.rename("state/notes.tmp", "state/notes.txt")
