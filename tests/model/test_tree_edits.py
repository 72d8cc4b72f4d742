"""Comparing related trees costs their edits, and misses none."""

import random

from sideeye.faults.crash import Crash
from sideeye.model.tree import ROOT, Tree
from sideeye.model.world import WorldId
from sideeye.model.world_key import WorldKeys
from spike.kernel.random_programs import random_program
from tests.faults.simulated import simulate


def facts(tree):
    return {
        path: (inode, node.mode, node.mtime_ns, node.content.read())
        for path, inode, node in tree.walk()
    }


def prefixes(recording):
    trees = [recording.initial]
    for op in recording.ops:
        trees.append(op.apply(trees[-1]))
    return trees


def test_every_path_that_differs_between_any_two_moments_is_named():
    for seed in range(60):
        setup, steps = random_program(seed, 14)
        trees = prefixes(simulate(f"{setup}; link g e/x; link g d/x; link f x", "print"))
        trees = prefixes(simulate(setup, steps)) if seed % 2 else relinked(trees[0], seed)
        seen = [facts(tree) for tree in trees]
        for one, mine in zip(trees, seen, strict=True):
            for other, theirs in zip(trees, seen, strict=True):
                differing = {path for path, _ in mine.items() ^ theirs.items()}
                assert differing <= one.changed_paths(other)


def relinked(tree, seed):
    """Trees that branch from each other by links, unlinks, mode changes and a directory's move."""
    chance, trees = random.Random(seed), [tree]
    files, directories = [tree.find(b"f"), tree.find(b"g")], [ROOT, *map(tree.find, (b"d", b"e"))]
    for number in range(14):
        tree, entry = chance.choice(trees[-3:]), (chance.choice(directories), b"%d" % (number % 3))
        edits = (
            tree.link(*entry, chance.choice(files)),
            tree.unlink(entry[0], b"x"),
            tree.edit(chance.choice(files), mode=number),
            tree.unlink(*tree[directories[1]].links[0]).link(ROOT, b"d%d" % number, directories[1]),
        )
        trees.append(chance.choice(edits))
    return trees


def test_one_more_name_of_a_file_leaves_its_others_alone_but_makes_another_world():
    *_, before, after = prefixes(simulate("put f 1", ";".join(f"link f g{n}" for n in range(50))))
    assert after.changed_paths(before) == {b"", b"g49"}
    assert len(after.changed_paths(before, link_counts=True)) == 52
    stepwise = WorldKeys(Tree.from_files({}))
    stepwise.key(before)
    assert stepwise.key(after) == WorldKeys(Tree.from_files({})).key(after)


def test_crash_worlds_share_finished_files_with_the_final_tree_and_stay_the_same():
    recording = simulate("", "put a 1; put b 1; append a 1")
    tree, final = Crash(recording).world(WorldId(5)).tree, recording.final
    assert tree.at(b"b") is final.at(b"b")
    assert tree.at(b"a").content.read() == b"a"
    for seed in range(40):
        recording = simulate(*random_program(seed, 12))
        crash = Crash(recording)
        for point, wanted in enumerate(prefixes(recording), 1):
            assert facts(crash.world(WorldId(point)).tree) == facts(wanted)
