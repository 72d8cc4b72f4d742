from hypothesis import given, settings
from hypothesis import strategies as st

from sideeye.diagnose.consequence import consequences
from sideeye.diagnose.content_diff import content_diff
from sideeye.model.content import BLOCK_SIZE, Block, BytesSource, Content, Extent
from sideeye.model.finding import Entry
from sideeye.model.text import shown
from sideeye.model.tree import Tree
from tests.explain.script import Script


def left_by(script, point, is_scratch=lambda path: False, **options):
    crashed = script.world(point).tree
    return consequences(script.initial, script.tree, crashed, is_scratch=is_scratch, **options)


def diff(old, crashed):
    return content_diff(Content.of(old), Content.of(crashed))


def test_an_emptied_file_shows_both_versions():
    script = Script(f=b"old\n", other=b"same").truncate("f").write("f", b"newer\n")
    (item,), truncated = left_by(script, 2)
    assert not truncated
    assert (item.path, item.pre_existing, item.matches) == ("f", True, None)
    assert [entry.size for entry in (item.before, item.completed, item.crashed)] == [4, 6, 0]
    assert item.diff_from_old == "@@ line 1 @@\n-old"
    assert item.diff_from_new == "@@ line 1 @@\n-newer"
    assert item.old_bytes_elsewhere == "no"


def test_of_an_emptied_file_the_new_part_is_shown():
    old = b"entry\n" * 50
    (item,), _ = left_by(Script(f=old).truncate("f").write("f", old + b"latest\n"), 2)
    assert item.diff_from_old.endswith("-entry\n-... 47 more lines")
    assert item.diff_from_new == "@@ line 51 @@\n-latest"


def test_old_bytes_are_found_under_a_new_name_and_in_an_untouched_copy():
    moved = Script(f=b"old").rename("f", "f~").replace("f", b"new")
    copied = Script(f=b"old", d__copy=b"old").truncate("f").write("f", b"new")
    for script, holder in ((moved, "f~"), (copied, "d/copy")):
        item = left_by(script, 2)[0][0]
        assert (item.path, item.old_bytes_elsewhere, item.old_bytes_at) == ("f", "yes", holder)


def test_survival_is_not_claimed_for_new_or_empty_files():
    script = Script(empty=b"").write("empty", b"a").create("new").write("empty", b"b")
    found = {item.path: item.old_bytes_elsewhere for item in left_by(script, 3)[0]}
    assert found == {"empty": "unknown", "new": "not_applicable"}


def test_a_state_too_large_to_search_does_not_deny_a_copy(monkeypatch):
    monkeypatch.setattr("sideeye.diagnose.consequence._SEARCHED_ENTRIES_MAX", 5)
    script = Script(f=b"old", **{f"n{i}": b"x" for i in range(9)}).truncate("f").write("f", b"n")
    assert left_by(script, 2)[0][0].old_bytes_elsewhere == "unknown"


def test_named_then_damaged_paths_come_first_and_the_cap_is_reported():
    script = Script(a=b"1", cache=b"1", y=b"1", z=b"1")
    script.replace("a", b"2").create("b").truncate("cache").truncate("y").truncate("z")
    script.write("cache", b"2").write("y", b"2").write("z", b"2").unlink("b")
    options = {"is_scratch": lambda path: path == b"cache", "first": [b"z"]}
    found, truncated = left_by(script, 8, **options)
    assert ([item.path for item in found], truncated) == (["z", "y", "a", "b", "cache"], False)
    assert [item.declared_scratch for item in found] == [False] * 4 + [True]
    assert left_by(script, 8, most=2, **options) == (found[:2], True)


def test_unrelated_trees_and_undecodable_names():
    old, new, crashed = (Tree.from_files({b"d/\xff": data}) for data in (b"1", b"22", b"1"))
    (item,), _ = consequences(old, new, crashed, is_scratch=lambda path: False)
    assert (item.path, item.matches) == ("d/\\xff", "old")
    assert item.completed == Entry(kind="file", size=2)


def test_a_text_diff_has_its_line_and_context():
    old = b"".join(b"line %d\n" % number for number in range(1, 100))
    assert diff(old, old.replace(b"line 50\n", b"LINE\n")).split("\n") == [
        "@@ line 50 @@",
        " line 49",
        "-line 50",
        "+LINE",
    ]


def test_a_long_line_is_shown_where_it_differs():
    head, removed, added = diff(b"x" * 900 + b"old", b"x" * 900 + b"new").split("\n")
    assert head == "@@ line 1, at byte 900 of the file @@"
    assert (removed[:5], removed[-4:], added[-4:]) == ("-...x", "xold", "xnew")


def test_the_lines_of_a_lost_file_are_counted_when_all_were_read():
    assert diff(b"line\n" * 500, b"").endswith("-... 497 more lines")
    assert "at least" in diff(b"line\n" * 50_000, b"")


def test_the_end_of_an_excerpt_is_not_shown_as_a_change():
    old = b"".join(b"line %d\n" % number for number in range(9000))
    changed = [line for line in diff(old, b"new\n" + old).split("\n") if line[0] in "+-"]
    assert changed == ["+new"]


def test_binary_files_give_the_first_difference():
    assert diff(b"\0\1\2", b"\0\7\2") == "first differs at byte 1: 07 02 in place of 01 02"
    assert diff(b"\0\1\2", b"\0") == "ends at byte 1, 2 bytes short"
    assert diff(b"\0", b"\0\1") == "has 1 more byte from byte 1"


def test_a_huge_file_is_read_only_where_it_changed():
    class Counting:
        bytes_read = 0

        def read(self, offset, length):
            self.bytes_read += length
            return (b"a line of text.\n" * 4096)[offset : offset + length]

    source, blocks = Counting(), 1 << 14
    block = Block((Extent(0, BLOCK_SIZE, source, 0),))
    huge = Content.from_blocks(blocks * BLOCK_SIZE, ((index, block) for index in range(blocks)))
    plain = Tree.from_files({b"f": b""})
    inode, middle = plain.find(b"f"), 1 << 29
    old, crashed, new = (
        plain.edit(inode, content=huge.write(middle, len(data), BytesSource(data), 0))
        for data in (b"", b"A", b"A LINE")
    )
    (item,), _ = consequences(old, new, crashed, is_scratch=lambda path: False)
    assert item.diff_from_old.startswith(f"@@ byte {middle:,} @@")
    assert "+A line of text." in item.diff_from_old
    assert source.bytes_read < 2 << 20


texts = st.lists(st.sampled_from([b"a", b"\n", b"\r", b"\x1b[2J", b"\xff", b"b" * 90])).map(
    b"".join
)


@settings(max_examples=200, derandomize=True, deadline=None, database=None)
@given(texts, texts)
def test_any_diff_is_short_and_safe_and_says_something(old, crashed):
    found = diff(old, crashed)
    assert (found is None) == (old == crashed)
    if found is not None:
        lines = found.split("\n")
        assert len(lines) <= 14
        assert [shown(line) for line in lines] == lines
        assert len(lines) > 1 or not found.startswith("@@")
