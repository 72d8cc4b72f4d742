"""Small programs, each with one outcome of a power cut after its last call."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

from sideeye.model.define import Filesystem
from sideeye.model.tree import Tree
from spike.kernel.steps import Program

MODELS: tuple[Filesystem, ...] = ("posix", "ext4", "xfs", "btrfs")
Files = Callable[[str], bytes | None]
OLD, NEW = b"A" * 100, b"a" * 100
BLOCK = 4096


class Litmus(NamedTuple):
    name: str
    program: Program
    outcome: Callable[[Files], bool]
    allowed: str
    """Y or N for each of MODELS."""

    def shown_by(self, tree: Tree) -> bool:
        def read(path: str) -> bytes | None:
            node = tree.at(path.encode())
            return None if node is None else node.content.read()

        return self.outcome(read)


def _row(
    name: str, setup: str, steps: str, outcome: Callable[[Files], bool], allowed: str
) -> Litmus:
    return Litmus(name, Program(setup, steps), outcome, allowed)


# fmt: off
LITMUS = (
    _row("replace: empty", "put f 100", "put t 100; rename t f",
         lambda read: read("f") == b"", "YNYY"),
    _row("replace: zeros", "put f 100", "put t 100; rename t f",
         lambda read: read("f") == bytes(100), "YYNN"),
    _row("rename to a new name: empty", "", "put t 100; rename t f",
         lambda read: read("f") == b"", "YYYY"),
    _row("synced replace: old", "put f 100", "put t 100; fsync t; rename t f",
         lambda read: read("f") == OLD, "YYYY"),
    _row("synced replace: damaged", "put f 100", "put t 100; fsync t; rename t f",
         lambda read: read("f") not in (OLD, NEW), "NNNN"),
    _row("synced replace and directory: not new", "put f 100",
         "put t 100; fsync t; rename t f; fsync .",
         lambda read: read("f") != NEW, "NNNN"),
    _row("O_TRUNC and write: empty", "put f 100", "put f 100",
         lambda read: read("f") == b"", "YYYY"),
    _row("append: longer, with zeros", "put f 4096", "append f 100",
         lambda read: read("f") == b"A" * BLOCK + bytes(100), "YYNN"),
    _row("append 3 blocks: only the last", "put f 4096", "append f 12288",
         lambda read: read("f") == b"A" * BLOCK + bytes(2 * BLOCK) + b"a" * BLOCK, "YYYY"),
    # One write makes one large folio, which sync_file_range cannot write in part.
    _row("append 3 blocks singly: only the last", "put f 4096",
         "append f 4096; append f 4096; append f 4096; flush f 12288 4096",
         lambda read: read("f") == b"A" * BLOCK + bytes(2 * BLOCK) + b"c" * BLOCK, "YYYY"),
    _row("create and fsync: missing", "", "put f 100; fsync f",
         lambda read: read("f") != NEW, "NNNN"),
    _row("mkdir, create and fsync: missing", "", "mkdir d; put d/f 100; fsync d/f",
         lambda read: read("d/f") != NEW, "NNNN"),
    _row("create two, fsync the second: first missing", "", "create a; create b; fsync b",
         lambda read: read("a") is None, "YNNY"),
    _row("overwrite 3 blocks: only the middle", "put f 12288", "write f 0 12288",
         lambda read: read("f") == b"A" * BLOCK + b"a" * BLOCK + b"A" * BLOCK, "YYYY"),
    _row("overwrite 3 blocks singly: only the middle", "put f 12288",
         "write f 0 4096; write f 4096 4096; write f 8192 4096; flush f 4096 4096",
         lambda read: read("f") == b"A" * BLOCK + b"b" * BLOCK + b"A" * BLOCK, "YYYY"),
    _row("unlink, create and write: empty", "put f 100", "unlink f; put f 100",
         lambda read: read("f") == b"", "YYYY"),
    _row("unlink one, fsync another: back", "put a 100; put b 100",
         "unlink a; append b 100; fsync b",
         lambda read: read("a") is not None, "YNNY"),
    _row("O_DSYNC elsewhere: first write lost", "put f 12288", "write f 0 100; dsync f 8192 100",
         lambda read: b"a" not in (read("f") or b""), "YYYY"),
    _row("O_DSYNC elsewhere: its own write lost", "put f 12288", "write f 0 100; dsync f 8192 100",
         lambda read: b"b" * 100 not in (read("f") or b""), "NNNN"),
    _row("rename across, fsync the new directory: both names", "mkdir a; mkdir b; put a/f 100",
         "rename a/f b/f; fsync b",
         lambda read: read("a/f") == read("b/f") == OLD, "YNNY"),
    _row("link across, unlink, fsync the old directory: no name", "mkdir a; mkdir b; put a/f 100",
         "link a/f b/f; unlink a/f; fsync a",
         lambda read: read("a/f") is None and read("b/f") is None, "YNNY"),
)
# fmt: on
