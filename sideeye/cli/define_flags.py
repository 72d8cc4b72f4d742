"""A flag for every key of the define, and the choice between flags, configs and a recording."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, get_args

import click
from msgspec import Struct
from msgspec.structs import replace

from sideeye.cli.command import Flag, given
from sideeye.cli.values import COMMAND, DIRECTORY, FILE, STATUS, VARIABLE
from sideeye.model.define import Define, FaultChoice, Filesystem, Harm
from sideeye.model.options import Limits
from sideeye.model.text import pasteable

DEFAULT_CONFIG = "sideeye.toml"

_key = partial(Flag, section="Define (in place of a config)")
_fault = partial(Flag, section="Fault (these override a config)")
_gate = partial(Flag, section="What fails (these override a config)")
_rerun = partial(Flag, section="The next run (these override a config)")

RECOVERY_FLAGS = (
    _key("--recovery", type=COMMAND, help="Repairs a failing world; with --rerun, every world."),
    _key("--recovery-check", type=COMMAND, help="Exits 0 if the recovered world is good."),
)
KEY_FLAGS = (
    _key("--state", type=DIRECTORY, help="The directory that the operation changes."),
    _key("--operation", type=COMMAND, help="The command to explore. Split on spaces; no shell."),
    _key("--setup", type=COMMAND, help="Runs once, to make the initial state."),
    _key("--check", type=COMMAND, help="Must exit 0 in every world."),
    _key("--view", type=COMMAND, help="Must print the old or the new read-out in every world."),
    _key("--marker", metavar="TEXT", help="Output with which the operation claims success."),
    _key("--step", metavar="TEXT", help="Output that ends each transaction. Needs --view."),
    _key("--durable", is_flag=True, help="Exiting with the expected status claims success."),
    _key(
        "--expect-status",
        "expected_status",
        type=STATUS,
        help="The operation's exit status. Default: 0.",
    ),
    _key("--cwd", type=DIRECTORY, help="Where commands run. Default: here."),
    _key("--env", type=VARIABLE, multiple=True, help="A variable for every command. Repeatable."),
    _key("--stdin", type=FILE, help="The operation's input. Default: none."),
    _key("--terminal", is_flag=True, help="Give the operation a pseudo-terminal as stdout."),
    _key(
        "--scratch",
        metavar="PATH",
        multiple=True,
        help="A path or glob in the state that the built-in rules ignore. Repeatable.",
    ),
    _key(
        "--builtin/--no-builtin",
        default=None,
        help="Whether each file must be old or new. Default: yes, unless there is a view.",
    ),
    _key("--private-network", is_flag=True, help="Give each check its own loopback."),
    _key(
        "--apparatus",
        metavar="ITEM",
        multiple=True,
        help="What the run relies on, such as env:TZ=UTC; verified after setup. Repeatable.",
    ),
    *RECOVERY_FLAGS,
)
FAULT_FLAGS = (
    _fault(
        "--fault",
        type=click.Choice(get_args(FaultChoice)),
        multiple=True,
        help="What strikes; all is the first four. Repeatable. Default: crash.",
    ),
    _fault(
        "--second",
        type=COMMAND,
        help="What the concurrent fault runs beside the operation. Default: the operation.",
    ),
    _fault(
        "--filesystem",
        type=click.Choice(get_args(Filesystem)),
        help="Whose guarantees to assume. Default: posix.",
    ),
    _fault(
        "--strict/--no-strict",
        default=None,
        help="Under power loss, fsync of a file does not make its name durable.",
    ),
    _fault(
        "--only-paths",
        metavar="GLOB",
        multiple=True,
        help="Strike only calls on this path in the state. Repeatable.",
    ),
    _fault(
        "--only-calls",
        metavar="NAME",
        multiple=True,
        help="Strike only such calls, as in fsync. Repeatable.",
    ),
    _fault("--after", metavar="TEXT", help="Strike only once the operation has printed this."),
    _fault(
        "--crash-again/--no-crash-again",
        default=None,
        help="Also crash the recovery and the operation that follow a first fault.",
    ),
)
DISPOSABLE_FLAG = _rerun(
    "--disposable",
    metavar="PATTERN",
    multiple=True,
    help="Older files outside the state that the next run may change. Adds to a config's.",
)
RERUN_FLAGS = (
    _rerun(
        "--rerun/--no-rerun",
        default=None,
        help="Judge each world by running the operation on it again, and tell each finding's harm.",
    ),
    _rerun("--invariant", type=click.Choice(["rerun"]), help="The same as --rerun."),
    DISPOSABLE_FLAG,
)
GATE_FLAGS = (
    _gate(
        "--fail-on",
        type=click.Choice(get_args(Harm)),
        help="With --rerun, the least harm that fails. Default: heals, so all do.",
    ),
    _gate(
        "--on-timeout",
        type=click.Choice(["unknown", "fail"]),
        help="What a world is when its check or view hangs. Default: unknown.",
    ),
    _gate(
        "--accept",
        metavar="ID",
        multiple=True,
        help="List the finding with this id, and do not fail. Adds to a config's entries.",
    ),
)
DEFINE_FLAGS = (
    Flag(
        "--config",
        "configs",
        type=FILE,
        multiple=True,
        help=f"Read the define from this file. Default: ./{DEFAULT_CONFIG}.",
    ),
    *KEY_FLAGS,
    *RERUN_FLAGS,
    *GATE_FLAGS,
    *FAULT_FLAGS,
)


class Source(Struct, frozen=True):
    """Where one run's define comes from."""

    name: str
    read: Callable[[Limits], Define]
    """Raises Refused."""
    project: str | None = None


