"""The flags that fill in Options."""

from __future__ import annotations

from collections.abc import Mapping
from functools import partial
from typing import Any, get_args

import click

from sideeye.cli.command import Flag, given
from sideeye.cli.values import COUNT, DIRECTORY, FILE, JOBS, LIMIT, SHARD, TIME, WORLD_TIME
from sideeye.model.options import Deniable, Limits, Options

_place = partial(Flag, section="Directories and limits")
_record = partial(Flag, section="Recording")
_world = partial(Flag, section="Worlds")
_share = partial(Flag, section="Several machines")
_legacy = partial(Flag, section="For scripts written for the Zig sideeye")

LIMIT_FLAG = _place(
    "--limit",
    "limits",
    type=LIMIT,
    multiple=True,
    help=f"Change a limit, as in state_bytes=64G. Names: {', '.join(Limits.__struct_fields__)}.",
)
RUN_FLAGS = (
    _place(
        "--work",
        type=DIRECTORY,
        help="Holds cases and the store. Default: .sideeye beside the config, or here.",
    ),
    _place("--state-under", type=DIRECTORY, help="Refuse a state that is not inside this."),
    LIMIT_FLAG,
    _place("--setup-timeout", "setup_timeout_s", type=TIME, help="For setup. Default: 10m."),
    _place(
        "--operation-timeout",
        "operation_timeout_s",
        type=TIME,
        help="For each run of the operation. Default: 10m.",
    ),
    _place("--stop-when-orphaned", is_flag=True, help="Stop if the parent process exits."),
    _record("--recorder", type=click.Choice(["ptrace", "strace"]), help="Default: ptrace."),
    _record(
        "--oracle",
        type=FILE,
        is_flag=False,
        flag_value="strace",
        metavar="[PATH]",
        help="Compare the recording with one made by strace.",
    ),
    _record(
        "--deny",
        type=click.Choice(get_args(Deniable)),
        multiple=True,
        help="Make this feature fail, so that the program falls back. Repeatable.",
    ),
    _record("--recordings", type=COUNT, help="Record this many times. Default: 2 to 8."),
    _record("--max-orders", type=COUNT, help="Explore at most this many orders. Default: 4."),
    _record("--allow-unverified", is_flag=True, help="Allow a PASS without the kernel witness."),
)
WORLD_FLAGS = (
    _world("-j", "--jobs", type=JOBS, help="Checks to run at once. Default: the usable cores."),
    _world(
        "--worlds",
        type=click.Choice(["derived", "live"]),
        help="Compute worlds from the recording (default), or really kill at each point.",
    ),
    _world("--fail-fast", is_flag=True, help="Stop at the first failing world."),
    _world(
        "--explain/--no-explain",
        default=None,
        help="Shrink each finding, and look for its source line and cure. Default: yes.",
    ),
    _world("--allow-noop", is_flag=True, help="Allow a PASS although nothing could be struck."),
    _world("--exhaustive", is_flag=True, help="Skip no power-loss world, however many."),
    _world(
        "--infer/--no-infer",
        default=None,
        help="Run a check once for worlds that it cannot tell apart. Default: yes.",
    ),
    _world("--max-worlds", type=COUNT, help="Judge a sample of this many worlds."),
    _world("--time-budget", "time_budget_s", type=TIME, help="End the whole run in this time."),
    _world("--allow-partial", is_flag=True, help="Allow a PASS although worlds were skipped."),
    _world(
        "--check-timeout",
        "check_timeout_s",
        type=TIME,
        help="For a check or view. Default: 20 times its control run, at least 10s.",
    ),
    _world(
        "--world-timeout",
        "world_timeout_s",
        type=WORLD_TIME,
        help="For each command run in a world, a live operation included.",
    ),
    _world("--show-private", is_flag=True, help="Quote files that only their owner may read."),
)
SHARE_FLAGS = (
    _share("--recording", type=FILE, help="Judge the worlds of this file from `sideeye record`."),
    _share("--shard", type=SHARD, help="Judge share K of N, from 1. Needs --recording."),
    _share("--scheduler", metavar="ADDRESS", help="Send worlds to this Dask scheduler."),
)
LEGACY_FLAGS = (
    _legacy("--shim", metavar="FILE", expose_value=False, help="Has no effect."),
    _legacy(
        "--observe",
        type=click.Choice(["wrappers", "syscalls", "supervised"]),
        expose_value=False,
        help="Has no effect.",
    ),
    _legacy("--oracle-fs-usage", is_flag=True, help="For macOS, so refused."),
)


def options_from(values: Mapping[str, Any]) -> Options:
    fields = given((*RUN_FLAGS, *WORLD_FLAGS, *SHARE_FLAGS), values)
    fields["limits"] = limits_from(values)
    return Options(**fields, _timeline=values.get("html") is not None)


def limits_from(values: Mapping[str, Any]) -> Limits:
    return Limits(**dict(values.get("limits", ())))
