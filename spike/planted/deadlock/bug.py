"""Two locks are taken in the order in which the arguments name them."""

import fcntl
import sys
from contextlib import ExitStack

with ExitStack() as locks:
    for name in sys.argv[1:]:
        fcntl.flock(locks.enter_context(open(f"state/{name}.lock", "a")), fcntl.LOCK_EX)
    with open("state/notes.txt", "a") as file:
        file.write(" to ".join(sys.argv[1:]) + "\n")