def sources(values: Mapping[str, Any]) -> list[Source]:
    keys, fault = _keys(values), given((*RERUN_FLAGS, *FAULT_FLAGS), values) | gate_keys(values)
    configs = [*values["configs"], *values.get("more_configs", ())]
    if configs and keys:
        flag = "--" if values["program"] else next(f.opts[0] for f in KEY_FLAGS if f.name in keys)
        raise click.UsageError(
            f"{flag} cannot be combined with a config ({configs[0]}). Put the key in the file, "
            "or leave the file out; a command to explore goes after `--`."
        )
    if configs:
        return [config_source(path, fault) for path in configs]
    if "state" in keys and "operation" in keys:
        name = pasteable(values["program"]) or keys["operation"]
        return [Source(name, lambda _: Define(**keys, **fault))]
    if recording := values.get("recording"):
        return [recording_source(recording, keys | fault)]
    if keys:
        missing = "--state DIR" if "state" not in keys else "--operation CMD, or `-- CMD ARG...`"
        ignored = f" Flags do not add to ./{DEFAULT_CONFIG}." * os.path.lexists(DEFAULT_CONFIG)
        raise click.UsageError(f"A define given as flags also needs {missing}.{ignored}")
    if not os.path.lexists(DEFAULT_CONFIG):
        raise click.UsageError(
            f"There is no {DEFAULT_CONFIG} here. `sideeye init -- CMD ARG...` writes one; "
            "or give --config FILE, or --state DIR -- CMD ARG..."
        )
    return [config_source(DEFAULT_CONFIG, fault)]


def gate_keys(values: Mapping[str, Any]) -> dict[str, Any]:
    keys = given(GATE_FLAGS, values)
    if "accept" in keys:
        keys["accept"] = [{"id": id, "reason": "given with --accept"} for id in keys["accept"]]
    return keys


def only_source(values: Mapping[str, Any]) -> Source:
    found = sources(values)
    if len(found) > 1:
        raise click.UsageError("This command takes one config.")
    return found[0]


def config_source(path: str, overrides: Mapping[str, Any]) -> Source:
    def read(limits: Limits) -> Define:
        from sideeye.formats.config import read_config

        return _overridden(read_config(path, limits), overrides)

    return Source(path, read, os.path.dirname(path) or ".")


def recording_source(path: str, overrides: Mapping[str, Any]) -> Source:
    return Source(path, partial(_from_recording, path, overrides))


def _from_recording(path: str, overrides: Mapping[str, Any], limits: Limits) -> Define:
    from sideeye.engine.shards import saved_define

    return _overridden(saved_define(path, limits), overrides)


def _overridden(define: Define, flags: Mapping[str, Any]) -> Define:
    added = {key: (*getattr(define, key), *flags.get(key, ())) for key in ("disposable", "accept")}
    return replace(define, **{"rerun": define.reruns, "invariant": None, **flags, **added})


def _keys(values: Mapping[str, Any]) -> dict[str, Any]:
    keys = given(KEY_FLAGS, values)
    if values["program"]:
        if "operation" in keys:
            raise click.UsageError("Give the operation once: with --operation, or after `--`.")
        keys["operation"] = values["program"]
    if "env" in keys:
        keys["env"] = dict(keys["env"])
    return keys
