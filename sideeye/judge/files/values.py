"""Whether a path has the same value in two trees: its bytes, or for a database its content."""

from __future__ import annotations

from sideeye.judge.files import sqlite
from sideeye.model.tree import Kind, Tree, same_value


def same_at(one: Tree, other: Tree, path: bytes) -> bool:
    """A SQLite database is compared by what it holds after recovery from its journal or WAL.

    Those files have no value of their own, and get their database's answer. A damaged database
    equals nothing but a copy of the very same files.
    """
    database = database_of(path, one, other)
    if database is None:
        return same_value(one.at(path), other.at(path))
    mine, theirs = one.at(database), other.at(database)
    if mine is None or theirs is None or mine.kind is not theirs.kind:
        return False
    if sqlite.files_of(one, database) == sqlite.files_of(other, database):
        return True
    return sqlite.read(one, database).same_content(sqlite.read(other, database))


def database_of(path: bytes, *trees: Tree) -> bytes | None:
    """The SQLite database, in any of the trees, that the path is or is a side file of."""
    if any(sqlite.is_database(tree.at(path)) for tree in trees):
        return path
    owner = owner_of(path)
    if owner is None or not any(sqlite.is_database(tree.at(owner)) for tree in trees):
        return None
    nodes = (tree.at(path) for tree in trees)
    return owner if all(node is None or node.kind is Kind.FILE for node in nodes) else None


def owner_of(path: bytes) -> bytes | None:
    """The database that would have a side file of this name."""
    return path.rpartition(b"-")[0] if path.endswith(sqlite.SIDE_FILES) else None
