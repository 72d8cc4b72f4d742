"""`sideeye demo`."""

from __future__ import annotations

import sys
from pathlib import Path
from typing import Any

from sideeye.cli import console
from sideeye.cli.command import Flag, command, given
from sideeye.cli.commands.explore import exploration
from sideeye.cli.define_flags import FAULT_FLAGS, config_source
from sideeye.cli.option_flags import LEGACY_FLAGS
from sideeye.cli.outputs import REPORT_FLAGS
from sideeye.cli.progress import PROGRESS_FLAG
from sideeye.cli.runs import run_jobs
from sideeye.model.text import shown
from sideeye.model.toml_text import toml_array

_PROGRAM = Path(__file__).parent.parent / "demo_notes.py"


@command(
    Flag("--fixed", is_flag=True, help="Explore the repaired program, which passes."),
    *FAULT_FLAGS,
    *REPORT_FLAGS,
    PROGRESS_FLAG,
    *LEGACY_FLAGS,
    example="sideeye demo\nsideeye demo --fixed --fault all",
)
def demo(fixed: bool, **values: Any) -> int:
    """Find the planted bug of a small program. Exits 1.

    Works in a new temporary directory, and leaves it there for you to replay and edit.
    """
    import tempfile

    directory = Path(tempfile.mkdtemp(prefix="sideeye-demo-"))
    (directory / "notes.py").write_bytes(_PROGRAM.read_bytes())
    config = directory / "sideeye.toml"
    config.write_text(_config("add-safely" if fixed else "add"), encoding="utf-8")
    how = "by renaming a synced copy over it" if fixed else "in place (`--fixed` does better)"
    console.out(
        f"Exploring {shown(str(directory))}/notes.py, which adds a note by rewriting its file\n"
        f"{how}.\n\n"
    )
    source = config_source(str(config), given(FAULT_FLAGS, values))
    # The planted bug is not one of the repository that a CI job is testing.
    return run_jobs([exploration(source)], values, annotate=False)


def _config(action: str) -> str:
    notes = [sys.executable, "notes.py"]
    return f"""\
[world]
state = "state"

[define]
cwd = "."
setup = {toml_array([*notes, "start"])}
operation = {toml_array([*notes, action, "call the plumber"])}
check = {toml_array([*notes, "check"])}
"""
