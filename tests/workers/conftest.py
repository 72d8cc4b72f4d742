import pytest

from sideeye.workers.pool import namespaces_unavailable
from tests.support.needs import need
from tests.workers.support import Place


@pytest.fixture
def place(tmp_path):
    return Place(tmp_path)


@pytest.fixture
def namespaces():
    why_not = namespaces_unavailable(private_network=True)
    need(why_not is None, f"namespaces: {why_not}")
