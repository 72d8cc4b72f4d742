"""The define: what to explore. Everything in it is saved with a case, but for the last group."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from os import PathLike
from typing import Literal, get_args

from msgspec import Struct

from sideeye.model.accept import Accept
from sideeye.model.command import Command

FirstFault = Literal["crash", "power-loss", "disk-full", "io-error"]
"""Those that `all` means, and that case version 100 knows."""
Fault = Literal[FirstFault, "interrupt", "read-error", "cross-device", "concurrent"]
FaultChoice = Literal[Fault, "all", "every"]
Filesystem = Literal["posix", "ext4", "xfs", "btrfs"]
FAULTS: tuple[Fault, ...] = get_args(FirstFault)
EVERY_FAULT: tuple[Fault, ...] = get_args(Fault)
Harm = Literal["data-loss", "incomplete", "stuck", "heals"]
"""From the worst down."""
AnyPath = str | PathLike[str]


class Define(Struct, frozen=True, kw_only=True):
    """Relative paths start at the current directory."""

    state: AnyPath
    operation: Command
    setup: Command | None = None
    check: Command | None = None
    view: Command | None = None
    marker: str | None = None
    step: str | None = None
    """Printed after each transaction. Every world must show the view of some step."""
    expected_status: int = 0
    cwd: AnyPath | None = None
    scratch: Sequence[str] = ()
    env: Mapping[str, str] = {}
    builtin: bool | None = None
    """None means true, unless a view is declared."""
    durable: bool = False
    stdin: AnyPath | None = None
    terminal: bool = False
    """The operation's stdout is a pseudo-terminal, on which most programs flush each line."""
    private_network: bool = False
    fault: FaultChoice | Sequence[FaultChoice] = "crash"
    filesystem: Filesystem = "posix"
    strict: bool = False
    """Under power loss, fsync of a file does not make its name durable."""
    only_paths: Sequence[str] = ()
    only_calls: Sequence[str] = ()
    after: str | None = None
    """These three are the aim: faults strike only such calls, once this text is printed."""
    crash_again: bool = False
    """Explore a crash in the recovery, and in the operation, from each kind of sound world."""
    rerun: bool = False
    """Judge each world by running the operation on it again."""
    invariant: Literal["rerun"] | None = None
    """Another way to say `rerun`."""
    disposable: Sequence[str] = ()
    """Patterns of older files outside the state that the next run may change."""
    on_timeout: Literal["unknown", "fail"] = "unknown"
    """What a world is when its check or view hangs."""
    second: Command | None = None
    """What the concurrent fault runs beside the operation. None means the operation."""

    fail_on: Harm = "heals"
    """The least harm that fails."""
    accept: Sequence[Accept | Mapping[str, str]] = ()
    """Known findings, each with the keys of an `[[accept]]` entry."""
    apparatus: Sequence[str] = ()
    recovery: Command | None = None
    """With `rerun` or `crash_again` it bears on the verdict, and so is saved with a case."""
    recovery_check: Command | None = None

    @property
    def runs_on_worlds(self) -> bool:
        """The operation is run on what a fault left, after the recovery if one is declared."""
        return self.reruns or self.crash_again

    @property
    def reruns(self) -> bool:
        return self.rerun or self.invariant == "rerun"
