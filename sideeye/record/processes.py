"""Who took part in a traced run."""

from __future__ import annotations

import os

from sideeye.model.command import Launch
from sideeye.model.text import shown
from sideeye.native.journal import NO_ID, Dumped, Executed, Leftover, Process, Started


class Processes:
    def __init__(self, launch: Launch) -> None:
        program = launch.program
        self._is_function = callable(program)
        words = (getattr(program, "__qualname__", "function"),) if callable(program) else program
        self._first_argv = tuple(map(os.fsencode, words))
        self._started = self._executed = 0
        self._leftovers: dict[int, str] = {}
        self.argv: dict[int, tuple[bytes, ...]] = {}
        self.parents: dict[int, int] = {}
        self.threads_created = 0
        self.still_writing: Leftover | None = None
        self.dumped: list[Dumped] = []

    @property
    def children_created(self) -> int:
        return max(self._started - 1, 0)

    @property
    def image_changes(self) -> int:
        return self._executed if self._is_function else max(self._executed - 1, 0)

    @property
    def leftovers(self) -> tuple[str, ...]:
        return tuple(self._leftovers[pid] for pid in sorted(self._leftovers))

    def who(self, pid: int) -> str:
        argv = self.argv.get(pid) or (b"a process",)
        return self._leftovers.get(pid) or f"{shown(os.path.basename(argv[0]))} (pid {pid})"

    def take(self, record: Process) -> None:
        match record:
            case Started(pid, tid, _) if pid != tid:
                self.threads_created += 1
            case Started(pid, _, parent):
                self._started += 1
                self.parents[pid] = parent
                self.argv[pid] = self.argv.get(parent, self._first_argv)
            case Executed(pid, command_line):
                self._executed += 1
                if command_line:
                    self.argv[pid] = tuple(command_line.removesuffix(b"\0").split(b"\0"))
            case Dumped():
                self.dumped.append(record)
            case Leftover(pid, name, writing):
                self._leftovers[pid] = f"{shown(name)} (pid {pid})"
                if writing != NO_ID:
                    self.still_writing = record
