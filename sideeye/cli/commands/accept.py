"""`sideeye accept`."""

from __future__ import annotations

from typing import Any

import click
from msgspec.structs import replace

from sideeye.cli import console
from sideeye.cli.command import Flag, command
from sideeye.cli.define_flags import DEFAULT_CONFIG
from sideeye.cli.option_flags import LIMIT_FLAG, limits_from
from sideeye.cli.values import FILE
from sideeye.model.accept import Accept
from sideeye.model.refusal import Reason, refuse
from sideeye.model.text import decoded, shown


@command(
    click.Argument(["case"], type=FILE, metavar="CASE"),
    Flag("--reason", metavar="TEXT", required=True, help="Why it may stay. Reports show it."),
    Flag(
        "--config",
        type=FILE,
        default=DEFAULT_CONFIG,
        help=f"The file to add the entry to. Default: ./{DEFAULT_CONFIG}.",
    ),
    LIMIT_FLAG,
    example='sideeye accept .sideeye/cases/000001.json --reason "rebuilt at each start"',
)
def accept(case: str, reason: str, config: str, **values: Any) -> int:
    """Let a known finding pass, while new ones still fail.

    Adds an [[accept]] entry to the end of the config, and changes nothing else in it.
    """
    from sideeye.formats.accept_entry import append_entry
    from sideeye.formats.saved import open_saved

    if not reason.strip():
        raise click.UsageError("--reason is empty.")
    limits = limits_from(values)
    with open_saved(case, limits) as opened:
        finding = opened.evidence.finding if opened.evidence else None
    entry = Accept(id=finding.id if finding else None, reason=decoded(reason))
    if finding is None or entry.problem((), ()):
        raise refuse(
            Reason.DEFINE_INVALID,
            f"no finding with an id is saved beside {shown(case)}",
            "explore again, and give a finding's case where it lies in the work directory",
        )
    # The id stays when the harm gets worse, and the reason may then no longer hold.
    entry = replace(entry, harm=None if finding.harm == "data-loss" else finding.harm)
    done = "Accepted" if append_entry(config, entry, limits) else "Already accepted"
    console.out(f"{done} in {shown(config)}: {entry.id}, {shown(finding.observed)}\n")
    return 0
