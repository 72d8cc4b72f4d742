"""`sideeye explore`."""

from __future__ import annotations

from functools import partial
from typing import Any

import click

from sideeye.cli.command import command
from sideeye.cli.define_flags import DEFINE_FLAGS, Source, sources
from sideeye.cli.option_flags import LEGACY_FLAGS, RUN_FLAGS, SHARE_FLAGS, WORLD_FLAGS
from sideeye.cli.outputs import REPORT_FLAGS
from sideeye.cli.progress import PROGRESS_FLAG
from sideeye.cli.runs import Job, run_jobs
from sideeye.cli.values import FILE
from sideeye.model.options import Options
from sideeye.model.report import Report


@command(
    click.Argument(["more_configs"], nargs=-1, type=FILE, metavar="[CONFIG]..."),
    *DEFINE_FLAGS,
    *REPORT_FLAGS,
    PROGRESS_FLAG,
    *WORLD_FLAGS,
    *RUN_FLAGS,
    *SHARE_FLAGS,
    *LEGACY_FLAGS,
    takes_program=True,
    example="sideeye explore --state ./data -- ./notes add milk\n"
    "sideeye explore --config sideeye.toml --fault all --json report.json\n"
    "sideeye explore crash/*.toml --junit junit.xml",
)
def explore(**values: Any) -> int:
    """Judge every world that a fault could leave.

    The state directory is put back as it was found. Exit codes: 0 PASS, 1 FAIL, 2 UNKNOWN,
    3 SETUP ERROR; with several configs, the worst of them.
    """
    return run_jobs([exploration(source) for source in sources(values)], values)


def exploration(source: Source) -> Job:
    return Job(source.name, partial(_explore, source), source.project)


def _explore(source: Source, options: Options) -> Report:
    from sideeye.engine.explore import explore

    return explore(source.read(options.limits), options)
