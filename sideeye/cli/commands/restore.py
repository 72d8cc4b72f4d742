"""`sideeye restore`."""

from __future__ import annotations

import click

from sideeye.cli import console
from sideeye.cli.command import Flag, command
from sideeye.cli.define_flags import config_source
from sideeye.cli.values import DIRECTORY, FILE
from sideeye.model.options import Limits
from sideeye.model.refusal import Refused
from sideeye.model.text import listed, shown


@command(
    click.Argument(["states"], nargs=-1, type=DIRECTORY, metavar="[DIR]..."),
    Flag("--state", type=DIRECTORY, multiple=True, help="The same as naming DIR."),
    Flag("--config", type=FILE, help="Restore the state of this config."),
    Flag("--list", "only_list", is_flag=True, help="Only name the states that are waiting."),
    example="sideeye restore ./data\nsideeye restore --list",
)
def restore(
    states: tuple[str, ...], state: tuple[str, ...], config: str | None, only_list: bool
) -> int:
    """Put a state back after sideeye itself was killed.

    With no state named, restores every one that is waiting. Files that are in the way are kept
    aside and named.
    """
    from sideeye.state.custody.restore import pending

    if only_list:
        return console.deliver("".join(f"{shown(path)}\n" for path in pending()))
    named = [*states, *state]
    if config:
        named.append(str(config_source(config, {}).read(Limits()).state))
    paths = named or pending()
    if not paths:
        console.out("Nothing to restore.\n")
    return max([_restore(path) for path in paths], default=0)


def _restore(path: str) -> int:
    from sideeye.state.custody.restore import restore

    try:
        result = restore(path)
    except Refused as refused:
        console.explain(refused.refusal)
        return 3
    verb = "Restored" if result.restored else "Nothing to restore for"
    console.out(f"{verb} {shown(result.state)}\n")
    if result.kept_aside:
        console.out(f"Kept aside in {shown(result.kept_aside)}: {listed(result.kept_paths, 20)}\n")
    return 0
