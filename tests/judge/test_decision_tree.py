"""The decision tree and the inspection, against looking at every footprint afresh."""

import random

import pytest

from sideeye.judge.footprints import DecisionTree, Inspection
from sideeye.model.content import BLOCK_SIZE, Content
from sideeye.model.footprint import Aspect, Question, all_but
from sideeye.model.tree import ROOT, Tree

NAMES = [b"a", b"b", b"c"]
INITIAL = Tree.from_files({b"a": b"", b"b": b"", b"c": b"", b"d/e": b""})
QUESTIONS = [
    *(Question(aspect, name) for name in NAMES for aspect in (Aspect.ENTRY, Aspect.TIME)),
    *(Question(Aspect.BYTES, name, at, at + 2) for name in NAMES for at in (0, BLOCK_SIZE - 1)),
    Question(Aspect.LISTING),
    Question(Aspect.OUTPUT),
    all_but([b"a"]),
]


def changed(tree, rng):
    name = rng.choice(NAMES)
    inode = INITIAL.find(rng.choice(NAMES))
    data = rng.choice([b"", b"x", b"y" * BLOCK_SIZE, b"y" * BLOCK_SIZE + b"z"])
    return rng.choice(
        [
            INITIAL,
            tree.unlink(ROOT, name),
            tree.link(ROOT, name, inode),
            tree.edit(inode, content=Content.of(data)),
            tree.edit(inode, mtime_ns=rng.randrange(3) * 10**9, stamped=True),
        ]
    )


@pytest.mark.parametrize("seed", range(4))
def test_it_finds_a_footprint_exactly_when_the_world_agrees_with_one(seed):
    rng, inspection, decisions = random.Random(seed), Inspection(INITIAL), DecisionTree()
    tree, footprints, hits = INITIAL, [], 0
    for _ in range(300):
        tree, output_size = changed(tree, rng), rng.randrange(2)
        inspection.turn_to(tree, output_size)
        afresh = Inspection(INITIAL)
        afresh.turn_to(tree, output_size)
        assert inspection.facts(QUESTIONS) == afresh.facts(QUESTIONS)
        agreeing = [number for number, facts in enumerate(footprints) if afresh.agrees(facts)]
        assert decisions.find(inspection) in (agreeing or [None])
        hits += bool(agreeing)
        if not agreeing:
            footprints.append(inspection.facts(rng.sample(QUESTIONS, rng.randint(7, 12))))
            decisions.add(footprints[-1], len(footprints) - 1)
    assert 30 < hits < 270


def test_a_later_change_elsewhere_makes_a_file_look_older():
    tree = INITIAL.edit(INITIAL.find(b"a"), mtime_ns=10**9, stamped=True)
    inspection = Inspection(tree)
    facts = inspection.facts([Question(Aspect.TIME, b"a")])
    for later_ns, agrees in ((10**6, True), (10**9, False)):
        inspection.turn_to(tree.edit(tree.find(b"b"), mtime_ns=10**9 + later_ns, stamped=True), 0)
        assert inspection.agrees(facts) is agrees
