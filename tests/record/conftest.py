import shutil
import tempfile
from functools import cache
from pathlib import Path

import pytest

from tests.record.bench import PROGRAMS, Bench
from tests.support.compile import compile_c
from tests.support.random_calls import build_interpreter


@pytest.fixture
def bench(tmp_path):
    return Bench(tmp_path)


@pytest.fixture(scope="session")
def public_directory():
    """pytest's own directories are closed to other users."""
    path = Path(tempfile.mkdtemp(prefix="sideeye-test-"))
    path.chmod(0o755)
    yield path
    shutil.rmtree(path)


@pytest.fixture
def public_top(public_directory):
    return Path(tempfile.mkdtemp(dir=public_directory))


@pytest.fixture(scope="session")
def built(public_directory):
    """Gives the program made from `programs/NAME.c`."""

    @cache
    def build(name, *flags):
        directory = Path(tempfile.mkdtemp(dir=public_directory))
        directory.chmod(0o755)
        return compile_c(PROGRAMS / f"{name}.c", directory, "-w", *flags)

    return build


@pytest.fixture(scope="session")
def forbid_library(built):
    return built("forbid", "-shared", "-fPIC")


@pytest.fixture(scope="session")
def interpreter(tmp_path_factory):
    return build_interpreter(tmp_path_factory.mktemp("interpreter"))
