"""`sideeye evidence`, `checkout` and `bundle`: hand a finding to someone else."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import click

from sideeye.cli import console
from sideeye.cli.command import Flag, command, given
from sideeye.cli.define_flags import FAULT_FLAGS, config_source, recording_source
from sideeye.cli.option_flags import LIMIT_FLAG, limits_from
from sideeye.cli.values import COUNT, DIRECTORY, FILE, SIZE
from sideeye.model.case import Omission
from sideeye.model.options import Options
from sideeye.model.text import counted, shown

_CASE = click.Argument(["case"], type=FILE, metavar="CASE")
_any = partial(Flag, section="Any world of a config or a recording")
_EXHAUSTIVE = _any(
    "--exhaustive", is_flag=True, help="Number the worlds as that flag of explore does."
)


@command(_CASE, LIMIT_FLAG, example="sideeye evidence .sideeye/cases/000001.json > bug.md")
def evidence(case: str, **values: Any) -> int:
    """Print a case or bundle as Markdown for a bug report."""
    from sideeye.render.markdown import evidence_markdown
    from sideeye.tools import handover

    return console.deliver(evidence_markdown(*handover.evidence(case, limits_from(values))))


@command(
    _CASE,
    click.Argument(["directory"], type=DIRECTORY, metavar="DIR"),
    _any("--point", type=COUNT, help="Write the world of a crash just before this call."),
    _any("--world", "number", type=COUNT, help="Write this world of the fault, from 1."),
    *FAULT_FLAGS,
    _EXHAUSTIVE,
    LIMIT_FLAG,
    example="sideeye checkout .sideeye/cases/000001.json ./crashed",
)
def checkout(case: str, directory: str, **values: Any) -> int:
    """Write the failing world of a case into a new directory.

    With --point or --world, CASE is a config or a recording, and any of its worlds is written.
    """
    from sideeye.tools import handover

    if values["point"] or values["number"]:
        return _checkout_any(case, directory, values)
    if given((*FAULT_FLAGS, _EXHAUSTIVE), values):
        raise click.UsageError("A case names its own world; these flags need --point or --world.")
    written = handover.checkout(case, directory, limits_from(values))
    lacking = _missing(written.omissions) + _not_made(written.devices)
    console.out(f"Wrote the failing world to {shown(directory)}\n" + lacking)
    return 0


@command(
    _CASE,
    Flag("-o", "--output", type=FILE, required=True, help="The archive to write."),
    Flag(
        "--budget",
        "budget_bytes",
        type=SIZE,
        default="16MiB",
        help="Drop the largest untouched files until it fits. Default: 16MiB.",
    ),
    LIMIT_FLAG,
    example="sideeye bundle .sideeye/cases/000001.json -o bug.zip",
)
def bundle(case: str, output: str, budget_bytes: int, **values: Any) -> int:
    """Pack a case, its evidence and its states into one archive.

    evidence, checkout and replay --stored open it on any machine.
    """
    from sideeye.tools import handover

    bundled = handover.bundle(case, output, budget_bytes, limits_from(values))
    size = counted(bundled.size, "byte")
    console.out(f"Wrote {shown(output)} ({size})\n" + _missing(bundled.omissions))
    console.note("warning: a bundle holds the bytes of the state; look before you share it")
    return 0


def _checkout_any(path: str, directory: str, values: Mapping[str, Any]) -> int:
    from sideeye.engine.one_world import write_world
    from sideeye.formats.saved import is_archive
    from sideeye.tools.handover import write_out

    if values["point"] and values["number"]:
        raise click.UsageError("Give --point or --world, not both.")
    recording, faults = path if is_archive(path) else None, given(FAULT_FLAGS, values)
    source = recording_source(path, faults) if recording else config_source(path, faults)
    options = Options(
        project=source.project,
        recording=recording,
        exhaustive=values["exhaustive"],
        limits=limits_from(values),
    )
    devices: list[bytes] = []
    id = write_world(
        source.read(options.limits),
        options,
        directory,
        lambda tree: devices.extend(write_out(tree, directory, is_foreign=bool(recording))),
        point=values["point"],
        number=values["number"],
    )
    console.out(f"Wrote a world of call {id.point:,} to {shown(directory)}\n" + _not_made(devices))
    return 0


def _missing(omissions: Sequence[Omission]) -> str:
    if not omissions:
        return ""
    rows = [
        f"  {shown(omission.path)} ({counted(omission.size, 'byte')}, "
        f"sha256 {shown(omission.sha256)})\n"
        for omission in omissions
    ]
    heading = f"Missing, to meet the bundle's size budget: {counted(len(rows), 'file')}\n"
    return heading + "".join(rows)


def _not_made(devices: Sequence[bytes]) -> str:
    if not devices:
        return ""
    nodes = counted(len(devices), "device node")
    heading = f"Not made, since a bundle may not grant access to a device: {nodes}\n"
    return heading + "".join(f"  {shown(path)}\n" for path in devices)
