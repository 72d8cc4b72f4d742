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
    commit_before: int = 0
    """The call in front of which a real run needs a commit to show it."""

    def shown_by(self, tree: Tree) -> bool:
        def read(path: str) -> bytes | None:
            node = tree.at(path.encode())
            return None if node is None else node.content.read()

        return self.outcome(read)


def _row(
    name: str,
    setup: str,
    steps: str,
    outcome: Callable[[Files], bool],
    allowed: str,
    commit_before: int = 0,
) -> Litmus:
    return Litmus(name, Program(setup, steps), outcome, allowed, commit_before)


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
         lambda read: read("f") == b"", "YYYY", commit_before=2),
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
    _row("append from within a block: ends in zeros", "put f 5000", "append f 6000",
         lambda read: read("f") == b"A" * 5000 + bytes(3192), "YYNN"),
    _row("append, then overwrite: longer, with zeros", "put f 8192",
         "append f 8192; write f 0 100; flush f 0 4096",
         lambda read: (read("f") or b"")[8192:] == bytes(8192), "YYNY"),
    _row("overwrite 3 blocks: only the first", "put f 12288", "write f 0 12288",
         lambda read: read("f") == b"a" * BLOCK + b"A" * 2 * BLOCK, "YYYY"),
    _row("overwrite two blocks apart: only the last", "put f 12288",
         "write f 0 4096; write f 8192 4096; flush f 8192 4096",
         lambda read: read("f") == b"A" * 2 * BLOCK + b"b" * BLOCK, "YYYY"),
    _row("truncate, O_DSYNC beyond: cut bytes back", "put f 8192",
         "truncate f 50; dsync f 12288 100",
         lambda read: (read("f") or b"")[99::12288] == b"Aa", "YNYN"),
    _row("overwrite a block: torn", "put f 4096", "write f 0 4096",
         lambda read: len(set(read("f") or b"")) == 2, "YYYN"),
    _row("overwrite twice, then another file: the middle version", "put f 1; put g 1",
         "write f 0 1; flush f 0 1; write f 0 1; write g 0 1; fdatasync g",
         lambda read: (read("f"), read("g")) == (b"a", b"c"), "YYYY"),
    _row("create in two directories: only the second", "mkdir a; mkdir b",
         "create a/f; create b/f",
         lambda read: (read("a/f"), read("b/f")) == (None, b""), "YNNN"),
    _row("rename over a synced new file: neither", "mkdir d; put f 100",
         "put d/g 100; fsync d/g; rename f d/g",
         lambda read: read("d/g") is None, "YNNY"),
    _row("synced file passes through a name: the older file back", "mkdir e; put g 100",
         "put h 100; fsync h; rename h g; rename g e/g",
         lambda read: (read("g"), read("e/g")) == (OLD, NEW), "YNNY"),
    _row("rename away, reuse the name, fsync: the first missing", "mkdir d; mkdir e",
         "create d/g; rename d/g e/h; put d/g 100; fsync d/g",
         lambda read: (read("d/g"), read("e/h")) == (NEW, None), "YNNY"),
    _row("rename, rewrite, fsync the directory: old bytes, cut", "put g 8192",
         "rename g h; put h 4096; fsync .",
         lambda read: read("h") == b"A" * BLOCK, "YNNY"),
    _row("truncate: the old size, with zeros", "put f 4096", "truncate f 50; flush f 0 1",
         lambda read: read("f") == b"A" * 50 + bytes(4046), "YYYN"),
    _row("truncate, write beyond: cut bytes back", "put f 8192",
         "truncate f 50; write f 12288 100; flush f 12288 100",
         lambda read: (read("f") or b"")[99::12288] == b"Aa", "YNYY"),
    _row("truncate down and up: cut bytes back", "put f 5000", "truncate f 50; truncate f 6000",
         lambda read: (read("f") or b"")[99::5900] == b"A\0", "YNNY"),
    _row("write beyond the last block: a size at its end", "",
         "put f 100; write f 6000 100; flush f 0 100",
         lambda read: len(read("f") or b"") == BLOCK, "YYYN"),
    _row("O_DSYNC overwrite beyond the size on disk: the old size", "put f 100",
         "write f 12288 1; dsync f 50 100",
         lambda read: len(read("f") or b"") == 100, "YYNN"),
)
# fmt: on
