"""`sideeye record` and `sideeye merge`: the two ends of a sharded exploration."""

from __future__ import annotations

from typing import Any

import click

from sideeye.cli import console
from sideeye.cli.command import Flag, command
from sideeye.cli.define_flags import DEFINE_FLAGS, only_source
from sideeye.cli.option_flags import LEGACY_FLAGS, RUN_FLAGS
from sideeye.cli.outputs import JSON_FLAG, REPORT_FLAGS
from sideeye.cli.progress import PROGRESS_FLAG
from sideeye.cli.runs import Job, run_jobs
from sideeye.cli.values import FILE
from sideeye.model.options import Options
from sideeye.model.refusal import Reason, Refused, refuse
from sideeye.model.report import Preflight, Report
from sideeye.model.text import shown

_REPORT_BYTES_MAX = 256 << 20


@command(
    Flag("-o", "--output", type=FILE, required=True, help="The recording to write."),
    *DEFINE_FLAGS,
    JSON_FLAG,
    PROGRESS_FLAG,
    *RUN_FLAGS,
    *LEGACY_FLAGS,
    takes_program=True,
    example="sideeye record --config sideeye.toml -o run.recording\n"
    "sideeye explore --recording run.recording --shard 1/4 --json shard-1.json",
)
def record(**values: Any) -> int:
    """Save a recording, to be explored elsewhere or in shards.

    The file holds the bytes of the state. Exit codes: 0 written, 2 UNKNOWN, 3 SETUP ERROR.
    """
    source, path = only_source(values), values["output"]

    def run(options: Options) -> Preflight | Report:
        from sideeye.engine.shards import record_to_file
        from sideeye.formats.output import reserve_output

        reserve_output(path, "recording")
        document = record_to_file(source.read(options.limits), options, path)
        if document.exit_code == 0:
            console.note(f"wrote {path}; it holds the bytes of the state")
        return document

    return run_jobs([Job(source.name, run, source.project)], values, inputs=[path])


@command(
    click.Argument(["reports"], nargs=-1, required=True, type=FILE, metavar="REPORT..."),
    *REPORT_FLAGS,
    example="sideeye merge shard-*.json --json report.json",
)
def merge(**values: Any) -> int:
    """Give the one verdict of all shards' JSON reports.

    Missing, repeated and mismatched shards are refused. Exit codes are those of explore.
    """

    def run(_: Options) -> Report:
        from sideeye.engine.merge import merge

        return merge([_read_report(path) for path in values["reports"]])

    return run_jobs([Job("merged shards", run)], values, inputs=values["reports"])


def _read_report(path: str) -> Report:
    from sideeye.formats.report import load

    try:
        with open(path, "rb") as file:
            document = load(file.read(_REPORT_BYTES_MAX), "it")
    except OSError as error:
        problem = error.strerror or str(error)
    except Refused as refused:
        problem = refused.refusal.message
    else:
        if isinstance(document, Report):
            return document
        problem = "it is a preflight document"
    raise refuse(
        Reason.DEFINE_INVALID,
        f"cannot merge {shown(path)}: {problem}",
        "name the files that `sideeye explore --recording FILE --shard K/N --json FILE` wrote",
    )
