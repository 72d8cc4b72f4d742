"""A file is compressed, and the original is removed while the archive is unsynced."""

import gzip
import os

with open("state/notes.txt", "rb") as source, open("state/notes.txt.gz", "wb") as archive:
    archive.write(gzip.compress(source.read(), mtime=0))
os.unlink("state/notes.txt")
