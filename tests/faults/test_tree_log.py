"""What btrfs was seen to leave beyond the litmus table, and the like programs where it cannot."""

import pytest

from sideeye.faults.power_loss.space import Space
from spike.kernel.litmus import MODELS
from spike.kernel.membership import allowed_trees
from tests.faults.simulated import explore, read, simulate

SETUP = "mkdir d; mkdir e; put f 100; put g 8192; put d/f 5000"
F, G, DF = b"A" * 100, b"B" * 8192, b"C" * 5000
NEW_PASSES = "create d/g; rename d/g e/h; put d/g 1; "
OLD_PASSES = "rename f h; rename h k; put h 1; "


def allowed_by(steps, files):
    """Y or N for each model: whether a cut at the end can leave these files."""

    def shown_by(tree):
        nodes = {path: tree.at(path.encode()) for path in files}
        return files == {path: node and node.content.read() for path, node in nodes.items()}

    spaces = (Space(simulate(SETUP, steps), model, strict=False) for model in MODELS)
    return "".join("NY"[any(map(shown_by, allowed_trees(space)))] for space in spaces)


@pytest.mark.parametrize(
    ("steps", "files", "allowed"),
    [
        ("put h 1; fsync h; rename h g; rename g k", {"g": G, "k": b"a"}, "YNNY"),
        ("put h 1; fsync h; rename h g; fsync .; rename g k", {"g": G}, "NNNN"),
        ("put h 1; fsync h; rename h g; rename g k; fsync .", {"g": G}, "NNNN"),
        ("put h 1; fsync h; rename h g; syncfs; rename g k", {"g": G}, "NNNN"),
        ("rename f g; rename g k", {"g": G, "k": F}, "NNNN"),
        ("unlink g; put g 1; rename g h; fsync h", {"g": G, "h": b"a"}, "YNNY"),
        ("rename g h; put h 4096; fsync .", {"h": G[:4096]}, "YNNY"),
        ("rename g h; put h 4096", {"h": G[:4096]}, "NNNN"),
        ("put g 4096; fsync g; rename g h; fsync .", {"h": G[:4096]}, "NNNN"),
        ("link d/f d/g; fsync d/f; rename f d/f", {"d/f": None}, "YNNY"),
        ("fsync d/f; rename f d/f", {"d/f": None}, "NNNN"),
        ("fsync .; rename g h; rename d/f h", {"g": None, "h": None}, "YNNY"),
        ("rename g d/g; fsync d/f; rename d/f e/f", {"g": G, "d/g": G}, "YNNY"),
        ("rename g d/g; rename d/f e/f", {"g": G, "d/g": G}, "NNNN"),
        ("fsync d/f; unlink f; create d/h; link d/f e/g", {"f": F, "d/h": b""}, "YNNY"),
        ("fsync d/f; unlink f; create d/h", {"f": F, "d/h": b""}, "YNNN"),
        ("fsync f; create a; create b; link f e/f", {"a": None, "b": b""}, "NNNN"),
        ("fsync d; unlink f; rename d/f e/f; rename e/f g", {"f": F, "g": DF}, "YNNY"),
        ("rename f g; link g d/g; unlink g; fsync d; unlink d/g", {"f": F, "d/g": None}, "YNNY"),
        ("put d/g 1; fsync d/g; fsync g; rename g d/g", {"d/g": None}, "YNNY"),
        ("rename g e/f; fsync e; rename d/f e/f", {"g": G, "e/f": None}, "YNNY"),
        ("truncate g 0; unlink f; fsync d; rename d/f f", {"g": G, "f": DF}, "YNNY"),
        # A name that a file only passed through. Either its whole stay is lost, or it has left.
        (NEW_PASSES + "fsync d/g", {"d/g": b"a", "e/h": None}, "YNNY"),
        (NEW_PASSES + "fsync d/g; fsync e", {"e/h": None}, "NNNN"),
        ("put d/g 1; fsync d/g; rename d/g e/h; put d/g 1; fsync d/g", {"e/h": None}, "NNNN"),
        (OLD_PASSES + "fsync h", {"f": F, "h": b"a", "k": None}, "YNNY"),
        (OLD_PASSES + "fsync h", {"f": None, "k": None}, "NNNN"),
        (OLD_PASSES, {"f": F, "h": b"a"}, "NNNN"),
        ("rename f h; put h 1; fsync .; rename h k; put h 1; fsync h", {"k": None}, "NNNN"),
        ("rename d/f e/g; rename e/g f; rename g f; fdatasync f", {"d/f": DF, "f": G}, "YNNY"),
        ("rename g e/f; put g 1; fsync g; rename g f", {"g": G, "e/f": G, "f": b"a"}, "YNNY"),
        ("truncate g 50; truncate g 100", {"g": G[:100]}, "YNNY"),
        ("truncate g 50; truncate g 100; fsync g", {"g": G[:100]}, "NNNN"),
    ],
)
def test_an_outcome_is_allowed_only_where_the_log_can_leave_it(steps, files, allowed):
    assert allowed_by(steps, files) == allowed


@pytest.mark.parametrize(
    ("steps", "path", "left"),
    [
        ("append g 4096; write g 0 1", "g", b"b" + G[1:] + bytes(4096)),
        ("truncate f 4096; append f 1", "f", F + bytes(3997)),
    ],
)
def test_a_size_that_another_write_carries_is_narrow(steps, path, left):
    worlds = explore(SETUP, steps, "btrfs").worlds()
    assert [world.narrow for world in worlds if read(world, path) == left] == [True]


@pytest.mark.parametrize("filesystem", ["posix", "btrfs"])
def test_a_lost_stay_is_explored_and_never_loses_the_file_that_passed(filesystem):
    worlds = list(explore(SETUP, OLD_PASSES + "fsync h", filesystem).worlds())
    assert any((read(w, "f"), read(w, "h")) == (F, b"a") for w in worlds)
    assert all(F in {read(w, name) for name in "fhk"} for w in worlds)
