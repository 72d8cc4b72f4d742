"""What the kernel keeps for each task, and what fork, clone and exec share or copy of it."""

from __future__ import annotations

import os
from collections.abc import Callable

from msgspec import Struct
from msgspec.structs import replace

from sideeye.model.text import shown
from sideeye.model.tree import InodeId

CLONE_VM = 0x100
CLONE_FS = 0x200
CLONE_FILES = 0x400
CLONE_THREAD = 0x10000


def is_tmpfile(flags: int) -> bool:
    return flags & os.O_TMPFILE == os.O_TMPFILE


class Description(Struct, eq=False):
    """An open file description: what dup and fork share."""

    path: bytes
    """Absolute, as last seen."""
    inode: InodeId | None = None
    flags: int = 0
    offset: int | None = 0
    """None when the trace does not tell."""
    is_stdout: bool = False
    descriptors: int = 0

    @property
    def writable(self) -> bool:
        return self.flags & (os.O_WRONLY | os.O_RDWR) != 0 and not self.flags & os.O_PATH


class Descriptors:
    def __init__(self, on_last_close: Callable[[Description], None]) -> None:
        self.open: dict[int, Description] = {}
        self.close_on_exec: set[int] = set()
        self._tasks = 1
        self._on_last_close = on_last_close

    def install(self, number: int, description: Description, close_on_exec: bool = False) -> None:
        description.descriptors += 1
        self.close(number)
        self.open[number] = description
        if close_on_exec:
            self.close_on_exec.add(number)

    def close(self, number: int) -> None:
        self.close_on_exec.discard(number)
        if description := self.open.pop(number, None):
            description.descriptors -= 1
            if description.descriptors == 0:
                self._on_last_close(description)

    def shared(self) -> Descriptors:
        self._tasks += 1
        return self

    def copied(self) -> Descriptors:
        copy = Descriptors(self._on_last_close)
        for number, description in self.open.items():
            copy.install(number, description, number in self.close_on_exec)
        return copy

    def release(self) -> None:
        self._tasks -= 1
        if self._tasks == 0:
            for number in list(self.open):
                self.close(number)


class Surroundings(Struct):
    """What CLONE_FS shares."""

    cwd: Description
    umask: int


class SharedMapping(Struct, frozen=True):
    start: int
    end: int
    description: Description
    offset: int


class Task(Struct):
    pid: int
    argv: tuple[bytes, ...]
    descriptors: Descriptors
    surroundings: Surroundings
    mappings: list[SharedMapping]
    """Of state files only."""
    uid: int
    gid: int

    @property
    def program(self) -> str:
        return shown(os.path.basename(self.argv[0])) if self.argv else "a process"

    @property
    def who(self) -> str:
        return f"{self.program} (pid {self.pid})"

    def child(self, tid: int, flags: int) -> Task:
        descriptors = self.descriptors
        return replace(
            self,
            pid=self.pid if flags & CLONE_THREAD else tid,
            descriptors=descriptors.shared() if flags & CLONE_FILES else descriptors.copied(),
            surroundings=self.surroundings if flags & CLONE_FS else replace(self.surroundings),
            mappings=self.mappings if flags & CLONE_VM else list(self.mappings),
        )

    def unshare(self, flags: int) -> None:
        if flags & CLONE_FILES:
            shared, self.descriptors = self.descriptors, self.descriptors.copied()
            shared.release()
        if flags & CLONE_FS:
            self.surroundings = replace(self.surroundings)

    def exec(self, argv: tuple[bytes, ...]) -> None:
        self.unshare(CLONE_FILES)
        for number in list(self.descriptors.close_on_exec):
            self.descriptors.close(number)
        self.argv, self.mappings = argv, []
