"""The check: a command whose exit status says whether a world is sound."""

from __future__ import annotations

from collections.abc import Sequence

from msgspec import Struct

from sideeye.judge.answers import Answer, Runs, answer_of, rejection
from sideeye.judge.commands.controls import Corruption, reject_junk, require_success
from sideeye.model.command import Launch
from sideeye.model.recording import Recording
from sideeye.model.tree import Tree
from sideeye.model.violation import Rule, Violation
from sideeye.model.world import World


class Check(Struct, frozen=True):
    launch: Launch

    role = "check"

    @property
    def launches(self) -> tuple[Launch]:
        return (self.launch,)

    def observe(self, tree: Tree, output: bytes, at: Runs, timeout_s: float) -> Answer:
        return answer_of(at.run(tree, output, self.launch, timeout_s), keep_stdout=False)

    def accept(
        self, tree: Tree, output: bytes, at: Runs, timeout_s: float, *, final: bool
    ) -> Answer:
        return require_success(self.role, self.observe(tree, output, at, timeout_s), final=final)

    def fitted(
        self,
        recording: Recording,
        old: Answer | None,
        new: Answer | None,
        at: Runs,
        timeout_s: float,
    ) -> tuple[Check, Corruption]:
        def ask(tree: Tree, output: bytes) -> Answer:
            return self.observe(tree, output, at, timeout_s)

        return self, reject_junk(self.launch, recording, ask, (old, new))

    def violations(self, world: World, answer: Answer | None) -> Sequence[Violation]:
        assert answer is not None
        return () if answer.succeeded else (rejection(Rule.CHECKER, self.role, answer),)

    def shows_old_state(self, tree: Tree, answer: Answer | None) -> None:
        return None
