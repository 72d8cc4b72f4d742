"""What pytest loads in every run. It imports the rest of sideeye only for a test that uses it."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING

import pytest

from sideeye.pytest_plugin import CASE_SUFFIX, CONFIG_SUFFIX

if TYPE_CHECKING:
    from sideeye.pytest_plugin.explorer import Explorer


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line("markers", "sideeye: a collected sideeye config or saved case.")


# It keeps nothing between calls, and Hypothesis objects to a fixture that is made for each test.
@pytest.fixture(scope="session")
def sideeye(tmp_path_factory: pytest.TempPathFactory) -> Explorer:
    """Crash tests: `sideeye.explore(setup=..., operation=..., view=...)` fails unless it PASSes."""
    from sideeye.pytest_plugin.explorer import Explorer

    return Explorer(tmp_path_factory)


def pytest_collect_file(file_path: Path, parent: pytest.Collector) -> pytest.Collector | None:
    if not (_is_config(file_path, parent.session) or _is_case(file_path, parent.session)):
        return None
    from sideeye.pytest_plugin.files import SideeyeFile

    return SideeyeFile.from_parent(parent, path=file_path)


def _is_config(path: Path, session: pytest.Session) -> bool:
    return path.name.endswith(CONFIG_SUFFIX) or (
        path.name == "sideeye.toml" and session.isinitpath(path)
    )


def _is_case(path: Path, session: pytest.Session) -> bool:
    if path.suffix != ".json":
        return False
    if path.name.endswith(CASE_SUFFIX):
        return True
    # A replay runs commands, so any other file has to be asked for on the command line.
    named = session.isinitpath(path) or (
        path.parent.name == "cases" and session.isinitpath(path.parent)
    )
    if not named:
        return False
    with path.open("rb") as file:
        return b'"sideeye/case"' in file.read(4096)
