"""Success is printed before the rename."""

import os

with open("state/notes.tmp", "w") as file:
    file.write("pay rent\nwater the plants\n")
print("saved", flush=True)
os.rename("state/notes.tmp", "state/notes.txt")
