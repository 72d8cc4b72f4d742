"""Each freedom that the models take, the litmus rows that can show it, and where one has."""

from __future__ import annotations

from typing import NamedTuple

from sideeye.model.define import Filesystem
from spike.kernel.litmus import LITMUS, MODELS, Litmus


class Rule(NamedTuple):
    name: str
    seen: str
    """The filesystems on which a real cut has shown it. Elsewhere its findings must be narrow."""
    row_names: tuple[str, ...]

    @property
    def rows(self) -> list[Litmus]:
        by_name = {row.name: row for row in LITMUS}
        return [by_name[name] for name in self.row_names]

    def is_in(self, model: Filesystem) -> bool:
        return any(row.allowed[MODELS.index(model)] == "Y" for row in self.rows)


def _rule(name: str, seen: str, *row_names: str) -> Rule:
    return Rule(name, seen, row_names)


_ALL = "ext4 xfs btrfs"

# fmt: off
RULES = (
    _rule("An unsynced name is lost", _ALL, "synced replace: old"),
    _rule("A new name outruns the data", _ALL,
          "rename to a new name: empty", "unlink, create and write: empty"),
    _rule("A truncation outruns the data", _ALL, "O_TRUNC and write: empty"),
    _rule("A replacing rename outruns the size", "xfs", "replace: empty"),
    _rule("The size outruns the data", "ext4 btrfs", "append from within a block: ends in zeros",
          "append, then overwrite: longer, with zeros", "append: longer, with zeros",
          "replace: zeros"),
    _rule("A write is done in part", "ext4 xfs", "overwrite 3 blocks: only the first",
          "overwrite 3 blocks: only the middle", "append 3 blocks: only the last"),
    _rule("A later write outruns an earlier one", _ALL, "overwrite two blocks apart: only the last",
          "overwrite 3 blocks singly: only the middle", "append 3 blocks singly: only the last"),
    _rule("A block keeps a middle version", _ALL,
          "overwrite twice, then another file: the middle version"),
    _rule("A block is torn", "", "overwrite a block: torn"),
    _rule("The sync of a range leaves the rest", "ext4 xfs", "O_DSYNC elsewhere: first write lost"),
    _rule("The sync of a range leaves the size", "ext4",
          "O_DSYNC overwrite beyond the size on disk: the old size"),
    _rule("A size stops at the end of a block", "ext4 xfs",
          "write beyond the last block: a size at its end"),
    _rule("A truncation's zeros outrun it", "ext4 xfs", "truncate: the old size, with zeros"),
    _rule("Cut bytes return after a write beyond them", "xfs btrfs",
          "truncate, write beyond: cut bytes back", "truncate, O_DSYNC beyond: cut bytes back"),
    _rule("Cut bytes return after a truncation upwards", "btrfs",
          "truncate down and up: cut bytes back"),
    _rule("A synced file outruns earlier names", "btrfs",
          "create two, fsync the second: first missing", "unlink one, fsync another: back",
          "link across, unlink, fsync the old directory: no name"),
    _rule("Directories are out of order with no sync", "",
          "create in two directories: only the second"),
    _rule("A rename leaves both names", "btrfs",
          "rename across, fsync the new directory: both names"),
    _rule("A rename leaves neither file", "btrfs", "rename over a synced new file: neither"),
    _rule("A displaced file returns", "btrfs",
          "synced file passes through a name: the older file back"),
    _rule("A file's stay at a name is lost", "btrfs",
          "rename away, reuse the name, fsync: the first missing"),
    _rule("Old bytes are cut at a new size", "btrfs",
          "rename, rewrite, fsync the directory: old bytes, cut"),
)
# fmt: on
