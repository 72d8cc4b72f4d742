"""Time whole commands in a scratch directory."""

from __future__ import annotations

import os
import shutil
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

SIDEEYE = str(Path(sys.executable).with_name("sideeye"))


class Cost(NamedTuple):
    seconds: float
    cpu_seconds: float
    peak_mb: float
    """The resident size of the largest process."""


class Figure(NamedTuple):
    what: str
    value: float
    target: float
    detail: str = ""
    at_least: bool = False

    def __str__(self) -> str:
        met = self.value >= self.target if self.at_least else self.value <= self.target
        bound = f"{'>=' if self.at_least else '<='} {self.target:g}"
        verdict = "met" if met else "MISSED"
        return f"{self.what:58} {self.value:8.2f}  {bound:8} {verdict:7} {self.detail}"


class Bench:
    def __init__(self, directory: Path) -> None:
        self.directory, self.state = directory, directory / "state"
        self.work = str(directory / "work")
        source = Path(__file__).with_name("work.c")
        subprocess.run(["cc", "-O2", "-o", self.work, source], check=True)
        self.env = os.environ | {
            "SIDEEYE_STATE_DIR": str(self.state),
            "XDG_STATE_HOME": str(directory / "records"),
        }
        self.reset()

    def reset(self) -> None:
        shutil.rmtree(self.state, ignore_errors=True)
        self.state.mkdir()
        (self.state / "data").write_text("old\n")

    def add_files(self, count: int, size: int) -> None:
        for number in range(count):
            folder = self.state / f"d{number // 500}"
            folder.mkdir(exist_ok=True)
            (folder / f"f{number}").write_bytes(os.urandom(size))

    def run(self, argv: Sequence[str], status: int = 0) -> Cost:
        log = self.directory / "log"
        with log.open("wb") as output:
            started = time.perf_counter()
            process = subprocess.Popen(
                argv, cwd=self.directory, env=self.env, stdout=output, stderr=output
            )
            _, ending, usage = os.wait4(process.pid, 0)
            seconds = time.perf_counter() - started
        process.returncode = os.waitstatus_to_exitcode(ending)
        if process.returncode != status:
            raise SystemExit(f"{argv} exited with {process.returncode}:\n{log.read_text()}")
        return Cost(seconds, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024)

    def explore(self, operation: Sequence[str], *flags: str, status: int = 0) -> Cost:
        return self.run([SIDEEYE, "explore", "--state", "state", *flags, "--", *operation], status)


def best_of(rounds: int, *measures: Callable[[], Cost]) -> list[Cost]:
    """Interleaved, so that a slow spell of the machine falls on all alike."""
    taken = [[measure() for measure in measures] for _ in range(rounds)]
    return [Cost(*map(min, zip(*costs, strict=True))) for costs in zip(*taken, strict=True)]
