"""Each balance is replaced safely, but not both at once."""

import os
from pathlib import Path

for name, balance in (("fig", 70), ("oat", 130)):
    Path("state/current/next").write_text(f"{balance}\n")
    os.rename("state/current/next", f"state/current/{name}")
