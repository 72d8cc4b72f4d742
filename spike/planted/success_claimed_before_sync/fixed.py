"""The directory is synced too before success is printed."""

import os

with open("state/notes.tmp", "w") as file:
    file.write("pay rent\nwater the plants\n")
    file.flush()
    os.fsync(file.fileno())
os.rename("state/notes.tmp", "state/notes.txt")
directory = os.open("state", os.O_RDONLY)
os.fsync(directory)
print("saved", flush=True)
