"""Ctrl-C removes the archive as unfinished, even once the original is gone."""

import os
import zlib
from pathlib import Path

try:
    Path("state/notes.z").write_bytes(zlib.compress(Path("state/notes.txt").read_bytes()))
    os.unlink("state/notes.txt")
except KeyboardInterrupt:
    os.unlink("state/notes.z")
    raise
