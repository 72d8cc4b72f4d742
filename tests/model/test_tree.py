from sideeye.model.content import Content
from sideeye.model.effects import Exchange, Link, Rename, Unlink
from sideeye.model.tree import ROOT, Tree

TREE = Tree.from_files({b"a/x": b"1", b"a/y": b"2", b"b": b"3", b"untouched": b"4"})


def names(tree):
    return [path for path, _, _ in tree.walk()]


def test_renaming_a_directory_changes_every_path_below_it():
    moved = Rename(ROOT, b"a", ROOT, b"c", TREE.find(b"a")).apply(TREE, 1)
    assert names(moved) == [b"", b"b", b"c", b"c/x", b"c/y", b"untouched"]
    assert moved.changed_paths(TREE) == {b"", b"a", b"a/x", b"a/y", b"c", b"c/x", b"c/y"}


def test_a_write_shows_under_every_hard_link():
    linked = Link(TREE.find(b"a"), b"z", TREE.find(b"b")).apply(TREE, 1)
    written = linked.edit(TREE.find(b"b"), content=Content.of(b"new"))
    assert written.at(b"a/z").content.read() == b"new"
    assert written.changed_paths(linked) == {b"a/z", b"b"}


def test_an_unlinked_file_can_be_linked_in_again():
    inode = TREE.find(b"b")
    gone = Unlink(ROOT, b"b", inode).apply(TREE, 1)
    assert gone.paths(inode) == []
    assert Link(ROOT, b"back", inode).apply(gone, 2).at(b"back").content.read() == b"3"


def test_exchange_swaps_a_file_and_a_directory():
    swapped = Exchange(ROOT, b"a", TREE.find(b"a"), ROOT, b"b", TREE.find(b"b")).apply(TREE, 1)
    assert names(swapped) == [b"", b"a", b"b", b"b/x", b"b/y", b"untouched"]
    assert swapped.paths(TREE.find(b"a/x")) == [b"b/x"]


def test_unrelated_trees_may_differ_anywhere():
    assert Tree.from_files({b"p": b""}).changed_paths(Tree.from_files({b"q": b""})) == {
        b"",
        b"p",
        b"q",
    }
