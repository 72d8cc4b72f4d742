import pytest

from tests.record.strace.support import bench_at


@pytest.fixture
def bench(tmp_path):
    with bench_at(tmp_path) as made:
        yield made
