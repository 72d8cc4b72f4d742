"""A config as text: decode it, parse it, and say on which line a key is written."""

from __future__ import annotations

import json
import re
from itertools import islice
from typing import Any

import tomli

from sideeye.formats.files import shown_path
from sideeye.model.define import AnyPath
from sideeye.model.refusal import Reason, Refused, refuse
from sideeye.model.text import shown

Key = tuple[str, ...]

_CANDIDATE_LINES_MAX = 20
_CURLY_QUOTES = re.compile("[\u2018\u2019\u201c-\u201e]")
ODD_SPACE = re.compile("[\u00a0\u2000-\u200b\u202f\u3000\ufeff]")


class ConfigText:
    def __init__(self, data: bytes, path: AnyPath) -> None:
        self._name = shown_path(path)
        self._lines = self._decoded(data).split("\n")
        self.tables = self._parsed()

    def invalid(self, key: Key, problem: str, next_step: str) -> Refused:
        """The line is that of `key`, or else of the nearest table around it."""
        lines = (self._line_of(key[:length]) for length in range(len(key), 0, -1))
        return self._invalid_at(next(filter(None, lines), None), problem, next_step)

    def _invalid_at(self, line: int | None, problem: str, next_step: str) -> Refused:
        place = f"{self._name} line {line}" if line else self._name
        return refuse(Reason.DEFINE_INVALID, f"{place}: {shown(problem)}", shown(next_step))

    def _decoded(self, data: bytes) -> str:
        # It tells UTF-8, UTF-16 and UTF-32 apart in any text that starts in ASCII or with a BOM.
        encoding = json.detect_encoding(data)
        try:
            return data.decode(encoding)
        except UnicodeDecodeError as error:
            line = error.object[: error.start].decode(error.encoding).count("\n") + 1
            problem = f"the byte 0x{error.object[error.start]:02x} is not {error.encoding.upper()}"
            raise self._invalid_at(line, problem, "save the file as UTF-8") from error

    def _parsed(self) -> dict[str, Any]:
        try:
            return tomli.loads("\n".join(self._lines))
        except tomli.TOMLDecodeError as error:
            line = self._lines[error.lineno - 1].strip(" \t\r")
            problem = f"not valid TOML ({error.msg})" + (f": {line[:120]}" if line else "")
            raise self._invalid_at(error.lineno, problem, _cure(error.msg, line)) from error
        except (RecursionError, ValueError) as error:
            raise self._invalid_at(None, f"not valid TOML ({error})", "simplify it") from error

    def _line_of(self, key: Key) -> int | None:
        """tomli keeps no positions: find the last mention before which the key is still unset."""
        mentions = (
            index for index in reversed(range(len(self._lines))) if key[-1] in self._lines[index]
        )
        for index in islice(mentions, _CANDIDATE_LINES_MAX) if _holds(self.tables, key) else ():
            try:
                if not _holds(tomli.loads("\n".join([*self._lines[:index], ""])), key):
                    return index + 1
            except tomli.TOMLDecodeError:
                continue
        return None


def _holds(table: object, key: Key) -> bool:
    for name in key:
        if not isinstance(table, dict) or name not in table:
            return False
        table = table[name]
    return True


def _cure(message: str, line: str) -> str:
    if _CURLY_QUOTES.search(line):
        return 'use straight quotes (") in place of the typographic ones'
    if odd := ODD_SPACE.search(line):
        return f"replace the invisible character U+{ord(odd[0]):04X} with a plain space"
    if line.startswith("```"):
        return "remove the Markdown fence around the config"
    if "\r" in line:
        return "save the file with LF or CRLF line ends"
    if "overwrite" in message or "twice" in message:
        return "write each key and each section once"
    if "\\" in line:
        return "double each backslash, or put the string in single quotes"
    return 'write each line as key = "value", key = ["a", "b"] or key = true'
