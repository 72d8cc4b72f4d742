"""The file rules as a judge."""

from __future__ import annotations

from collections.abc import Sequence

from msgspec import Struct
from msgspec.structs import replace

from sideeye.judge.answers import Answer, Runs
from sideeye.judge.files.rules import FileRules
from sideeye.model.recording import Recording
from sideeye.model.resolve import Plan
from sideeye.model.tree import Tree
from sideeye.model.violation import Rule, Violation
from sideeye.model.world import World


class Files(Struct, frozen=True):
    plan: Plan
    rules: FileRules | None = None

    role = "file rules"
    launches = ()

    def observe(self, tree: Tree, output: bytes, at: Runs, timeout_s: float) -> None:
        return None

    def accept(self, tree: Tree, output: bytes, at: Runs, timeout_s: float, *, final: bool) -> None:
        return None

    def fitted(
        self,
        recording: Recording,
        old: Answer | None,
        new: Answer | None,
        at: Runs,
        timeout_s: float,
    ) -> tuple[Files, None]:
        return replace(self, rules=FileRules.of(self.plan, recording)), None

    def violations(self, world: World, answer: Answer | None) -> Sequence[Violation]:
        assert self.rules is not None
        if not self.plan.builtin:
            return ()
        # Most violations of a live world may turn out to be values that vary, so all count.
        # So they do where the first few may be accepted.
        found = self.rules.violations(
            world.tree,
            claimed=world.claimed,
            at_claim=world.at_claim,
            every=world.run is not None or bool(self.plan.accept),
            run=world.run,
        )
        if world.saved_for in (None, Rule.LOST):
            return found
        # Without its calls, only the case can tell that a new file came before a removal.
        return [violation for violation in found if violation.successor is None]

    def shows_old_state(self, tree: Tree, answer: Answer | None) -> bool:
        assert self.rules is not None
        return self.rules.shows_old_state(tree)
