import pytest

from tests.record.strace.support import StraceBench


@pytest.fixture
def bench(tmp_path):
    return StraceBench(tmp_path)
