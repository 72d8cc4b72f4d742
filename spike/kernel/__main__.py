"""Cut the power on real filesystems. Every tree that is left must be one that the model allows,
and each rule is listed with whether a cut has shown it. Needs root."""

from __future__ import annotations

import argparse
import random
import sys
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from tempfile import TemporaryDirectory

from sideeye.faults.power_loss.exploration import PowerLoss
from sideeye.faults.power_loss.space import Space
from sideeye.model.define import Filesystem
from sideeye.state.store.store import Store
from spike.kernel.disk import FILESYSTEMS, Disk, enter_private_mounts, new_disk
from spike.kernel.litmus import LITMUS, MODELS, Litmus
from spike.kernel.membership import allows, picture, sketch
from spike.kernel.random_programs import random_program
from spike.kernel.rules import RULES
from spike.kernel.steps import Program
from spike.kernel.surprises import SURPRISES
from spike.kernel.trial import Cut, Trial, run_trial

_COUNTS = ("programs", "trees", "mid-run", "in writeback", "lossy", "enumerated", "not allowed")
_CALLS_MAX = 12


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m spike.kernel", description=__doc__)
    parser.add_argument("--filesystem", action="append", choices=FILESYSTEMS)
    parser.add_argument("--random", type=int, default=100, help="run N random programs")
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--quick", action="store_true", help="leave out the surprises")
    arguments = parser.parse_args()
    seeds = range(arguments.first_seed, arguments.first_seed + arguments.random)
    outer_mounts, contradictions = enter_private_mounts(), 0
    for filesystem in arguments.filesystem or FILESYSTEMS:
        with new_disk(filesystem, outer_mounts) as disk:
            checker = _Checker(filesystem, disk)
            shown = {row.name for row in LITMUS if checker.shows(row)}
            for rule in [rule for rule in RULES if rule.is_in(filesystem)]:
                seen = not shown.isdisjoint(rule.row_names)
                news = (
                    "" if seen == (filesystem in rule.seen) else " (spike/kernel/rules.py differs)"
                )
                print(f"{'seen' if seen else 'NOT SEEN'} on {filesystem}: {rule.name}{news}")
            for program in () if arguments.quick else SURPRISES:
                checker.check(program, 0)
            for seed in seeds:
                # About half get a commit in front of one of their calls.
                checker.check(random_program(seed), random.Random(seed).randrange(-4, _CALLS_MAX))
        print(f"{filesystem}:", ", ".join(f"{checker.counts[n]} {n}" for n in _COUNTS), flush=True)
        contradictions += checker.counts["not allowed"]
    return 1 if contradictions else 0


class _Checker:
    def __init__(self, filesystem: Filesystem, disk: Disk) -> None:
        self._filesystem, self._disk = filesystem, disk
        self.counts = Counter[str]()

    def shows(self, row: Litmus) -> bool:
        with self._trial(row.program, row.commit_before) as trial:
            end = (trial.recording.end,)
            cuts = list(trial.stages)
            allowed = row.allowed[MODELS.index(self._filesystem)] == "Y"

            def is_shown() -> bool:
                return any(row.shown_by(trial.left_by(c)) for c in cuts if c.points == end)

            if allowed and not is_shown():
                cuts += trial.changes_during_writeback()
            self._judge(row.program, trial, cuts)
            return is_shown()

    def check(self, program: Program, commit_before: int) -> None:
        with self._trial(program, commit_before) as trial:
            self._judge(program, trial, [*trial.stages, *trial.changes_during_writeback()])

    @contextmanager
    def _trial(self, program: Program, commit_before: int) -> Iterator[Trial]:
        with TemporaryDirectory(dir=self._disk.top.parent) as scratch, Store(scratch) as store:
            yield run_trial(self._disk, program, store, commit_before)

    def _judge(self, program: Program, trial: Trial, cuts: list[Cut]) -> None:
        recording, counts = trial.recording, self.counts
        counts["programs"] += 1
        worlds = PowerLoss(recording, self._filesystem, False, None).worlds()
        enumerated = {sketch(picture(world.tree)) for world in worlds}
        spaces = [Space(recording, model, strict=False) for model in (self._filesystem, "posix")]
        found_in: dict[str, list[Cut]] = {}
        for cut in cuts:
            found_in.setdefault(sketch(picture(trial.left_by(cut))), []).append(cut)
        for description, its_cuts in found_in.items():
            found = picture(trial.left_by(its_cuts[0]))
            stages = [cut for cut in its_cuts if cut in trial.stages]
            counts.update(trees=1, lossy=found != picture(recording.final))
            counts["enumerated"] += description in enumerated
            counts["in writeback"] += not stages
            counts["mid-run"] += bool(stages) and stages[-1].points != (recording.end,)
            for cut in {cut.points: cut for cut in its_cuts}.values():
                if forbid := [
                    space.filesystem
                    for space in spaces
                    if not any(allows(space, found, point) for point in cut.points)
                ]:
                    counts["not allowed"] += 1
                    print(f"NOT ALLOWED in {' and '.join(forbid)}:\n    {program.steps}")
                    print(
                        "    cuts:",
                        "; ".join(stage.when for stage in trial.stages if "commit" in stage.when),
                    )
                    print(f"    left, {cut.when}: {description}", flush=True)
                    break


if __name__ == "__main__":
    sys.exit(main())
