"""The old file is removed to make room for the new one."""

import os

with open("state/notes.tmp", "w") as file:
    file.write("pay rent\nwater the plants\n")
os.remove("state/notes.txt")
os.rename("state/notes.tmp", "state/notes.txt")
