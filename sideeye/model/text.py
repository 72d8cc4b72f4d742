"""Turn the user's bytes into text that is safe to show and to paste."""

from __future__ import annotations

import re
import shlex
from collections.abc import Iterable

# C0 and C1 controls, line separators, and the marks that reorder text on screen.
_UNSAFE = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")
_NAMED_ESCAPES = {"\n": "\\n", "\t": "\\t", "\r": "\\r"}


def decoded(data: bytes | str) -> str:
    """Valid Unicode for a report field: a byte that is not UTF-8 becomes `\\xNN`."""
    if isinstance(data, str):
        try:
            return decoded(data.encode("utf-8", "surrogateescape"))
        except UnicodeEncodeError:
            return decoded(data.encode("utf-8", "backslashreplace"))
    return data.decode("utf-8", "backslashreplace")


def shown(data: bytes | str) -> str:
    """One line that cannot drive a terminal. Applying it twice changes nothing more."""
    return _UNSAFE.sub(_escape, decoded(data))


def pasteable(argv: Iterable[str]) -> str:
    """A shell command that gives exactly these arguments."""
    return " ".join(_quoted(word) for word in argv)


def counted(count: int, noun: str, plural: str | None = None) -> str:
    return f"{count:,} {noun if count == 1 else plural or noun + 's'}"


def listed(items: Iterable[bytes | str], most: int = 5) -> str:
    names = [shown(item) or "." for item in items]
    more = f" and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(names[:most]) + more


def clipped(text: str, width: int) -> str:
    return text if len(text) <= width else text[: width - 3] + "..."


def last_words(output: bytes, lines_max: int = 6, bytes_max: int = 1200) -> str:
    """The end of a command's output, each line made safe."""
    lines = [line for line in output[-bytes_max:].splitlines() if line.strip()]
    return "\n".join(shown(line) for line in lines[-lines_max:])


def _escape(match: re.Match[str]) -> str:
    code = ord(match[0])
    return _NAMED_ESCAPES.get(match[0]) or (f"\\x{code:02x}" if code < 0x100 else f"\\u{code:04x}")


def _quoted(word: str) -> str:
    if not _UNSAFE.search(word):
        return shlex.quote(word)
    data = word.encode("utf-8", "surrogateescape")
    plain = [chr(b) if 0x20 <= b < 0x7F and b not in b"'\\" else f"\\x{b:02x}" for b in data]
    return f"$'{''.join(plain)}'"
