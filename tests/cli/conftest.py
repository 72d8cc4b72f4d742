import pytest


@pytest.fixture
def state(tmp_path):
    """A state that holds something to lose."""
    path = tmp_path / "state"
    path.mkdir()
    (path / "f").write_text("found\n")
    return path
