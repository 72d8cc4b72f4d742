"""`sideeye replay`."""

from __future__ import annotations

import os
from collections.abc import Mapping
from functools import partial
from typing import Any

import click

from sideeye.cli.command import Flag, command
from sideeye.cli.define_flags import (
    DISPOSABLE_FLAG,
    GATE_FLAGS,
    RECOVERY_FLAGS,
    Source,
    config_source,
    gate_keys,
)
from sideeye.cli.option_flags import LEGACY_FLAGS, RUN_FLAGS, WORLD_FLAGS
from sideeye.cli.outputs import REPORT_FLAGS
from sideeye.cli.progress import PROGRESS_FLAG
from sideeye.cli.runs import Job, run_jobs
from sideeye.cli.values import FILE
from sideeye.model.options import Options
from sideeye.model.replay_line import naming_config
from sideeye.model.report import Report


@command(
    click.Argument(["cases"], nargs=-1, required=True, type=FILE, metavar="CASE..."),
    Flag("--config", type=FILE, help="Take the define from this file instead of the case."),
    Flag("--or-explore", is_flag=True, help="Explore in full if the crash point is gone."),
    Flag("--stored", is_flag=True, help="Judge the saved world; record nothing."),
    Flag("--fresh-state", is_flag=True, help="Empty the state before setup."),
    *RECOVERY_FLAGS,
    *GATE_FLAGS,
    DISPOSABLE_FLAG,
    *REPORT_FLAGS,
    PROGRESS_FLAG,
    *WORLD_FLAGS,
    *RUN_FLAGS,
    *LEGACY_FLAGS,
    example="sideeye replay .sideeye/cases/000001.json\n"
    "sideeye replay cases/*.json --config sideeye.toml --or-explore",
)
def replay(**values: Any) -> int:
    """Judge the world of a saved case again.

    Records the operation afresh, finds the case's crash point and confirms the answer with a real
    kill. Exit codes are those of explore.
    """
    config = config_source(values["config"], {}) if values["config"] else None
    jobs = [
        Job(case, partial(_replay, case, config, values), _project(case, config))
        for case in values["cases"]
    ]
    return run_jobs(jobs, values)


def _project(case: str, config: Source | None) -> str | None:
    """A case that lies in a work directory is replayed with that one, from anywhere."""
    from sideeye.state.custody.homes import is_own_directory
    from sideeye.state.custody.work import DEFAULT_NAME

    if config:
        return config.project
    work = os.path.dirname(os.path.dirname(os.path.abspath(case)))
    is_default = os.path.basename(work) == DEFAULT_NAME and is_own_directory(work)
    return os.path.dirname(work) if is_default else None


def _replay(
    case: str, config: Source | None, values: Mapping[str, Any], options: Options
) -> Report:
    from sideeye.engine.replay import replay

    report = replay(
        case,
        options,
        define=config.read(options.limits) if config else None,
        or_explore=values["or_explore"],
        stored=values["stored"],
        fresh_state=values["fresh_state"],
        recovery=values["recovery"],
        **gate_keys(values),
        recovery_check=values["recovery_check"],
        disposable=values["disposable"],
    )
    return naming_config(report, case, config.name) if config else report
