"""What is kept of a command that was run on a world, and how to say it."""

from __future__ import annotations

import signal
from collections.abc import Mapping, Sequence
from itertools import zip_longest
from typing import Protocol

from msgspec import Struct

from sideeye.model.command import Launch, Outcome
from sideeye.model.guard import Aftermath, Trespass
from sideeye.model.refusal import Reason, Refusal
from sideeye.model.symptom import HANGS, Symptom, telling_line
from sideeye.model.text import last_words, shown
from sideeye.model.tree import Tree
from sideeye.model.violation import Rule, Violation

_VIEW_BYTES_KEPT = 4096


class Runs(Protocol):
    """As much of the engine's Workspace as a judge needs."""

    def run(self, tree: Tree, output: bytes, launch: Launch, timeout_s: float) -> Outcome: ...

    def run_guarded(
        self, tree: Tree, launches: Sequence[Launch], timeout_s: float
    ) -> Aftermath | Trespass: ...


class Answer(Struct, frozen=True, gc=False):
    """What is kept of one run of a view, a check or the next run."""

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
    said: str = ""
    """The telling line, if it failed."""
    violations: tuple[Violation, ...] = ()
    """These three are the next run's. Its tree is not kept, so it is judged where it ran."""
    differing: tuple[bytes, ...] = ()
    unjudged: Refusal | None = None

    @property
    def succeeded(self) -> bool:
        return self.exit_code == 0 and not self.timed_out

    @property
    def gist(self) -> tuple[bool, bool, bytes, frozenset[str | None]]:
        """Equal when two answers lead to the same judgement."""
        harms = frozenset(violation.harm for violation in self.violations)
        return self.succeeded, self.timed_out, self.digest if self.succeeded else b"", harms


class Answers(Struct, frozen=True, gc=False):
    given: Mapping[str, Answer]
    """By the role of the judge."""

    @property
    def need_asking_alone(self) -> bool:
        """At the real path a command has the machine to itself, and its guard is less strict."""
        return any(answer.timed_out or answer.unjudged for answer in self.given.values())

    def agree_with(self, other: Answers) -> bool:
        return [a.gist for a in self.given.values()] == [a.gist for a in other.given.values()]


NO_ANSWERS = Answers({})


def answer_of(outcome: Outcome, *, keep_stdout: bool) -> Answer:
    return Answer(
        exit_code=outcome.exit_code,
        signal=outcome.signal,
        timed_out=outcome.timed_out,
        digest=outcome.stdout_digest if keep_stdout else b"",
        printed=outcome.stdout[:_VIEW_BYTES_KEPT] if keep_stdout else b"",
        last_words=words_of(outcome),
        capped=outcome.output_capped,
        seconds=outcome.seconds,
        said="" if outcome.succeeded else said_by(outcome),
    )


def rejection(rule: Rule, role: str, answer: Answer) -> Violation:
    symptom = symptom_of(answer)
    said = f": {symptom.line[:200]}" if symptom.line else ""
    observed = f"the {role} {ending(answer)}{said}"
    return Violation(rule, None, observed, answer.last_words, symptom=symptom)


def symptom_of(answer: Answer) -> Symptom:
    if answer.timed_out:
        return HANGS
    ended = f"signal {answer.signal}" if answer.signal else f"status {answer.exit_code}"
    return Symptom(ended, answer.said)


def said_by(outcome: Outcome) -> str:
    return telling_line(outcome.stdout, outcome.stderr)


def words_of(outcome: Outcome) -> str:
    """A long trace may have pushed the telling line out of the last ones."""
    words = last_words(outcome.stdout[-2000:] + b"\n" + outcome.stderr[-2000:])
    said = "" if outcome.succeeded else said_by(outcome)
    return words if said in words else f"{said}\n...\n{words}"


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


def not_repeated(role: str, first: Answer, second: Answer) -> Refusal | None:
    """For two answers on one healthy world."""
    if second.gist == first.gist:
        return None
    if second.unjudged:
        return second.unjudged
    then = f"the second time it {ending(second)}"
    if second.violations:
        then = f"the second time {second.violations[0].observed}"
    elif second.succeeded and first.succeeded:
        then = difference(first, second, "first", "then")
    return Refusal(
        Reason.VIEW_NOT_REPEATABLE if role == "view" else Reason.CHECKER_NOT_REPEATABLE,
        f"the {role} gave two different answers on one world ({then})",
        "make it depend on the state's names and bytes alone: no clock, pids, inode numbers, "
        "ctimes or unsorted lists",
    )
