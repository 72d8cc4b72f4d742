import random

from sideeye.model.command import Launch
from sideeye.model.tree import is_within
from sideeye.native.journal import Created, Moved
from sideeye.record.outside import OutsideWorld

STATE = b"/no/such/state"
PATHS = [b"/a", b"/a/b", b"/a/b/c", b"/ab", b"/d", b"/d/b", b"/d/b/c", STATE + b"/x"]


def made_by_run(path, history):
    """Undo every step, the last first."""
    for step in reversed(history):
        if isinstance(step, Created):
            if is_within(path, step.path):
                return True
        elif is_within(path, step.new_path):
            path = step.path + path.removeprefix(step.new_path)
        elif step.exchanged and is_within(path, step.path):
            path = step.new_path + path.removeprefix(step.path)
        if is_within(path, STATE):
            return True
    return False


def test_skipping_unrelated_steps_never_changes_whose_a_file_is():
    launch = Launch(role="operation", program=("true",), state=STATE.decode(), cwd="/", env={})
    answers = set()
    for seed in range(200):
        chance, outside, history = random.Random(seed), OutsideWorld(launch), []
        for _ in range(8):
            old, new = chance.sample(PATHS, 2)
            step = chance.choice([Created(old), *(Moved(old, new, n == 0) for n in range(3))])
            outside.take(step)
            history.append(step)
            answers |= {(outside.was_made_by_run(p), made_by_run(p, history)) for p in PATHS}
    assert answers == {(True, True), (False, False)}
