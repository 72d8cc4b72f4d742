"""Files outside the state that only a run which met a fault leaves, such as an error report.

No recording shows them, and nothing removes them, so a later world could be judged on them.
"""

from __future__ import annotations

import os
from functools import partial

from msgspec.structs import replace

from sideeye.engine.causes import Judged
from sideeye.engine.faults.model import FaultModel
from sideeye.engine.outside import changed_among, reset_by_setup, unjudgeable
from sideeye.engine.recorder import Recorder
from sideeye.engine.setup import set_up_again
from sideeye.engine.tasks import judge_live
from sideeye.model.refusal import Refusal
from sideeye.model.text import listed
from sideeye.model.world import WorldId


class ResidueWatch:
    """For live runs in workers. They cannot change an older outside file, but may make one."""

    def __init__(self, recorder: Recorder) -> None:
        self._residue = recorder.residue
        self._named = recorder.habits.named if recorder.habits else set()
        self._absent = [path for path in self._named if not os.path.lexists(path)]

    def is_in_sight(self) -> bool:
        """Whether the view or the check may have met any."""
        for path in filter(os.path.lexists, self._absent):
            self._residue.setdefault(path, False)
        return bool(self._residue and changed_among(self._named, self._residue.keys()))


def judge_without_residue(model: FaultModel, id: WorldId, recorder: Recorder) -> list[Judged]:
    """One live run at the real path. If setup does not clear what the commands read, the file
    rules alone judge it."""
    at, panel = recorder.at, model.order.panel

    def run() -> list[Judged]:
        if any(recorder.residue.values()):
            at.before_run = partial(set_up_again, recorder.job, at)
        return judge_live(model, id, at)

    judged = run()
    read = set[bytes]()
    if kept := {path for path, is_reset in recorder.residue.items() if not is_reset}:
        for world in (each.world for each in judged if each.world):
            for launch in panel.checks:
                seen = at.excursion(world.tree, world.output, launch, panel.timeout_s)
                read |= changed_among(seen.read, kept) & kept
    _note_residue(judged, recorder)
    if not read:
        return judged
    recorder.facts.outside_changes |= read
    reset = reset_by_setup(read, recorder)
    recorder.residue |= dict.fromkeys(reset, True)
    if stale := read - reset:
        refusal = unjudgeable(
            f"{panel.name} reads {listed(sorted(stale))}, outside the state, which an earlier run "
            "left there when it met its fault, and setup does not remove it"
        )
        return [_by_rules_alone(each, refusal) for each in judged]
    judged = run()
    _note_residue(judged, recorder)
    return judged


def _note_residue(judged: list[Judged], recorder: Recorder) -> None:
    at = recorder.at
    for run in (each.world.run for each in judged if each.world):
        # A killed run has only done a part of what the recordings did.
        if run and run.killed_before is None:
            for path in run.outside_changes - at.usual_changes:
                if os.path.lexists(path) and not at.guard.is_disposable(path):
                    recorder.residue.setdefault(path, False)


def _by_rules_alone(judged: Judged, refusal: Refusal) -> Judged:
    violations = tuple(each for each in judged.judgement.violations if not each.by_command)
    judgement = replace(judged.judgement, violations=violations, unjudged=refusal)
    return replace(judged, judgement=judgement)
