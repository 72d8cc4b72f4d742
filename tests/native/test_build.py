"""The supervisor compiles cleanly for both architectures."""

import subprocess
from pathlib import Path

import pytest

from tests.support.needs import need_program

SOURCES = sorted((Path(__file__).parents[2] / "csrc").glob("*.c"))


@pytest.mark.parametrize("compiler", ["cc", "aarch64-linux-gnu-gcc"])
def test_it_links_without_a_warning(tmp_path, compiler):
    need_program(compiler)
    flags = ["-Wall", "-Wextra", "-Werror", "-shared", "-fPIC", "-Wl,--no-undefined"]
    command = [compiler, *flags, "-o", tmp_path / "supervisor.so", *SOURCES]
    result = subprocess.run(command, capture_output=True, text=True)
    assert (result.returncode, result.stderr) == (0, "")
