"""Play a strace log on the model of the state."""

from __future__ import annotations

import os
from collections.abc import Iterable

from msgspec import Struct

from sideeye.model.options import Limits
from sideeye.model.refusal import Reason, Refusal
from sideeye.model.text import shown
from sideeye.model.tree import Kind, Tree
from sideeye.record.strace.call import Call, Unreadable
from sideeye.record.strace.data_file import DataFile
from sideeye.record.strace.ledger import Gap, Ledger
from sideeye.record.strace.log import BadLine, Ended, Superseded, events
from sideeye.record.strace.other_calls import unknown
from sideeye.record.strace.places import Places
from sideeye.record.strace.step import USE_THE_SUPERVISOR, Step
from sideeye.record.strace.table import HANDLERS
from sideeye.record.strace.tasks import (
    CLONE_THREAD,
    CLONE_VM,
    Description,
    Descriptors,
    Surroundings,
    Task,
)

_FORK_FLAGS = {"fork": 0, "vfork": CLONE_VM}


class Start(Struct, frozen=True, kw_only=True):
    """How the first process began."""

    state: bytes
    cwd: bytes
    argv: tuple[bytes, ...]
    is_function: bool = False
    stdin: bytes = b"/dev/null"
    umask: int = 0o022
    uid: int = 0
    gid: int = 0
    reflinks_denied: bool = False
    output_bytes_max: int = Limits().output_bytes


class Reader:
    """Nothing in a log makes it raise: what it cannot follow becomes a gap in the ledger."""

    def __init__(self, start: Start, initial: Tree, data: DataFile) -> None:
        self.ledger = Ledger(initial, start.output_bytes_max)
        self._tasks: dict[int, Task] = {}
        self.places = Places(start.state, self.ledger, self._tasks)
        self.first_pid: int | None = None
        self.first_ended = False
        self.children_created = 0
        self.threads_created = 0
        self._execs = 0
        self._killed_writers: list[tuple[Task, bytes]] = []
        self._start = start
        self._data = data

    @property
    def image_changes(self) -> int:
        return max(self._execs - (not self._start.is_function), 0)

    def read(self, lines: Iterable[str]) -> None:
        for event in events(lines):
            if isinstance(event, BadLine):
                self._unreadable(event.number, "it is neither a call nor the end of a task")
            elif isinstance(event, Ended):
                self._end(event)
            elif isinstance(event, Superseded):
                self._supersede(event)
            elif not event.restarted:
                try:
                    self._call(event)
                except Unreadable as error:
                    # strace prints only the start of a call whose task was killed at its entry.
                    if event.returned:
                        self._unreadable(event.entered, f"{event.name} has {error}")

    def leftover_writers(self) -> list[tuple[Task, bytes]]:
        """Tasks that outlived the first process and kept a state file open for writing."""
        alive = [writer for task in self._tasks.values() for writer in self._writing(task)]
        return [each for each in self._killed_writers + alive if each[0].pid != self.first_pid]

    def _call(self, call: Call) -> None:
        task = self._tasks.get(call.tid)
        is_stranger = task is None and self.first_pid is not None
        task = task or self._new_task(call.tid)
        step = Step(call, task, self.ledger, self.places, self._data, self._start.reflinks_denied)
        if is_stranger:
            step.gap(Gap.OPS, b"its first call", "the trace does not show which task started it")
        if call.name in ("clone", "clone3", "fork", "vfork"):
            self._clone(call, task)
        elif call.name in ("execve", "execveat"):
            self._exec(call, task)
        elif call.name == "exit_group":
            self.first_ended |= task.pid == self.first_pid
        else:
            HANDLERS.get(call.name, unknown)(step)

    def _new_task(self, tid: int) -> Task:
        start = self._start
        descriptors = Descriptors(self._last_close)
        if self.first_pid is None:
            self.first_pid = tid
            descriptors.install(0, Description(start.stdin, self.places.at(start.stdin).inode))
            descriptors.install(1, Description(b"", flags=os.O_WRONLY, is_stdout=True))
        cwd = Description(start.cwd, self.places.at(start.cwd).inode)
        surroundings = Surroundings(cwd, start.umask)
        task = Task(tid, start.argv, descriptors, surroundings, [], start.uid, start.gid)
        self._tasks[tid] = task
        return task

    def _clone(self, call: Call, task: Task) -> None:
        if call.errno:
            return
        flags = _FORK_FLAGS[call.name] if call.name in _FORK_FLAGS else call.field("flags")
        self._tasks[call.value] = task.child(call.value, flags)
        if flags & CLONE_THREAD:
            self.threads_created += 1
        else:
            self.children_created += 1

    def _exec(self, call: Call, task: Task) -> None:
        if not call.errno:
            self._execs += 1
            task.exec(tuple(call.strings(1 if call.name == "execve" else 2)))

    def _end(self, end: Ended) -> None:
        task = self._tasks.pop(end.tid, None)
        if task is not None:
            if self.first_ended and end.signal == "SIGKILL":
                self._killed_writers += self._writing(task)
            task.descriptors.release()
        self.first_ended |= end.tid == self.first_pid

    def _supersede(self, event: Superseded) -> None:
        if (thread := self._tasks.pop(event.by, None)) is not None:
            if (leader := self._tasks.get(event.tid)) is not None:
                leader.descriptors.release()
            self._tasks[event.tid] = thread

    def _writing(self, task: Task) -> list[tuple[Task, bytes]]:
        held = [*task.descriptors.open.values(), *(each.description for each in task.mappings)]
        writable = [each for each in held if each.writable and each.inode is not None]
        return [(task, self.places.op_path(self.places.of(each))) for each in writable]

    def _last_close(self, description: Description) -> None:
        self.places.outside.open.get(description.path, set()).discard(description)
        inode, names = description.inode, self.ledger.namespace.names
        if description.writable and inode is not None and names[inode].kind is Kind.FILE:
            self.ledger.closed(inode)

    def _unreadable(self, number: int, why: str) -> None:
        message = f"line {number:,} of strace's output cannot be read: {shown(why)}"
        next_step = f"try another version of strace, or {USE_THE_SUPERVISOR}"
        refusal = Refusal(Reason.UNRESOLVABLE_PATH, message, next_step)
        self.ledger.gaps.setdefault(Gap.UNSUPPORTED, refusal)
