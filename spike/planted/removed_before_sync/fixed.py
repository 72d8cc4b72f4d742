"""The archive and its directory are synced before the original is removed."""

import gzip
import os

with open("state/notes.txt", "rb") as source, open("state/notes.txt.gz", "wb") as archive:
    archive.write(gzip.compress(source.read(), mtime=0))
    archive.flush()
    os.fsync(archive.fileno())
os.fsync(os.open("state", os.O_RDONLY))
os.unlink("state/notes.txt")
