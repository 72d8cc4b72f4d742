"""Require every tree that a real power cut leaves to be one that the model allows. Needs root."""

from __future__ import annotations

import argparse
import sys
from collections import Counter
from pathlib import Path
from tempfile import TemporaryDirectory

from sideeye.faults.power_loss.exploration import PowerLoss
from sideeye.faults.power_loss.space import Space
from sideeye.model.define import Filesystem
from sideeye.state.store.store import Store
from spike.kernel.disk import FILESYSTEMS, Disk, enter_private_mounts
from spike.kernel.litmus import LITMUS
from spike.kernel.membership import allows, picture, sketch
from spike.kernel.random_programs import random_program
from spike.kernel.steps import Program
from spike.kernel.surprises import SURPRISES
from spike.kernel.trial import Trial, run_trial


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m spike.kernel", description=__doc__)
    parser.add_argument("--filesystem", action="append", choices=FILESYSTEMS)
    parser.add_argument("--random", type=int, default=400, help="run N random programs")
    parser.add_argument("--first-seed", type=int, default=0)
    arguments = parser.parse_args()
    seeds = range(arguments.first_seed, arguments.first_seed + arguments.random)
    programs = [*(row.program for row in LITMUS), *SURPRISES, *map(random_program, seeds)]
    enter_private_mounts()
    contradictions = 0
    for filesystem in arguments.filesystem or FILESYSTEMS:
        counts = _check_filesystem(filesystem, list(dict.fromkeys(programs)))
        print(f"{filesystem}:", ", ".join(f"{n} {what}" for what, n in counts.items()), flush=True)
        contradictions += counts["not allowed"]
    return 1 if contradictions else 0


def _check_filesystem(filesystem: Filesystem, programs: list[Program]) -> Counter[str]:
    counts = Counter(dict.fromkeys(("programs", "trees", "lossy", "enumerated", "not allowed"), 0))
    with TemporaryDirectory(prefix="sideeye-kernel-") as directory:
        disk = Disk(filesystem, Path(directory))
        for program in programs:
            with TemporaryDirectory(dir=directory) as scratch, Store(scratch) as store:
                counts.update(_judge(filesystem, program, run_trial(disk, program, store)))
    return counts


def _judge(filesystem: Filesystem, program: Program, trial: Trial) -> Counter[str]:
    counts, recording = Counter(programs=1), trial.recording
    worlds = PowerLoss(recording, filesystem, False, None).worlds()
    enumerated = [picture(world.tree) for world in worlds if world.ended]
    distinct = {sketch(picture(tree)): moment for moment, tree in reversed(trial.left.items())}
    for description, moment in distinct.items():
        found = picture(trial.left[moment])
        counts.update(
            trees=1, lossy=found != picture(recording.final), enumerated=found in enumerated
        )
        models: tuple[Filesystem, ...] = (filesystem, "posix")
        if forbid := [m for m in models if not allows(Space(recording, m, strict=False), found)]:
            counts["not allowed"] += 1
            print(f"NOT ALLOWED in {' and '.join(forbid)}:")
            print(f"    {program.steps}\n    left, {moment}: {description}", flush=True)
    for row in LITMUS:
        if row.program == program and any(map(row.shown_by, trial.left.values())):
            print(f"seen on {filesystem}: {row.name}")
    return counts


if __name__ == "__main__":
    sys.exit(main())
