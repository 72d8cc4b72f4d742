"""`sideeye preflight`."""

from __future__ import annotations

from typing import Any

from sideeye.cli.command import Flag, command
from sideeye.cli.define_flags import DEFINE_FLAGS, only_source
from sideeye.cli.option_flags import LEGACY_FLAGS, RUN_FLAGS
from sideeye.cli.outputs import JSON_FLAG
from sideeye.cli.progress import PROGRESS_FLAG
from sideeye.cli.runs import Job, run_jobs
from sideeye.model.options import Options
from sideeye.model.report import Preflight, Report


@command(
    Flag("--twice", is_flag=True, help="Run again 2 s later and list what differs."),
    *DEFINE_FLAGS,
    JSON_FLAG,
    PROGRESS_FLAG,
    *RUN_FLAGS,
    *LEGACY_FLAGS,
    takes_program=True,
    example="sideeye preflight --twice --state ./data -- ./notes add milk",
)
def preflight(**values: Any) -> int:
    """See whether an operation can be recorded; judge nothing.

    Exit codes: 0 accepted, 1 the two runs differ, 2 UNKNOWN, 3 SETUP ERROR.
    """
    source = only_source(values)

    def run(options: Options) -> Preflight | Report:
        from sideeye.engine.preflight import preflight

        return preflight(source.read(options.limits), options, twice=values["twice"])

    return run_jobs([Job(source.name, run, source.project)], values)
