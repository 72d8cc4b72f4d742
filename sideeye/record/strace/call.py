"""One system call as `strace -xx -y -X raw` prints it.

`-xx` puts every string and path in hex, so no quote, bracket or comma of the user's can appear in
a line. Arguments are decoded on demand: most calls are dismissed after one or two.
"""

from __future__ import annotations

import errno
import re
from typing import NamedTuple

AT_FDCWD = -100

_NUMBER = r"-?(?:0x[0-9a-f]{1,16}|[0-9]{1,22})"
_NUMBERS = re.compile(rf"(?<![\w.]){_NUMBER}\b")
_FLAGS = re.compile(rf"{_NUMBER}(?:\|{_NUMBER})*")
_PUNCTUATION = re.compile(r"[][{}(),]")
_COMMENT = re.compile(r" ?/\*[^*]*\*/")
_STRING = re.compile(r'"([^"]*)"(\.\.\.)?')
_FD = re.compile(rf"({_NUMBER})(?:<([^<>]*)>(\(deleted\))?)?")
_FD_WITH_PATH = re.compile(r"(?<![\w-])(-?[0-9]{1,10})<([^<>]*)>(\(deleted\))?")
_ERROR = re.compile(r"-1 (?:(E[A-Z0-9_]+)|\(errno ([0-9]{1,4})\))")


class Unreadable(ValueError):
    """The text is not what strace prints for this call."""


class Fd(NamedTuple):
    number: int
    path: bytes | None = None
    """What /proc said of it at that moment: a path, or something like `pipe:[7]`."""
    deleted: bool = False


class Call:
    __slots__ = ("_arguments", "entered", "left", "name", "result", "text", "tid", "time_ns")

    def __init__(self, tid: int, name: str, text: str, entered: int, time_ns: int) -> None:
        self.tid = tid
        self.name = name
        self.text = text
        self.time_ns = time_ns
        self.entered = entered
        self.left = entered
        """`entered` and `left` are line numbers. They differ when other calls came between."""
        self.result: str | None = None
        """None until the call is over; `?` when it never returned."""
        self._arguments: list[str] | None = None

    @property
    def restarted(self) -> bool:
        """A signal came before the call did anything. If it is tried again, that is a new line."""
        return (self.result or "").startswith("? ERESTART")

    @property
    def returned(self) -> bool:
        return not (self.result or "?").startswith("?")

    @property
    def errno(self) -> int:
        """A call that never returned counts as interrupted."""
        if not self.returned:
            return errno.EINTR
        match = _ERROR.match(self.result or "")
        if match is None:
            return 0
        return int(match[2]) if match[2] else getattr(errno, match[1], errno.EIO)

    @property
    def value(self) -> int:
        return self.returned_fd.number

    @property
    def returned_fd(self) -> Fd:
        fd = _fd((self.result or "").partition(" ")[0])
        if fd.number < 0:
            raise Unreadable("a negative result with no error")
        return fd

    def argument(self, index: int) -> str:
        if self._arguments is None:
            self._arguments = _split(self.text)
        if index >= len(self._arguments):
            raise Unreadable(f"no argument {index + 1}")
        return self._arguments[index]

    def number(self, index: int) -> int:
        return _flags(self.argument(index))

    def numbers(self, index: int) -> list[int]:
        """All that an array or structure holds, in order."""
        return [_integer(word) for word in _NUMBERS.findall(self.argument(index))]

    def field(self, name: str) -> int:
        """The first `name=NUMBER` in any argument."""
        match = re.search(rf"\b{name}=({_FLAGS.pattern})", self.text)
        if match is None:
            raise Unreadable(f"no {name}")
        return _flags(match[1])

    def fd(self, index: int) -> Fd:
        return _fd(self.argument(index))

    def string(self, index: int) -> bytes | None:
        """None for a pointer that is null or that strace could not follow."""
        argument = self.argument(index)
        match = _STRING.fullmatch(argument)
        if match is None:
            _flags(argument)
            return None
        return _unhex(match[1])

    def strings(self, index: int) -> list[bytes]:
        """Those of an array, up to and including the first that strace cut short."""
        found = []
        for match in _STRING.finditer(self.argument(index)):
            found.append(_unhex(match[1]))
            if match[2]:
                break
        return found

    def all_strings(self) -> list[bytes]:
        return [_unhex(text) for text, _ in _STRING.findall(self.text) if text.startswith("\\x")]

    def all_fds(self) -> list[Fd]:
        return [_fd(match[0]) for match in _FD_WITH_PATH.finditer(self.text)]


def _split(text: str) -> list[str]:
    text = _COMMENT.sub("", text) if "/*" in text else text
    arguments, depth, start = [], 0, 0
    for match in _PUNCTUATION.finditer(text):
        if match[0] != ",":
            depth += 1 if match[0] in "[{(" else -1
        elif depth == 0:
            arguments.append(text[start : match.start()].strip())
            start = match.end()
    return [*arguments, text[start:].strip()]


def _integer(word: str) -> int:
    digits = word.lstrip("-")
    try:
        return int(word, 16 if digits.startswith("0x") else 8 if digits.startswith("0") else 10)
    except ValueError:
        raise Unreadable("a malformed number") from None


def _flags(text: str) -> int:
    if text == "NULL":
        return 0
    if not _FLAGS.fullmatch(text):
        raise Unreadable("no number where one belongs")
    value = 0
    for word in text.split("|"):
        value |= _integer(word)
    return value


def _fd(text: str) -> Fd:
    match = _FD.fullmatch(text)
    if match is None:
        raise Unreadable("no descriptor or result where one belongs")
    return Fd(_integer(match[1]), None if match[2] is None else _unhex(match[2]), bool(match[3]))


def _unhex(text: str) -> bytes:
    try:
        data = bytes.fromhex(text.replace("\\x", ""))
    except ValueError:
        raise Unreadable("a string that is not in hex") from None
    if len(text) != 4 * len(data):
        raise Unreadable("a string that is not in hex")
    return data
