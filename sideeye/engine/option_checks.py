"""Refuse options that make no sense, before anything is touched."""

from __future__ import annotations

from typing import get_args

from msgspec.structs import asdict

from sideeye.model.options import Deniable, Options
from sideeye.model.refusal import Reason, Refused, refuse
from sideeye.model.text import shown

_COUNTS = ("jobs", "recordings", "max_orders", "max_worlds")
_SECONDS_MAX = 366 * 86400


def check_options(options: Options) -> None:
    values = asdict(options)
    counts = {name: values[name] for name in _COUNTS} | asdict(options.limits)
    for name, value in counts.items():
        if value is not None and (type(value) is not int or value < 1):
            raise _invalid(name, value, "give a whole number, 1 or more")
    for name, value in values.items():
        if not name.endswith("_s") or value is None:
            continue
        if not isinstance(value, int | float) or not 0 < value <= _SECONDS_MAX:
            raise _invalid(name, value, "give a number of seconds, above 0 and up to a year")
    choices = [
        ("worlds", options.worlds, ("derived", "live")),
        ("recorder", options.recorder, ("ptrace", "strace")),
        *(("deny", denied, get_args(Deniable)) for denied in options.deny),
    ]
    for name, value, allowed in choices:
        if value not in allowed:
            raise _invalid(name, value, f"use one of {', '.join(allowed)}")
    if options.shard is not None:
        if not 1 <= options.shard[0] <= options.shard[1]:
            raise _invalid("shard", options.shard, "give K/N with K from 1 to N")
        if options.recording is None:
            raise refuse(
                Reason.DEFINE_INVALID,
                "shards must share one recording, and none was given",
                "make one with `sideeye record`, and pass it to each shard with --recording",
            )


def _invalid(name: str, value: object, next_step: str) -> Refused:
    return refuse(Reason.DEFINE_INVALID, f"{name} is {shown(repr(value))}", next_step)
