import random

import pytest

from sideeye.judge.files.rules import FileRules
from sideeye.model.content import Content
from sideeye.model.tree import ROOT, Inode, Kind, Tree
from sideeye.model.world_key import WorldKeys

OLD = {b"both": b"old", b"log": b"ab", b"gone": b"bye", b"same": b"still"}
NEW = {b"both": b"new", b"log": b"abcd", b"born": b"hi", b"same": b"still"}


def rules_of(changes, *, claimed=False, at_claim=None):
    world = {path: data for path, data in (NEW | changes).items() if data is not None}
    rules = FileRules(Tree.from_files(OLD), Tree.from_files(NEW), lambda path: False)
    found = rules.violations(Tree.from_files(world), claimed=claimed, at_claim=at_claim)
    return [violation.rule.value for violation in found]


@pytest.mark.parametrize(
    ("changes", "before_claim", "after_claim"),
    [
        ({}, [], []),
        ({b"both": b"old"}, [], ["not_durable"]),
        ({b"both": b"ne"}, ["hybrid"], ["hybrid"]),
        ({b"both": None}, ["missing"], ["missing"]),
        ({b"same": b""}, ["hybrid"], ["hybrid"]),
        ({b"log": b"ab"}, [], ["not_durable"]),
        ({b"log": b"abX"}, [], []),
        ({b"log": b"a"}, ["rewritten"], ["rewritten"]),
        ({b"born": None}, [], ["not_durable"]),
        ({b"born": b"h"}, [], []),
        ({b"gone": b"b"}, [], ["not_durable"]),
        ({b"temporary": b"x"}, [], []),
    ],
)
def test_each_kind_of_path(changes, before_claim, after_claim):
    assert rules_of(changes) == before_claim
    assert rules_of(changes, claimed=True) == after_claim


@pytest.mark.parametrize("changes", [{b"born": b"h"}, {b"log": b"abc"}])
def test_bytes_that_were_complete_at_the_claim_must_stay(changes):
    assert rules_of(changes, claimed=True, at_claim=Tree.from_files(NEW)) == ["not_durable"]
    assert rules_of(changes, claimed=True, at_claim=Tree.from_files(NEW | changes)) == []


def random_trees(rng, count):
    trees = [Tree.from_files({b"a": b"1", b"b": b"2", b"d/a": b"3"})]
    for inode in range(100, 100 + count):
        tree = rng.choice(trees[-3:])
        name, other = rng.sample([b"a", b"b", b"c", b"d"], 2)
        if rng.random() < 0.5 or tree.find(other) is None:
            node = Inode(Kind.FILE, content=Content.of(rng.choice([b"", b"1", b"2", b"12"])))
            tree = tree.with_inode(inode, node).link(ROOT, name, inode)
        else:
            tree = tree.link(ROOT, name, tree.find(other)).unlink(ROOT, other)
        trees.append(tree)
    return trees


@pytest.mark.parametrize("seed", range(20))
def test_judging_step_by_step_equals_judging_afresh(seed):
    rng = random.Random(seed)
    trees = random_trees(rng, 12)
    initial, final = trees[0], trees[-1]
    rules, keys = FileRules(initial, final, lambda path: False), WorldKeys(initial)
    listings = {}
    for tree in rng.choices(trees, k=30):
        afresh = FileRules(initial, final, lambda path: False)
        expected = afresh.violations(tree, claimed=True, at_claim=None)
        assert set(rules.violations(tree, claimed=True, at_claim=None)) == set(expected)
        listing = tuple((path, node.kind, node.content.read()) for path, _, node in tree.walk())
        listings.setdefault(listing, set()).add(keys.key(tree))
    assert all(len(found) == 1 for found in listings.values())
    assert len(set.union(*listings.values())) == len(listings)
