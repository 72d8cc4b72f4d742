"""The clean-up knows only a temporary name."""

import os
import zlib
from pathlib import Path

try:
    Path("state/notes.tmp").write_bytes(zlib.compress(Path("state/notes.txt").read_bytes()))
    os.rename("state/notes.tmp", "state/notes.z")
    os.unlink("state/notes.txt")
except KeyboardInterrupt:
    Path("state/notes.tmp").unlink(missing_ok=True)
    raise
