"""SQLite databases are compared by content, after recovery."""

import sqlite3
import struct
from contextlib import closing

import pytest

from sideeye.judge.files import sqlite
from sideeye.judge.files.values import same_at
from sideeye.model.refusal import Refused
from sideeye.model.tree import Tree

NAME = b"a?b #\xff'.data"
ROWS = """CREATE TABLE t(a, b); CREATE INDEX i ON t(b);
WITH RECURSIVE n(x) AS (SELECT 1 UNION ALL SELECT x + 1 FROM n LIMIT 300)
INSERT INTO t SELECT x, printf('%0200d', x) FROM n;"""
SPILL = "PRAGMA cache_size = 1; BEGIN; UPDATE t SET b = b || 'changed';"


@pytest.fixture
def made(tmp_path_factory):
    def make(script):
        """The files as a kill after the script would leave them."""
        directory = tmp_path_factory.mktemp("db")
        with closing(sqlite3.connect(directory / "db", isolation_level=None)) as database:
            database.create_collation("own", lambda a, b: (a < b) - (a > b))
            database.create_function("own", 1, str, deterministic=True)
            database.executescript(script)
            return {NAME + f.name[2:].encode(): f.read_bytes() for f in directory.iterdir()}

    return make


def same(one, other, path=NAME):
    return same_at(Tree.from_files(one), Tree.from_files(other), path)


def test_a_hot_journal_is_rolled_back(made):
    old, crashed = made(ROWS), made(ROWS + SPILL)
    assert old[NAME] != crashed[NAME]
    assert same(old, crashed) and same(old, crashed, NAME + b"-journal")
    assert not same(old, {NAME: crashed[NAME]})


def test_a_commit_that_is_only_in_the_wal_counts(made):
    start = ROWS + "PRAGMA journal_mode = WAL;"
    old, new = made(start), made(start + "DELETE FROM t WHERE a = 7;")
    assert old[NAME] == new[NAME] and not same(old, new)
    assert same(new, made(ROWS + "DELETE FROM t WHERE a = 7; VACUUM;"))


@pytest.mark.parametrize(
    "start, change",
    [
        (ROWS, "PRAGMA user_version = 2"),
        (ROWS, "PRAGMA application_id = 2"),
        (ROWS, "DROP INDEX i"),
        (ROWS, "UPDATE t SET b = CAST(b AS BLOB) WHERE a = 1"),
        (ROWS, "UPDATE t SET a = 1.0 WHERE a = 1"),
        ("CREATE TABLE t(a); INSERT INTO t VALUES (1);", "INSERT INTO t VALUES (1), (1)"),
        ('CREATE TABLE "x""y"(a PRIMARY KEY) WITHOUT ROWID;', 'INSERT INTO "x""y" VALUES (1)'),
        ("CREATE VIRTUAL TABLE f USING fts5(a);", "INSERT INTO f VALUES ('word')"),
        ("CREATE TABLE t(a); INSERT INTO t VALUES (CAST(x'ff' AS TEXT));", "DELETE FROM t"),
    ],
)
def test_content_counts_and_layout_does_not(made, start, change):
    assert same(made(start), made("PRAGMA page_size = 1024;" + start))
    assert not same(made(start), made(start + change))


@pytest.mark.parametrize("key", ["b COLLATE own", "own(b)"])
def test_a_database_that_needs_its_program_is_compared_by_its_recovered_bytes(made, key):
    start = ROWS + f"CREATE INDEX j ON t({key});"
    assert same(made(start), made(start + SPILL))
    assert not same(made(start), made(start + "DELETE FROM t WHERE a = 7"))


def test_a_damaged_index_equals_nothing_though_the_rows_are_there(made):
    sound = made(ROWS)
    data = sound[NAME]
    at = data.rindex(b"%0200d" % 299)
    damaged = {NAME: data[:at] + b"1" + data[at + 1 :]}
    assert sqlite.read(Tree.from_files(damaged), NAME).damage
    assert not same(sound, damaged)
    assert not same(damaged, {**damaged, NAME + b"-journal": b"\0"})
    assert not same(sound, {NAME: b"junk" * 200}) and not same(sound, {})


def test_a_super_journal_is_looked_for_in_the_tree_and_never_deleted(made, tmp_path):
    real = tmp_path / "main-mj01"
    real.write_bytes(b"/nowhere\0")
    old, crashed, name = made(ROWS), made(ROWS + SPILL), bytes(real)
    journal = crashed[NAME + b"-journal"]
    crashed[NAME + b"-journal"] += name + struct.pack(">II", len(name), sum(name)) + journal[:8]
    assert same(old, {**crashed, b"main-mj01": b"x"})
    assert not same(old, crashed)
    assert real.exists()


def test_past_the_size_limit_only_bytes_count(made, monkeypatch):
    monkeypatch.setattr(sqlite, "BYTES_MAX", 1000)
    assert same(made(ROWS), made(ROWS))
    assert not same(made(ROWS), made(ROWS + "VACUUM"))


def test_no_room_for_the_copy_is_a_refusal_and_not_damage(made, monkeypatch, tmp_path):
    one, other = made("CREATE TABLE no_room(a)"), made(ROWS)
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path / "missing"))
    with pytest.raises(Refused, match="temporary copy"):
        same(one, other)


def test_other_files_are_compared_by_bytes():
    assert same({b"a-wal": b"x"}, {b"a-wal": b"x"}, b"a-wal")
    assert not same({b"a": b"", b"a-wal": b"x"}, {b"a": b"", b"a-wal": b"y"}, b"a-wal")
