import os
import subprocess
import tempfile
from pathlib import Path

import pytest

from tests.state.helpers import NOBODY, become, in_child, populate, unshare_mounts
from tests.support.needs import need, need_program, need_root


def _removed_afterwards(parent):
    directory = tempfile.mkdtemp(prefix="sideeye-test-", dir=parent)
    yield Path(directory).resolve()
    subprocess.run(["chmod", "-R", "u+rwx", directory], check=True)
    subprocess.run(["rm", "-rf", directory], check=True)


@pytest.fixture
def place(monkeypatch):
    """A directory that another user can reach, unlike tmp_path. It holds the restore records."""
    for directory in _removed_afterwards(None):
        monkeypatch.setenv("XDG_STATE_HOME", str(directory / "xdg"))
        monkeypatch.setenv("TMPDIR", str(directory))
        yield directory


@pytest.fixture
def tmpfs():
    need(os.access("/dev/shm", os.W_OK), "a writable /dev/shm")
    yield from _removed_afterwards("/dev/shm")


@pytest.fixture(params=["place", "tmpfs"], ids=["disk", "tmpfs"])
def either_filesystem(request):
    return request.getfixturevalue(request.param)


@pytest.fixture
def state(place):
    return populate(place / "state")


def _as(uid):
    def run(directory, function):
        os.chown(directory, uid, -1 if uid == os.geteuid() else uid)
        in_child(lambda: (become(uid), function()))

    return run


@pytest.fixture
def as_ordinary_user():
    """Gives a directory to a user who is not root, and runs a function as that user."""
    return _as(os.geteuid() or NOBODY)


@pytest.fixture(params=["root", "ordinary"])
def as_each_user(request, as_ordinary_user):
    if request.param == "ordinary":
        return as_ordinary_user
    need_root()
    return _as(0)


@pytest.fixture
def with_private_mounts():
    """Runs a function in a mount namespace that ends with it."""
    need_root()
    need_program("mount", "unshare")
    need(subprocess.run(["unshare", "-m", "true"]).returncode == 0, "mount namespaces")
    return lambda function: in_child(lambda: (unshare_mounts(), function()))
