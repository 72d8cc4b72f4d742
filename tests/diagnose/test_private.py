import pytest

from sideeye.diagnose.consequence import consequences
from sideeye.model.tree import Tree

PATH = b"keys/token"


def left(modes, **options):
    """`modes` are by the tree's position and a path."""
    trees = [Tree.from_files({PATH: data}) for data in (b"old secret\n", b"new secret\n", b"ne")]
    for (position, path), mode in modes.items():
        trees[position] = trees[position].edit(trees[position].find(path), mode=mode)
    (item,), _ = consequences(*trees, is_scratch=lambda path: False, **options)
    return item


@pytest.mark.parametrize("position", [0, 1, 2], ids=["before", "after", "left"])
@pytest.mark.parametrize(("path", "mode"), [(PATH, 0o600), (PATH, 0o622), (b"keys", 0o744)])
def test_a_file_that_is_private_in_any_version_is_not_quoted(position, path, mode):
    item = left({(position, path): mode})
    assert (item.private, item.diff_from_old, item.diff_from_new) == (True, None, None)
    shown = left({(position, path): mode}, show_private=True)
    assert not shown.private
    assert "-old secret" in shown.diff_from_old


@pytest.mark.parametrize(("path", "mode"), [(PATH, 0o640), (b"keys", 0o710), (b"", 0o700)])
def test_a_file_that_others_may_read_is_quoted(path, mode):
    assert "-new secret" in left({(0, path): mode}).diff_from_new
