import pytest

from sideeye.pytest_plugin.explorer import Explorer
from tests.engine.project import IN_PLACE, OLD, shell


def test_the_fixture_takes_accept_to_explore_and_to_replay(tmp_path_factory):
    explorer, accept = Explorer(tmp_path_factory), [{"path": "f", "reason": "known"}]
    report = explorer.explore(setup=shell(OLD), operation=shell(IN_PLACE), accept=accept)
    (finding,) = report.accepted
    assert explorer.replay(finding.case, accept=accept).accepted
    with pytest.raises(pytest.fail.Exception, match="f is empty"):
        explorer.replay(finding.case)
