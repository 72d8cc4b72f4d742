"""The claim that the whole method rests on: a derived world is what a real kill leaves."""

import pytest

from sideeye.engine.live import run_live
from sideeye.engine.order import Order, initial_controls
from sideeye.engine.recorder import record_once
from sideeye.engine.run import Notes, running
from sideeye.engine.setup import set_up
from sideeye.model.world import WorldId
from tests.support.random_calls import build_interpreter, populate, random_program


@pytest.fixture(scope="module")
def interpreter(tmp_path_factory):
    return build_interpreter(tmp_path_factory.mktemp("interpreter"))


@pytest.mark.parametrize("seed", range(6))
def test_derived_and_live_worlds_are_equal_at_every_crash_point(project, interpreter, seed):
    populate(project.directory)
    program = random_program(interpreter, project.directory, seed=seed, steps=45)
    with running(*project.split(program, setup=None), Notes()) as run:
        set_up(run)
        order = Order(run, 1, record_once(run), initial_controls(run))
        assert len(order.recording.ops) > 15
        for point in range(1, order.recording.end):
            derived = order.world(WorldId(point))
            live = run_live(order, derived.id, None)
            assert live.killed_before is not None
            assert run.site.differences(derived.tree) == [], f"at crash point {point}"
            assert live.outcome.stdout == order.output(derived), f"at crash point {point}"
