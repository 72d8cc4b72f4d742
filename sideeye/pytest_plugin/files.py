"""Configs and saved cases, collected as tests."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import pytest

from sideeye.pytest_plugin.hooks import CASE_SUFFIX, CONFIG_SUFFIX

if TYPE_CHECKING:
    from sideeye.pytest_plugin.explorer import Explorer


class SideeyeFile(pytest.File):
    def collect(self) -> Iterator[pytest.Item]:
        path = self.path

        # A function, so that the test gets the project's autouse fixtures like any other.
        def run(sideeye: Explorer) -> None:
            _run_file(sideeye, path)

        name = "explore" if path.suffix == ".toml" else "replay"
        item = _FileTest.from_parent(self, name=name, callobj=run)
        item.add_marker("sideeye")
        yield item


class _FileTest(pytest.Function):
    def reportinfo(self) -> tuple[Path, int, str]:
        return self.path, 0, f"{self.name} {self.path.name}"


def _run_file(explorer: Explorer, path: Path) -> None:
    from msgspec.structs import asdict

    from sideeye.formats.config import read_config
    from sideeye.model.options import Limits
    from sideeye.model.report import Report
    from sideeye.pytest_plugin.explorer import passed

    is_config = path.suffix == ".toml"
    config = path if is_config else _config_of(path)
    method = explorer.explore if is_config else partial(explorer.replay, path)

    def run() -> Report:
        return method(**(asdict(read_config(config, Limits())) if config else {}))

    passed(run)


def _config_of(case: Path) -> Path | None:
    """`notes.sideeye.toml` gives the define of `notes.sideeye.json` and `notes.X.sideeye.json`."""
    name = case.name.removesuffix(CASE_SUFFIX).removesuffix(".json")
    while name:
        if (config := case.with_name(name + CONFIG_SUFFIX)).exists():
            return config
        name = name.rpartition(".")[0]
    return None
