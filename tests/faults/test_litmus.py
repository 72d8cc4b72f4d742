import pytest

from sideeye.faults.power_loss.space import Space
from spike.kernel.litmus import LITMUS, MODELS
from spike.kernel.membership import allowed_trees
from tests.faults.simulated import explore, simulate


@pytest.mark.parametrize("filesystem", MODELS)
@pytest.mark.parametrize("litmus", LITMUS, ids=lambda litmus: litmus.name)
def test_an_outcome_is_enumerated_if_allowed_and_illegal_if_not(litmus, filesystem):
    allowed = litmus.allowed[MODELS.index(filesystem)] == "Y"
    worlds = explore(*litmus.program, filesystem).worlds()
    assert any(litmus.shown_by(world.tree) for world in worlds if world.ended) == allowed
    space = Space(simulate(*litmus.program), filesystem, strict=False)
    whole_blocks = any(map(litmus.shown_by, allowed_trees(space)))
    assert whole_blocks == (allowed and not litmus.name.endswith("torn"))
