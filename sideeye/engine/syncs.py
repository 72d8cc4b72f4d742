"""Find the added syncs that remove an order's power-loss failures."""

from __future__ import annotations

from collections.abc import Sequence

from msgspec.structs import replace

from sideeye.diagnose.calls import describe_call
from sideeye.engine.confirm import Confirmed
from sideeye.model.finding import AddedSync, Finding
from sideeye.model.options import POWER_LOSS_WORLDS_DEFAULT
from sideeye.model.text import decoded
from sideeye.model.world import World


def with_fix(confirmed: Sequence[Confirmed], findings: Sequence[Finding]) -> list[Finding]:
    """One set of syncs for all of them: a sync that cures one failure often cures another."""
    lossy = [
        each
        for each, finding in zip(confirmed, findings, strict=True)
        if finding.power_cut and finding.power_cut.lost
    ]
    if not lossy:
        return list(findings)
    order = lossy[0].order
    order.run.progress("looking for the syncs that help")

    def fails(world: World) -> bool:
        judgement = order.judge_here(world)
        return bool(judgement.violations or judgement.unjudged)

    budget = order.run.options.max_worlds or POWER_LOSS_WORLDS_DEFAULT
    fix = order.power_loss.fix([each.scene.world.id for each in lossy], fails, budget)
    ops = order.recording.ops
    syncs = tuple(
        AddedSync(
            path=decoded(sync.path) or ".",
            directory=sync.directory,
            after=describe_call(sync.after_point, ops[sync.after_point - 1]),
        )
        for sync in fix.syncs
    )
    return [
        replace(finding, power_cut=replace(cut, fix=syncs, fix_outcome=fix.outcome))
        if (cut := finding.power_cut) and cut.lost
        else finding
        for finding in findings
    ]
