"""Try the declared recovery on failing worlds, and ask its check. Neither changes a verdict."""

from __future__ import annotations

from collections.abc import Sequence

from sideeye.engine.job import Job
from sideeye.engine.results import Results
from sideeye.engine.workspace import RealPath
from sideeye.judge.commands.controls import corrupted
from sideeye.model.command import Outcome
from sideeye.model.finding import RecoveryResult
from sideeye.model.guard import Trespass
from sideeye.model.refusal import Reason, Refused, refuse
from sideeye.model.text import shown
from sideeye.model.tree import Tree

_COULD_NOT_RUN = (125, 126, 127)


def try_recovery(
    job: Job, final: Tree, crashed: Sequence[Tree], at: RealPath, results: Results
) -> Sequence[RecoveryResult | None]:
    """One result for each crashed tree, after the controls on the final one.

    With `rerun` the recovery is guarded here too, or it would do what it was stopped from doing.
    """
    if "recovery_check" not in job.plan.programs:
        return [None] * len(crashed)

    timeout_s = job.options.world_timeout_s or job.control_timeout_s

    def run(key: str) -> Outcome:
        return at.change(job.launch(key), timeout_s)

    def recover(tree: Tree) -> RecoveryResult:
        job.progress("recovery")
        if job.plan.define.rerun:
            left = at.run_guarded(tree, [job.launch("recovery")], timeout_s)
            if isinstance(left, Trespass):
                path = shown(left.path) or "files unseen"
                message = f"it was stopped before it could change {path}, outside the state"
                raise refuse(Reason.ENVIRONMENT, message, "list that under disposable")
            at.show(left.tree)
            (command,) = left.outcomes
        else:
            at.show(tree)
            command = run("recovery")
        check = run("recovery_check") if _ran(command) else None
        return RecoveryResult(
            result=("pass" if check.succeeded else "fail") if check and _ran(check) else "unknown",
            seconds=round(command.seconds, 3),
            command_exit=command.exit_code,
        )

    found: list[RecoveryResult] = []
    try:
        at.show(corrupted(final))
        on_junk = run("recovery_check")
        if on_junk.succeeded or not _ran(on_junk):
            results.recovery_obstacle = "its check does not reject a state full of junk"
        elif recover(final).result != "pass":
            results.recovery_obstacle = (
                "its check does not accept the completed state after recovery"
            )
        else:
            found += map(recover, crashed)
            results.recovery_ran = True
    except Refused as refused:
        if refused.refusal.reason is not Reason.ENVIRONMENT:
            raise
        results.recovery_obstacle = refused.refusal.message
    return found + [RecoveryResult(result="unknown")] * (len(crashed) - len(found))


def _ran(outcome: Outcome) -> bool:
    return not outcome.timed_out and outcome.exit_code not in _COULD_NOT_RUN
