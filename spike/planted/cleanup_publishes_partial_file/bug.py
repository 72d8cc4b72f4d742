"""The rename is in a finally block, so Ctrl-C publishes whatever has been written."""

import os

try:
    with open("state/notes.tmp", "wb") as file:
        file.write(b"pay rent\nwater the plants\n")
finally:
    os.rename("state/notes.tmp", "state/notes.txt")
