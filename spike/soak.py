"""Stop real runs at random moments: the state must come back and no process may be left.

python -m spike.soak [--rounds 500] [--seed 1]
"""

from __future__ import annotations

import argparse
import os
import random
import signal
import stat
import subprocess
import sys
import tempfile
import time
from collections import Counter
from contextlib import suppress
from pathlib import Path

import psutil

SIDEEYE = (sys.executable, "-m", "sideeye")
SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGPIPE, *[signal.SIGKILL] * 3)
_PATIENCE_S = 30
_DAEMON = "(setsid sleep 600 < /dev/null > /dev/null 2>&1 &)"
_CHECK = f"grep -qx -e old -e new f || exit 1; rm -rf d; test ! -e t || {_DAEMON}"
RUNS = {
    "passes": ("rm -r d; echo new > t; mv t f", []),
    "fails": ("echo new > f; echo more >> d/linked", []),
    "workers": ("echo new > t; mv t f; mv d e", ["--jobs", "2"]),
    "live": (f"echo new > t; mv t f; {_DAEMON}", ["--worlds", "live", "--jobs", "1"]),
    "faults": ("echo new > t && sync t && mv t f", ["--fault", "all", "--jobs", "2"]),
    "arrival": ("mv ../incoming f", []),
}


class Scene:
    def __init__(self, directory: Path) -> None:
        self.directory, self.state = directory, directory / "state"
        self.env = os.environ | {"XDG_STATE_HOME": str(directory / "records")}
        (self.state / "d" / "deep").mkdir(parents=True)
        (self.state / "f").write_text("the user's own\n")
        (self.state / "d" / os.fsdecode(b"odd\n\xff")).write_bytes(os.urandom(300_000))
        with (self.state / "sparse").open("wb") as file:
            file.seek(1 << 20)
            file.write(b"end")
        os.link(self.state / "sparse", self.state / "d" / "linked")
        os.symlink("nowhere", self.state / "d" / "deep" / "dangling")
        (directory / "incoming").write_text("new\n")
        self.found = self.listing()

    def listing(self) -> dict[Path, object]:
        entries = {}
        beside = [self.directory / "incoming", *self.directory.glob(".sideeye-*")]
        for path in [self.state, *beside, *self.state.rglob("*")]:
            with suppress(FileNotFoundError):
                info = path.lstat()
                data = path.read_bytes() if stat.S_ISREG(info.st_mode) else path.is_symlink()
                entries[path] = (info.st_mode, info.st_mtime_ns, info.st_nlink, data)
        return entries

    def start(self, name: str) -> subprocess.Popen[bytes]:
        operation, flags = RUNS[name]
        for role, script in (("setup", "echo old > f"), ("op", operation), ("check", _CHECK)):
            (self.directory / role).write_text(f"#!/bin/sh\ncd state\n{script}\n")
            (self.directory / role).chmod(0o755)
        define = ["--state", "state", "--setup", "./setup", "--check", "./check"]
        return subprocess.Popen(
            [*SIDEEYE, "explore", *define, "--operation", "./op", "--recordings", "2", *flags],
            cwd=self.directory,
            env=self.env,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.PIPE,
            start_new_session=True,
        )

    def survivors(self) -> list[psutil.Process]:
        mark = self.env["XDG_STATE_HOME"]
        processes = psutil.process_iter(["environ"])
        return [p for p in processes if (p.info["environ"] or {}).get("XDG_STATE_HOME") == mark]

    def restore(self) -> None:
        argv = [*SIDEEYE, "restore", "state"]
        done = subprocess.run(argv, cwd=self.directory, env=self.env, capture_output=True)
        assert done.returncode == 0, done


def whole_run_seconds(scene: Scene, name: str) -> float:
    started = time.monotonic()
    with scene.start(name) as process:
        _, said = process.communicate()
    assert process.returncode in (0, 1), (name, process.returncode, said)
    return time.monotonic() - started


def strike(scene: Scene, name: str, number: signal.Signals, after_s: float, group: bool) -> bool:
    """Whether the signal landed before the run had ended."""
    with scene.start(name) as process:
        time.sleep(after_s)
        (os.killpg if group else os.kill)(process.pid, number)
        _, said = process.communicate(timeout=_PATIENCE_S)
    assert process.returncode in (0, 1, -number), (process.returncode, said)
    deadline = time.monotonic() + (_PATIENCE_S if number is signal.SIGKILL else 0)
    while survivors := scene.survivors():
        assert time.monotonic() < deadline, [each.cmdline() for each in survivors]
    if number is signal.SIGKILL:
        scene.restore()
    now = scene.listing()
    assert now == scene.found, _differences(scene.found, now)
    return process.returncode == -number


def _differences(found: dict[Path, object], now: dict[Path, object]) -> list[str]:
    paths = (path for path in found | now if found.get(path) != now.get(path))
    return [f"{path}: {found.get(path)!r:.100} became {now.get(path)!r:.100}" for path in paths]


def soak(rounds: int, seed: int) -> Counter[str]:
    """How often each signal landed. A round in which the run had already ended does not count."""
    rng, landed = random.Random(seed), Counter[str]()
    with tempfile.TemporaryDirectory(prefix="sideeye-soak-") as directory:
        scene, seconds = Scene(Path(directory)), {}
        while landed.total() < rounds:
            name, number = rng.choice(list(RUNS)), rng.choice(SIGNALS)
            if name not in seconds:
                seconds[name] = whole_run_seconds(scene, name)
            moment = (name, number, rng.uniform(0, seconds[name]), rng.random() < 0.5)
            try:
                landed[number.name] += strike(scene, *moment)
            except AssertionError as failure:
                raise AssertionError(f"after {landed.total()} rounds, {moment}") from failure
    return landed


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=500)
    parser.add_argument("--seed", type=int, default=1)
    arguments = parser.parse_args()
    print("state restored and no process left:", dict(soak(arguments.rounds, arguments.seed)))
