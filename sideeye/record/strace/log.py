"""Turn the lines of `strace -f` into whole calls, in an order in which they could have run.

When another task's line comes between a call's entry and its exit, strace prints the call in two
halves, and the kernel did the work somewhere between them. Most calls are placed at their exit.
"""

from __future__ import annotations

import re
from collections import deque
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from sideeye.record.strace.call import Call

# A child's first line, or the reuse of a closed number, can come before the exit that allowed it.
# A sync promises nothing about a write that was still under way when it began.
_PLACED_AT_ENTRY = frozenset(
    {"clone", "clone3", "fork", "vfork", "close", "close_range"}
    | {"fsync", "fdatasync", "sync", "syncfs", "sync_file_range", "msync"}
)

_PREFIX = re.compile(r"([0-9]{1,10}) +([0-9]{1,11})\.([0-9]{9}) ")
_ENTRY = re.compile(r"(\w+|\?\?\?)\(")
_RESUMED = re.compile(r"<\.\.\. (\w+|\?\?\?) resumed>")
_SUSPENDED = re.compile(r" <(?:unfinished|detached|pid changed to [0-9]+) \.\.\.>")
_ENDED = re.compile(r"\+\+\+ (?:exited with [0-9]+|killed by (\w+)(?: \(core dumped\))?) \+\+\+")
_SUPERSEDED = re.compile(r"\+\+\+ superseded by execve in pid ([0-9]{1,10}) \+\+\+")


class Ended(NamedTuple):
    tid: int
    signal: str | None


class Superseded(NamedTuple):
    """Thread `by` called exec, and goes on under the id of its leader, `tid`."""

    tid: int
    by: int


class BadLine(NamedTuple):
    number: int


Event = Call | Ended | Superseded | BadLine


def events(lines: Iterable[str]) -> Iterator[Event]:
    joiner = _Joiner()
    for number, line in enumerate(lines, 1):
        joiner.read(number, line)
        yield from joiner.ready()
    for tid in list(joiner.in_flight):
        joiner.abandon(tid)
    yield from joiner.ready()


class _Joiner:
    def __init__(self) -> None:
        self.in_flight: dict[int, Call] = {}
        self._queue: deque[Event] = deque()
        self._number = 0

    def ready(self) -> Iterator[Event]:
        queue = self._queue
        while queue and not (isinstance(queue[0], Call) and queue[0].result is None):
            yield queue.popleft()

    def read(self, number: int, line: str) -> None:
        self._number = number
        prefix = _PREFIX.match(line)
        if prefix is None or not self._read_body(
            int(prefix[1]), int(prefix[2] + prefix[3]), line[prefix.end() :]
        ):
            self._queue.append(BadLine(number))

    def abandon(self, tid: int) -> None:
        if tid in self.in_flight:
            self._finish(self.in_flight.pop(tid), "?")

    def _read_body(self, tid: int, time_ns: int, body: str) -> bool:
        if entry := _ENTRY.match(body):
            self.abandon(tid)
            call = self.in_flight[tid] = Call(tid, entry[1], "", self._number, time_ns)
            if call.name in _PLACED_AT_ENTRY:
                self._queue.append(call)
            return self._extend(call, body[entry.end() :])
        if resumed := _RESUMED.match(body):
            begun = self.in_flight.get(tid)
            if begun is None or begun.name != resumed[1]:
                return False
            begun.time_ns = time_ns
            return self._extend(begun, body[resumed.end() :])
        if ended := _ENDED.match(body):
            self.abandon(tid)
            self._queue.append(Ended(tid, ended[1]))
        elif superseded := _SUPERSEDED.match(body):
            self._supersede(tid, int(superseded[1]))
        return bool(ended or superseded) or body.startswith("--- ")

    def _extend(self, call: Call, text: str) -> bool:
        if not text.endswith("\n"):
            # strace was killed, with what the operation left running, while this call waited.
            call.text += text
            return True
        text = text[:-1]
        if text.endswith(" ...>"):
            cut = text.rfind(" <")
            call.text += text[:cut]
            return _SUSPENDED.fullmatch(text, max(cut, 0)) is not None
        arguments, _, result = text.rpartition(" = ")
        arguments = arguments.rstrip(" ")
        del self.in_flight[call.tid]
        readable = arguments.endswith(")") and bool(result)
        call.text += arguments[:-1].removesuffix(" <unfinished ...>")
        self._finish(call, result if readable else "?")
        return readable

    def _finish(self, call: Call, result: str) -> None:
        call.result, call.left = result, self._number
        if call.name not in _PLACED_AT_ENTRY:
            self._queue.append(call)

    def _supersede(self, leader: int, thread: int) -> None:
        self.abandon(leader)
        self._queue.append(Superseded(leader, thread))
        if call := self.in_flight.pop(thread, None):
            call.tid = leader
            self.in_flight[leader] = call
