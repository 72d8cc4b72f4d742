"""The file is synced before the rename, and its directory after it."""

import os

with open("state/notes.tmp", "w") as file:
    file.write("pay rent\nwater the plants\n")
    file.flush()
    os.fsync(file.fileno())
os.rename("state/notes.tmp", "state/notes.txt")
directory = os.open("state", os.O_RDONLY)
os.fsync(directory)
