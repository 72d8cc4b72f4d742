"""Both balances go into a new directory, and one rename of a symlink switches to it."""

import os
from pathlib import Path

os.mkdir("state/2")
for name, balance in (("fig", 70), ("oat", 130)):
    Path(f"state/2/{name}").write_text(f"{balance}\n")
os.symlink("2", "state/next")
os.rename("state/next", "state/current")
