import importlib
import sys

import pytest

from tests.support.needs import need_module


@pytest.fixture
def root(tmp_path):
    (tmp_path / "root/state").mkdir(parents=True)
    (tmp_path / "root/state/f").write_text("found\n")
    return tmp_path / "root"


@pytest.fixture
def env(tmp_path, root):
    return {"SIDEEYE_MCP_ROOT": str(root), "SIDEEYE_MCP_WORK": str(tmp_path / "work")}


@pytest.fixture
def sdk():
    if sys.version_info < (3, 11):
        pytest.skip("the MCP SDK needs Python 3.11")
    need_module("mcp")
    return importlib.import_module("mcp")
