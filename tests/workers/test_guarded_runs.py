import os

import pytest

from sideeye.model.guard import Trespass
from sideeye.model.options import Limits
from sideeye.record.guard import Lookout
from tests.workers.support import world

pytestmark = [
    pytest.mark.parametrize("way", ["real path", "pool"]),
    pytest.mark.usefixtures("namespaces"),
]


def attempt(place, way, *scripts):
    """What the scripts leave in `value` and how they end, or the path that stopped them."""
    (place.directory / "old").write_text("precious")
    guard = Lookout([]).guard
    launches = [place.launch(("sh", "-ec", script)) for script in scripts]

    def use(worker):
        result = worker.run_guarded(world(1), launches, guard, timeout_s=60, limits=Limits())
        assert place.judge(worker, 2, ("cat", "state/value")).stdout == b"2"
        assert not [name for name in os.listdir(worker.store.directory) if "aftermath" in name]
        if isinstance(result, Trespass):
            return os.path.basename(result.path)
        return result.tree.at(b"value").content.read(), [o.exit_code for o in result.outcomes]

    found = place.with_worker(way, use)
    assert (place.directory / "old").read_text() == "precious"
    return found


def test_commands_follow_one_another_on_the_world(place, way):
    scripts = "printf a >> state/value; exit 3", "printf b >> state/value"
    assert attempt(place, way, *scripts) == (b"1ab", [3, 0])


@pytest.mark.parametrize("script", ["mv old state/value", "cat state/value >> old"])
def test_an_older_outside_file_is_left_alone(place, way, script):
    assert attempt(place, way, script) == b"old"


def test_a_run_that_only_opens_such_a_file_starts_again_on_a_fresh_world(place, way):
    assert attempt(place, way, "printf a >> state/value; exec 7>> old") == (b"1a", [0])
