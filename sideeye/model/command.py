"""A command, how to start it, and how it ended."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from msgspec import Struct

Function = Callable[[Path], object]
"""Runs in a forked child and is given the state's path. An exception is exit status 1."""

Command = str | Sequence[str] | Function
"""A string is split on spaces, with no shell and no quoting."""


class Launch(Struct, frozen=True, kw_only=True):
    role: str
    """What messages call it: setup, operation, check, view, recovery or recovery check."""
    program: tuple[str, ...] | Function
    state: str
    cwd: str
    env: Mapping[str, str]
    """The whole environment. Its PATH finds the program."""
    stdin: str | None = None
    terminal: bool = False
    """Under the supervisor, stdout is a pseudo-terminal rather than a pipe."""


class Outcome(Struct, frozen=True, kw_only=True):
    exit_code: int | None = None
    signal: int | None = None
    timed_out: bool = False
    stdout: bytes = b""
    stderr: bytes = b""
    """When capped, its end."""
    stdout_digest: bytes = b""
    """SHA-256 of all of stdout, the part beyond the cap too."""
    output_capped: bool = False
    seconds: float = 0.0
    leftovers: tuple[str, ...] = ()
    """Processes that outlived the first one and were killed, each as `name (pid N)`."""

    @property
    def succeeded(self) -> bool:
        return self.exit_code == 0 and not self.timed_out


LISTING = b"*"
"""The name under which the opening of a directory is noted below it."""


class Excursion(Struct, frozen=True, kw_only=True):
    """What a traced command did outside the state. Paths are absolute and resolved."""

    outcome: Outcome
    named: frozenset[bytes] = frozenset()
    """In any call, even a failed one."""
    read: frozenset[bytes] = frozenset()
    """The same, less those that it only wrote to."""
    changed: frozenset[bytes] = frozenset()
    ports: frozenset[int] = frozenset()
    """Fixed TCP and UDP ports that it bound. An abstract unix socket counts as port -1."""
    names_output: bool = False
    """It looked at the file in SIDEEYE_OUTPUT."""
