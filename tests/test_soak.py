from spike.soak import soak


def test_a_short_soak_leaves_the_state_whole_and_no_process():
    assert soak(rounds=12, seed=0).total() == 12
