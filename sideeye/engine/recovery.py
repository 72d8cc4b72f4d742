"""Try the declared recovery on a crashed state. It never changes a verdict."""

from __future__ import annotations

from functools import cached_property

from sideeye.engine.order import control_timeout
from sideeye.engine.run import Run
from sideeye.judge.controls import corrupted
from sideeye.model.command import Outcome
from sideeye.model.finding import RecoveryResult
from sideeye.model.refusal import Reason, Refused
from sideeye.model.tree import Tree

_COULD_NOT_RUN = (125, 126, 127)


class Recovery:
    def __init__(self, run: Run, final: Tree) -> None:
        self._run, self._final = run, final

    def attempt(self, crashed: Tree) -> RecoveryResult | None:
        if "recovery" not in self._run.plan.programs:
            return None
        try:
            if self._failed_control is None:
                result = self._recover(crashed)
                self._run.notes.set(recovery="ran on each saved crash state")
                return result
            obstacle = self._failed_control
        except Refused as refused:
            if refused.refusal.reason is not Reason.ENVIRONMENT:
                raise
            obstacle = refused.refusal.message
        self._run.notes.set(recovery=f"not judged: {obstacle}")
        return RecoveryResult(result="unknown")

    @cached_property
    def _failed_control(self) -> str | None:
        self._run.site.show(corrupted(self._final))
        on_junk = self._command("recovery_check")
        if on_junk.succeeded or not _ran(on_junk):
            return "its check does not reject a state full of junk"
        if self._recover(self._final).result != "pass":
            return "its check does not accept the completed state after recovery"
        return None

    def _recover(self, tree: Tree) -> RecoveryResult:
        self._run.progress("recovery")
        self._run.site.show(tree)
        command = self._command("recovery")
        check = self._command("recovery_check") if _ran(command) else None
        return RecoveryResult(
            result="unknown"
            if not check or not _ran(check)
            else "pass"
            if check.succeeded
            else "fail",
            seconds=round(command.seconds, 3),
            command_exit=command.exit_code,
        )

    def _command(self, key: str) -> Outcome:
        from sideeye.process.run import run as run_command

        run = self._run
        try:
            timeout_s = run.options.world_timeout_s or control_timeout(run)
            return run_command(run.launch(key), timeout_s=timeout_s, limits=run.limits)
        finally:
            run.site.disturbed()


def _ran(outcome: Outcome) -> bool:
    return not outcome.timed_out and outcome.exit_code not in _COULD_NOT_RUN
