"""The content is synced, but not the rename that publishes it."""

import os

with open("state/notes.tmp", "w") as file:
    file.write("pay rent\nwater the plants\n")
    file.flush()
    os.fsync(file.fileno())
os.rename("state/notes.tmp", "state/notes.txt")
print("saved", flush=True)
