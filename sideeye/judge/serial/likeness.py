"""Whether a result is that of a reference, whose repeats show what varies. Nothing is run."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from functools import reduce
from operator import and_

from sideeye.judge.files.values import database_of
from sideeye.judge.next_run.references import Result, same
from sideeye.model.command import Outcome
from sideeye.model.tree import Inode, Kind, Tree

Repeats = Sequence[Result]
"""Of one reference."""

# A time of day, a date or a UUID is one word.
_WORD = re.compile(rb"[\w:.+\x80-\xff-]+")
_TEXT_BYTES_MAX = 16 << 20


def judged_paths(
    initial: Tree, tree: Tree, references: Iterable[Repeats], is_scratch: Callable[[bytes], bool]
) -> list[bytes]:
    """The files that any run changed. One that only `tree` has is a leftover, and is not judged."""
    trees = [result.tree for repeats in references for result in repeats]
    changed = {path for each in (tree, *trees) for path in each.changed_paths(initial)}
    subjects = {database_of(path, initial, tree, *trees) or path for path in changed}
    return sorted(
        path
        for path in subjects
        if not is_scratch(path) and any(_is_file(each.at(path)) for each in (initial, *trees))
    )


def is_like(tree: Tree, repeats: Repeats, path: bytes) -> bool:
    """A file that varies is held to the words that do not, or else to exist and not be empty."""
    if any(same(tree, result.tree, path) for result in repeats):
        return True
    if not varies(repeats, path):
        return False
    node, theirs = tree.at(path), [result.tree.at(path) for result in repeats]
    if not all(each and each.content.size for each in theirs):
        return True
    if node is None or not node.content.size:
        return False
    texts = [text for text in map(_text, theirs) if text is not None]
    return len(texts) < len(theirs) or _has_steady_words(_text(node) or b"", texts)


def varies(repeats: Repeats, path: bytes) -> bool:
    return not all(same(repeats[0].tree, other.tree, path) for other in repeats[1:])


def shows_alike(view: Outcome, repeats: Repeats) -> bool:
    theirs = [result.view for result in repeats if result.view and result.view.succeeded]
    digests = {each.stdout_digest for each in theirs}
    if not view.succeeded or view.stdout_digest in digests:
        return view.succeeded
    return len(digests) > 1 and _has_steady_words(view.stdout, [each.stdout for each in theirs])


def has_only_more_lines(tree: Tree, repeats: Repeats, path: bytes) -> bool:
    """As a log has, to which a copy that gave up added its complaint."""
    mine, theirs = _text(tree.at(path)), _text(repeats[0].tree.at(path))
    if mine is None or theirs is None:
        return False
    if varies(repeats, path):
        texts = [_text(result.tree.at(path)) or b"" for result in repeats]
        return _steady_words(texts) <= _steady_words([mine])
    lines = iter(mine.splitlines())
    return all(line in lines for line in theirs.splitlines())


def _has_steady_words(text: bytes, repeats: Sequence[bytes]) -> bool:
    lengths = {each.count(b"\n") for each in repeats}
    is_as_long = len(lengths) > 1 or text.count(b"\n") in lengths
    return bool(text) and is_as_long and _steady_words(repeats) <= _steady_words([text])


def _steady_words(texts: Iterable[bytes]) -> Counter[bytes]:
    return reduce(and_, (Counter(_WORD.findall(text)) for text in texts))


def _text(node: Inode | None) -> bytes | None:
    if node is None or node.kind is not Kind.FILE or node.content.size > _TEXT_BYTES_MAX:
        return None
    data = node.content.read()
    return None if b"\0" in data else data


def _is_file(node: Inode | None) -> bool:
    return node is not None and node.kind is not Kind.DIRECTORY
