"""`sideeye init`."""

from __future__ import annotations

import textwrap
from typing import Any

import click

from sideeye.cli import console
from sideeye.cli.command import Flag, command
from sideeye.cli.define_flags import DEFAULT_CONFIG
from sideeye.cli.option_flags import options_from
from sideeye.cli.runs import require_linux
from sideeye.cli.values import DIRECTORY, FILE, TIME
from sideeye.model.text import listed, pasteable, shown


@command(
    Flag("--state", type=DIRECTORY, help="The directory with the data. Default: where it writes."),
    Flag(
        "-o",
        "--output",
        type=FILE,
        default=DEFAULT_CONFIG,
        help=f"The config to write. Default: ./{DEFAULT_CONFIG}.",
    ),
    Flag("--operation-timeout", "operation_timeout_s", type=TIME, help="Default: 10m."),
    takes_program=True,
    example="sideeye init -- ./notes add milk",
)
def init(program: tuple[str, ...], state: str | None, output: str, **values: Any) -> int:
    """Run a command once, for real, and write a config for it.

    What the command changes stays changed. An existing config is never overwritten.
    """
    if not program:
        raise click.UsageError("Give the command after `--`: sideeye init -- CMD ARG...")
    require_linux(values)

    from sideeye.tools.init.write import init, require_new

    require_new(output)
    console.out(f"Running this once, for real, to see where it writes:\n  {pasteable(program)}\n\n")
    done = init(program, output, state, options_from(values))
    explore = ["sideeye", "explore", *(["--config", output] if output != DEFAULT_CONFIG else [])]
    paragraphs = [
        f"Wrote {shown(output)}. The state is {shown(done.state)}; the command changed "
        f"{listed(done.changed)}.",
        *done.advice,
    ]
    for paragraph in paragraphs:
        filled = textwrap.fill(paragraph, 100, break_long_words=False, break_on_hyphens=False)
        console.out(filled + "\n\n")
    console.out(f"Next:\n{pasteable(explore)}\n")
    return 0
