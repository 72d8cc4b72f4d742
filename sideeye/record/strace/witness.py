"""The kernel witness for a run under strace: inotify may report no more than the calls explain.

inotify merges equal events that follow one another, which would hide an unrecorded write behind a
recorded one. So the same queue watches strace's log too. strace writes to it before and after
every call, while the task is stopped, and those events keep the others apart.
"""

from __future__ import annotations

import os
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from msgspec import Struct, field

from sideeye.linux import inotify
from sideeye.model.tree import join
from sideeye.native.journal import Note, Topic
from sideeye.process.helper import Helper
from sideeye.record import notes
from sideeye.record.strace.ledger import Change

_IS_DIRECTORY = 0x40000000
_ONLY_DIRECTORIES, _DONT_FOLLOW, _EXCLUDE_UNLINKED = 0x01000000, 0x02000000, 0x04000000
_APPEARED = inotify.CREATE | inotify.MOVED_TO
_VANISHED = inotify.DELETE | inotify.MOVED_FROM
_MASK = (
    inotify.MODIFY | _APPEARED | _VANISHED | _ONLY_DIRECTORIES | _DONT_FOLLOW | _EXCLUDE_UNLINKED
)
# Waking for each event would cost as much as the tracing does.
_DRAIN_EVERY_S = 0.002


class Testimony(Struct):
    seen: Counter[tuple[Change, bytes]] = field(default_factory=Counter)
    """By file name."""
    paths: dict[bytes, set[bytes]] = {}
    """Where in the state each of those names was."""
    unverified: str | None = None
    log_overflowed: bool = False

    def unexplained(self, expected: Counter[tuple[Change, bytes]]) -> set[bytes]:
        return {path for _, name in self.seen - expected for path in self.paths[name]}


@contextmanager
def watching(state: str, log: str, log_bytes_max: int) -> Iterator[Callable[[], Testimony]]:
    """Gives the function that ends the watch. The log is emptied whenever it passes its limit."""
    over = log + ".over"

    def start() -> Callable[[bool], Testimony | None]:
        watcher = _Watcher(os.fsencode(state), log, log_bytes_max)
        return lambda follow: watcher.follow_until(over) if follow else None

    def testimony() -> Testimony:
        os.mkdir(over)
        given: Testimony = helper.receive()
        return given

    with Helper("the process that watches the state", start) as helper:
        helper.call(False)
        helper.send(True)
        yield testimony


class _Watcher:
    def __init__(self, state: bytes, log: str, log_bytes_max: int) -> None:
        self._state, self._log, self._log_bytes_max = state, log, log_bytes_max
        self._testimony = Testimony()
        self._directories: dict[int, bytes] = {}
        self._previous: inotify.Event | None = None
        self._inotify: inotify.Inotify | None = None
        try:
            self._inotify = inotify.Inotify()
            self._inotify.add(log, inotify.MODIFY)
        except OSError as error:
            self._testimony.unverified = _unwatched(error)
        self._watch(b"")

    def follow_until(self, over: str) -> Testimony:
        while True:
            is_over = os.path.exists(over)
            for event in self._inotify.drain() if self._inotify else ():
                self._note(event)
            if os.stat(self._log).st_size > self._log_bytes_max:
                self._testimony.log_overflowed = True
                os.truncate(self._log, 0)
            if is_over:
                return self._testimony
            time.sleep(_DRAIN_EVERY_S)

    def _note(self, event: inotify.Event) -> None:
        is_repeat, self._previous = event == self._previous, event
        if event.mask & inotify.OVERFLOW:
            self._testimony.unverified = notes.unverified(Note(Topic.WITNESS_OVERFLOW, 0, 0))
        if is_repeat or not event.name or event.watch not in self._directories:
            return
        path = join(self._directories[event.watch], event.name)
        if event.mask & _APPEARED:
            change = Change.APPEARED
            if event.mask & _IS_DIRECTORY:
                self._watch(path)
        else:
            change = Change.VANISHED if event.mask & _VANISHED else Change.MODIFIED
        self._testimony.seen[change, event.name] += 1
        self._testimony.paths.setdefault(event.name, set()).add(path)

    def _watch(self, top: bytes) -> None:
        pending = [top]
        while pending and self._inotify is not None:
            path = pending.pop()
            real = self._state + b"/" + path if path else self._state
            try:
                # It may be gone again already.
                with suppress(FileNotFoundError, NotADirectoryError):
                    self._directories[self._inotify.add(real, _MASK)] = path
                    with os.scandir(real) as entries:
                        below = [
                            each.name for each in entries if each.is_dir(follow_symlinks=False)
                        ]
                    pending += [join(path, name) for name in below]
            except OSError as error:
                self._testimony.unverified = _unwatched(error)


def _unwatched(error: OSError) -> str | None:
    return notes.unverified(Note(Topic.NO_WITNESS, 0, error.errno or 0))
