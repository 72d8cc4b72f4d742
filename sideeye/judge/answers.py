"""Ask the view and the check about a world."""

from __future__ import annotations

import signal
from itertools import zip_longest
from typing import TYPE_CHECKING

from msgspec import Struct

from sideeye.model.command import Launch, Outcome
from sideeye.model.text import last_words, shown
from sideeye.model.tree import Tree

if TYPE_CHECKING:
    from sideeye.workers.worker import Worker

_VIEW_BYTES_KEPT = 4096


class Answer(Struct, frozen=True, gc=False):
    """What is kept of one run of a view or check."""

    exit_code: int | None
    signal: int | None
    timed_out: bool
    digest: bytes
    """Of a view's stdout; empty for a check, which may print what it likes."""
    printed: bytes
    """The start of a view's stdout."""
    last_words: str
    capped: bool
    seconds: float

    @property
    def succeeded(self) -> bool:
        return self.exit_code == 0 and not self.timed_out

    @property
    def gist(self) -> tuple[bool, bool, bytes]:
        """Equal when two answers lead to the same judgement."""
        return self.succeeded, self.timed_out, self.digest if self.succeeded else b""


class Answers(Struct, frozen=True, gc=False):
    view: Answer | None = None
    check: Answer | None = None

    @property
    def given(self) -> dict[str, Answer]:
        return {role: a for role, a in (("view", self.view), ("check", self.check)) if a}

    @property
    def timed_out(self) -> bool:
        return any(answer.timed_out for answer in self.given.values())

    def agree_with(self, other: Answers) -> bool:
        return [a.gist for a in self.given.values()] == [a.gist for a in other.given.values()]


class Commands(Struct, frozen=True):
    """The declared view and check."""

    view: Launch | None
    check: Launch | None

    @property
    def launches(self) -> list[Launch]:
        return [launch for launch in (self.view, self.check) if launch]

    @property
    def name(self) -> str:
        return " and ".join(f"the {launch.role}" for launch in self.launches)

    def ask(self, worker: Worker, tree: Tree, output: bytes, timeout_s: float) -> Answers:
        return Answers(
            *(
                ask(launch, worker, tree, output, timeout_s) if launch else None
                for launch in (self.view, self.check)
            )
        )


def ask(launch: Launch, worker: Worker, tree: Tree, output: bytes, timeout_s: float) -> Answer:
    outcome = worker.judge(tree, output, launch, timeout_s=timeout_s)
    is_view = launch.role == "view"
    return Answer(
        exit_code=outcome.exit_code,
        signal=outcome.signal,
        timed_out=outcome.timed_out,
        digest=outcome.stdout_digest if is_view else b"",
        printed=outcome.stdout[:_VIEW_BYTES_KEPT] if is_view else b"",
        last_words=words_of(outcome),
        capped=outcome.output_capped,
        seconds=outcome.seconds,
    )


def words_of(outcome: Outcome) -> str:
    return last_words(outcome.stdout[-2000:] + b"\n" + outcome.stderr[-2000:])


def ending(result: Answer | Outcome) -> str:
    """How a command ended, to follow its name."""
    if result.timed_out:
        return f"was still running after {result.seconds:.3g} s"
    if result.signal is not None:
        known = result.signal in set(signal.Signals)
        return f"was killed by {signal.Signals(result.signal).name if known else result.signal}"
    return f"exited with status {result.exit_code}"


def ending_with_words(result: Answer | Outcome) -> str:
    words = result.last_words if isinstance(result, Answer) else words_of(result)
    return ending(result) + (f", saying:\n{words}" if words else "")


def difference(one: Answer, other: Answer, when: str, other_when: str) -> str:
    """The first line at which two views differ."""
    for mine, theirs in zip_longest(one.printed.splitlines(), other.printed.splitlines()):
        if mine != theirs:
            quoted = [
                f'"{shown(line[:120])}"' if line is not None else "nothing"
                for line in (mine, theirs)
            ]
            return f"{when}: {quoted[0]}; {other_when}: {quoted[1]}"
    return f"{when} and {other_when}, it differs after the first {len(one.printed):,} bytes"
