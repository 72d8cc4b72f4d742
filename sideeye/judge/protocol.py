"""What a judge is. `panel.py` lists the judges and asks them."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Protocol

from msgspec import Struct

from sideeye.judge.answers import Answer, Runs
from sideeye.model.command import Launch
from sideeye.model.recording import Recording
from sideeye.model.tree import Tree
from sideeye.model.violation import Violation
from sideeye.model.world import World


class Control(Protocol):
    """A world whose answer is known, small enough to send to a worker."""

    def world(self, recording: Recording) -> tuple[Tree, bytes] | None:
        """The tree and the output so far."""


class Healthy(Struct, frozen=True):
    """The control on the initial or the final tree."""

    final: bool

    def world(self, recording: Recording) -> tuple[Tree, bytes]:
        if self.final:
            return recording.final, recording.outcome.stdout
        return recording.initial, b""


class Judge(Protocol):
    """A value. `observe` needs nothing but the define, so a worker anywhere can call it."""

    @property
    def role(self) -> str:
        """Names its answer, and follows "the" in a sentence."""

    @property
    def launches(self) -> Sequence[Launch]:
        """The commands that it runs on a world; none if it judges the model alone."""

    def observe(self, tree: Tree, output: bytes, at: Runs, timeout_s: float) -> Answer | None:
        """Asked once for equal worlds."""

    def accept(
        self, tree: Tree, output: bytes, at: Runs, timeout_s: float, *, final: bool
    ) -> Answer | None:
        """Observe a healthy tree, and raise Refused unless it passes."""

    def fitted(
        self,
        recording: Recording,
        old: Answer | None,
        new: Answer | None,
        at: Runs,
        timeout_s: float,
    ) -> tuple[Judge, Control | None]:
        """The judge of one recording, given what `accept` returned before and after it.

        With it comes a world that it was seen to reject. Raises Refused if it cannot fail.
        """

    def violations(self, world: World, answer: Answer | None) -> Sequence[Violation]:
        """Of a fitted judge. It runs nothing, and is not given an answer that timed out."""

    def shows_old_state(self, tree: Tree, answer: Answer | None) -> bool | None:
        """Whether nothing of the operation's work is there; None if it cannot tell."""
