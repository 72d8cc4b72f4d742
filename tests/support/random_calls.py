"""Seeded random programs that make real calls, for property tests.

    interpreter = build_interpreter(tmp_path)         # once
    populate(top)                                     # makes top/state and top/outside
    argv = random_program(interpreter, top, seed=7)   # run it with `top` as its directory

A program has one thread, exits 0 whatever its calls return, and makes the same calls whenever it
starts from the same files. Many calls fail, as names are drawn from a small set. `families` picks
the kinds of call. All but "outside" stay within `top/state`; with "outside", call `populate` afresh
in an empty `top` before each run.
"""

import os
import random
from pathlib import Path

from tests.support.compile import compile_c

FAMILIES = frozenset(
    {"data", "names", "syncs", "output", "links", "copies", "fallocate", "attributes"}
    | {"exchange", "tmpfile", "fifos", "mappings", "outside"}
)
BASIC = frozenset({"data", "names", "syncs", "output"})
"""open, write, truncate, mkdir, rmdir, rename, unlink, fsync, fdatasync and printing."""
INSIDE = FAMILIES - {"outside"}

_SLOTS = 3
_FILES = ["a", "b", "c", "d/a", "d/b", "e/a", "d/e/a"]
_DIRECTORIES = ["d", "e", "d/e"]
_SIZES = [0, 1, 5, 100, 100, 4096, 5000, 70_000]
_FALLOCATE_MODES = [0, 0, 1, 3, 0x10]  # Plain, KEEP_SIZE, PUNCH_HOLE and ZERO_RANGE.


def build_interpreter(directory):
    return compile_c(Path(__file__).with_suffix(".c"), directory, "-w")


def populate(top):
    for root in ("state", "outside"):
        (top / root / "d").mkdir(parents=True, exist_ok=True)
        (top / root / "a").write_bytes(root.encode() * 2000)
        (top / root / "d" / "b").write_bytes(b"old")


def random_program(interpreter, top, *, seed, steps=60, families=INSIDE):
    """Write the script into `top`, and return the argv that runs it."""
    script = top / f"script-{seed}.txt"
    script.write_text("".join(f"{line}\n" for line in random_script(seed, steps, families)))
    return [str(interpreter), str(script)]


def random_script(seed, steps, families=INSIDE):
    """The lines, which random_calls.c describes."""
    draw = _Draw(random.Random(seed), families)
    calls = [call for family in sorted(families) for call in _CALLS[family]]
    opening = [("open", slot, draw.file(), os.O_RDWR | os.O_CREAT, 0o644) for slot in range(_SLOTS)]
    lines = opening + [draw.one(calls)(draw) for _ in range(steps)]
    return [" ".join(map(str, line)) for line in lines]


class _Draw:
    def __init__(self, generator, families):
        self.one = generator.choice
        self._roots = ["state"] * 3 + ["outside"] * ("outside" in families)
        self._sync_flags = [0] * 6 + [os.O_SYNC, os.O_DSYNC] * ("syncs" in families)

    def slot(self):
        return self.one(range(_SLOTS))

    def size(self):
        return self.one(_SIZES)

    def seed(self):
        return self.one(range(1000))

    def file(self):
        return f"{self.one(self._roots)}/{self.one(_FILES)}"

    def directory(self):
        return f"{self.one(self._roots)}/{self.one(_DIRECTORIES)}"

    def path(self):
        return self.one([self.file, self.file, self.directory])()

    def flags(self):
        access = self.one([os.O_RDWR, os.O_RDWR, os.O_WRONLY])
        extra = self.one([0, 0, os.O_TRUNC, os.O_APPEND, os.O_EXCL])
        return access | os.O_CREAT | extra | self.one(self._sync_flags)


_CALLS = {
    "data": [
        *[lambda d: ("open", d.slot(), d.file(), d.flags(), d.one([0o644, 0o600, 0o777]))] * 4,
        *[lambda d: ("write", d.slot(), d.size(), d.seed())] * 4,
        lambda d: ("pwrite", d.slot(), d.size(), d.size(), d.seed()),
        lambda d: ("writev", d.slot(), d.one([-1, d.size()]), d.size(), d.seed()),
        lambda d: ("seek", d.slot(), d.size()),
        lambda d: ("ftruncate", d.slot(), d.size()),
        lambda d: ("truncate", d.file(), d.size()),
        lambda d: ("close", d.slot()),
    ],
    "names": [
        *[lambda d: ("mkdir", d.directory())] * 2,
        *[lambda d: ("rename", d.file(), d.file())] * 3,
        lambda d: ("rename", d.directory(), d.directory()),
        lambda d: ("rmdir", d.directory()),
        lambda d: ("unlink", d.file()),
    ],
    "syncs": [
        lambda d: ("fsync", d.slot()),
        lambda d: ("fdatasync", d.slot()),
        lambda d: ("open", d.slot(), d.one(["state", d.directory()]), os.O_RDONLY, 0),
    ],
    "output": [lambda d: ("print", f"line-{d.seed()}")],
    "links": [
        *[lambda d: ("link", d.file(), d.file())] * 2,
        # No target has `..`, so no link leads out of the tree that it is in.
        lambda d: ("symlink", d.one(_FILES + _DIRECTORIES), d.path()),
    ],
    "copies": [lambda d: ("copy", d.slot(), d.file(), d.size(), d.one([0, 1, 300]))] * 2,
    "fallocate": [lambda d: ("fallocate", d.slot(), d.one(_FALLOCATE_MODES), d.size(), d.size())],
    "attributes": [
        lambda d: ("chmod", d.path(), d.one([0o700, 0o755, 0o2775])),
        lambda d: ("utime", d.path(), 1_000_000 + d.seed()),
        lambda d: ("setxattr", d.path(), d.one(["user.a", "user.b"]), d.one([0, 20])),
        lambda d: ("removexattr", d.path(), "user.a"),
    ],
    "exchange": [lambda d: ("exchange", d.path(), d.path())],
    "tmpfile": [
        lambda d: ("open", d.slot(), d.directory(), os.O_TMPFILE | os.O_RDWR, 0o600),
        lambda d: ("linkfd", d.slot(), d.file()),
    ],
    "fifos": [lambda d: ("mkfifo", d.one(["state/fifo", "state/d/fifo"]))],
    "mappings": [
        *[lambda d: ("store", d.slot(), d.size(), d.size(), d.seed())] * 3,
        lambda d: ("msync", d.slot()),
    ],
    "outside": [lambda d: ("rename", d.path(), d.path())] * 2,
}
