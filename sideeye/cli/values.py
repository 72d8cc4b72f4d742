"""The kinds of value that flags take."""

from __future__ import annotations

import re
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import click

from sideeye.model.options import Limits

if TYPE_CHECKING:
    from click.shell_completion import CompletionItem

DAY_S = 86_400
_NUMBER = r"(\d{1,18}(?:\.\d{1,9})?|\.\d{1,9})"
_SIZE_UNITS = {"": 1, "k": 1 << 10, "m": 1 << 20, "g": 1 << 30, "t": 1 << 40}
_TIME_UNITS_S = {"": 1, "ms": 0.001, "s": 1, "m": 60, "h": 3600}


class Value(click.ParamType):  # type: ignore[type-arg]
    """Made from a function that raises ValueError with what it expected."""

    def __init__(self, name: str, parse: Callable[[str], Any], completes: str | None = None):
        self.name = name
        self._parse = parse
        self._completes = completes

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        try:
            return self._parse(value) if isinstance(value, str) else value
        except ValueError as expected:
            self.fail(f"{value!r} is not {expected}.", param, ctx)

    def shell_complete(
        self, ctx: click.Context, param: click.Parameter, incomplete: str
    ) -> list[CompletionItem]:
        from click.shell_completion import CompletionItem

        return [CompletionItem(incomplete, type=self._completes)] if self._completes else []


def _path(text: str) -> str:
    # An unset shell variable must not come to mean the current directory, or no guard at all.
    if not text:
        raise ValueError("a path")
    return text


def _whole(text: str, least: int, most: int) -> int:
    if not re.fullmatch(r"[0-9]{1,18}", text) or not least <= int(text) <= most:
        raise ValueError(f"a whole number from {least} to {most:,}")
    return int(text)


def _size(text: str) -> int:
    match = re.fullmatch(_NUMBER + r" ?(?:([kmgt])i?)?b?", text.lower().replace("_", ""))
    size = int(float(match[1]) * _SIZE_UNITS[match[2] or ""]) if match else 0
    if not 0 < size < 1 << 62:
        raise ValueError("a size such as 5000, 64K, 16MiB or 2G")
    return size


def _seconds(text: str, most_s: int) -> float:
    match = re.fullmatch(_NUMBER + r"(ms|s|m|h|)", text)
    seconds = float(match[1]) * _TIME_UNITS_S[match[2]] if match else 0
    if not 0 < seconds <= most_s:
        raise ValueError(f"a time such as 30, 1.5s, 10m or 2h, above 0 and at most {most_s:,} s")
    return seconds


def _variable(text: str) -> tuple[str, str]:
    name, equals, value = text.partition("=")
    if not name or not equals:
        raise ValueError("NAME=VALUE")
    return name, value


def _limit(text: str) -> tuple[str, int]:
    name, equals, value = text.partition("=")
    name = name.replace("-", "_")
    if not equals or name not in Limits.__struct_fields__:
        raise ValueError(f"NAME=VALUE with one of {', '.join(Limits.__struct_fields__)}")
    return name, _size(value)


def _shard(text: str) -> tuple[int, int]:
    match = re.fullmatch(r"([0-9]{1,6})/([0-9]{1,6})", text)
    if not match or not 1 <= int(match[1]) <= int(match[2]):
        raise ValueError("K/N with K from 1 to N, such as 1/4")
    return int(match[1]), int(match[2])


FILE = Value("FILE", _path, "file")
DIRECTORY = Value("DIR", _path, "dir")
COMMAND = Value("CMD", str, "file")
COUNT = Value("N", lambda text: _whole(text, 1, 10**12))
JOBS = Value("N", lambda text: _whole(text, 1, 4096))
STATUS = Value("N", lambda text: _whole(text, 0, 255))
SIZE = Value("SIZE", _size)
TIME = Value("TIME", lambda text: _seconds(text, 7 * DAY_S))
WORLD_TIME = Value("TIME", lambda text: _seconds(text, DAY_S))
VARIABLE = Value("NAME=VALUE", _variable)
LIMIT = Value("NAME=VALUE", _limit)
SHARD = Value("K/N", _shard)
