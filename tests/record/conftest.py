import pytest

from tests.record.bench import Bench
from tests.support.random_calls import build_interpreter


@pytest.fixture
def bench(tmp_path):
    return Bench(tmp_path)


@pytest.fixture(scope="session")
def interpreter(tmp_path_factory):
    return build_interpreter(tmp_path_factory.mktemp("interpreter"))
