"""Draw real runs and stop them at random moments: nothing may be lost and no process left.

python -m spike.soak [--rounds 500] [--seed 1] [--jobs N] [--first 0]

A round draws a fault, a way, commands that move only copies into the state, a save by an outsider
and a signal. It depends on the seed and its number alone, but for the timing.
"""

from __future__ import annotations

import argparse
import gc
import importlib
import json
import multiprocessing
import os
import pkgutil
import random
import select
import signal
import stat
import sys
import tempfile
import time
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack, suppress
from functools import partial
from pathlib import Path
from typing import NamedTuple, get_args

import psutil

from sideeye.cli import stopping
from sideeye.cli.main import main
from sideeye.linux import libc, processes
from sideeye.model.define import Fault
from sideeye.state.durable import TEMPORARY_PREFIX

SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGPIPE, *[signal.SIGKILL] * 3)
_PATIENCE_S = 120
_SAVED = b"saved by an outsider\n"
_DAEMON = "(setsid sleep 600 < /dev/null > /dev/null 2>&1 &)"
_RECOVERY = ("--recovery", "./recover", "--recovery-check", "./check")
OPERATIONS = {
    "by rename": "echo new > t && mv t f",
    "synced": "echo new > t && sync t && mv t f",
    "in place": "test -e f && echo new > f && echo more >> d/linked",
    "directories": "mv d e && rm -r e/deep",
    "daemon": f"echo new > t && mv t f && {_DAEMON}",
}
WAYS = {
    "one job": ["--jobs", "1"],
    "workers": ["--jobs", "2"],
    "live": ["--worlds", "live", "--jobs", "1"],
    "live in workers": ["--worlds", "live", "--jobs", "2"],
}
MOVERS = ("setup", "operation", "error path", "check", "check of damage", "recovery")


class Move(NamedTuple):
    mover: str
    from_other_mount: bool
    has_twin: bool
    is_edited: bool


class Round(NamedTuple):
    number: int
    fault: str
    way: str
    operation: str
    moves: tuple[Move, ...]
    save_in_run: int | None
    """During which run of the operation an outsider saves a file, from 1."""
    saved_name: str
    stop: signal.Signals | None
    stop_at: float
    """As a share of the time that such a run takes."""
    stops_group: bool

    @classmethod
    def draw(cls, seed: int, number: int) -> Round:
        rng = random.Random(f"{seed} {number}")
        movers = rng.sample(MOVERS, rng.choice((0, 1, 1, 2)))
        # Those who move a file in on every run keep it from the workers, so these get more turns.
        if rng.random() < 0.3:
            movers = ["error path", "check of damage"]
        return cls(
            number,
            rng.choice(get_args(Fault)),
            rng.choice([*WAYS, "workers"]),
            # A recovery runs only after a failure.
            "in place" if "recovery" in movers else rng.choice(list(OPERATIONS)),
            tuple(Move(mover, *(rng.random() < 0.5 for _ in range(3))) for mover in movers),
            rng.choice((1, 2, 3, 3, 4, 5, 6, 8)) if rng.random() < 0.4 else None,
            rng.choice(("notes", "fresh")),
            rng.choice(SIGNALS) if rng.random() < 0.5 else None,
            rng.random(),
            rng.random() < 0.5,
        )


class Scene:
    """The files and commands of one round."""

    def __init__(self, drawn: Round, directory: Path, other_mount: Path) -> None:
        self.directory, self.state = directory, directory / "state"
        self._outsides = (directory / "outside", other_mount)
        self._outsides[0].mkdir()
        (self.state / "d" / "deep").mkdir(parents=True)
        (self.state / "f").write_text("the user's own\n")
        (self.state / "notes").write_text("the user's own\n")
        (self.state / "d" / os.fsdecode(b"odd\n\xff")).write_bytes(os.urandom(70_000))
        with (self.state / "sparse").open("wb") as file:
            file.seek(1 << 20)
            file.write(b"end")
        os.link(self.state / "sparse", self.state / "d" / "linked")
        os.symlink("nowhere", self.state / "d" / "deep" / "dangling")
        self._write_commands(drawn)
        self.found = self.listing()
        made_ns = time.time_ns()
        while libc.file_clock_ns() <= made_ns:
            time.sleep(0.001)

    def _write_commands(self, drawn: Round) -> None:
        moving = dict.fromkeys(MOVERS, ":") | {move.mover: self._lay(move) for move in drawn.moves}
        scripts = {
            "setup": f"echo old > f; {moving['setup']}",
            "op": f"echo > ../ask; read go < ../answer; {moving['operation']}\n"
            f"{OPERATIONS[drawn.operation]} || {{ rm -f t; {moving['error path']}; exit 1; }}",
            "check": f"{moving['check']}; test -s f || {{ {moving['check of damage']}; }}\n"
            f"grep -qx -e old -e new f || exit 1; rm -rf d; test ! -e t || {_DAEMON}",
            "recover": f"{moving['recovery']}; echo old > f",
        }
        for role, script in scripts.items():
            (self.directory / role).write_text(f"#!/bin/sh\ncd state\n{script}\n")
            (self.directory / role).chmod(0o755)

    def _lay(self, move: Move) -> str:
        """Make an only copy, and return the line that moves it in."""
        name = move.mover.replace(" ", "-")
        path = self._outsides[move.from_other_mount] / name
        path.write_text(f"the only copy, for the {move.mover}\n")
        if move.has_twin:
            os.link(path, f"{path}.twin")
        return f"mv {path} {name}" + f" && echo edited >> {name}" * move.is_edited

    def listing(self) -> dict[Path, object]:
        entries = {}
        beside = [path for outside in self._outsides for path in outside.iterdir()]
        beside += self.directory.glob(".sideeye-*")
        for path in [self.state, *beside, *self.state.rglob("*")]:
            with suppress(FileNotFoundError):
                info = path.lstat()
                data = path.read_bytes() if stat.S_ISREG(info.st_mode) else path.is_symlink()
                entries[path] = (info.st_mode, info.st_mtime_ns, info.st_nlink, data)
        return entries

    def start(self, *arguments: str) -> int:
        """A fork of this process, which spares each run the imports."""
        if pid := processes.fork():
            return pid
        status = 70
        try:
            os.setsid()
            os.chdir(self.directory)
            os.environ["XDG_STATE_HOME"] = str(self.directory / "records")
            said = os.open("said", os.O_WRONLY | os.O_CREAT | os.O_APPEND)
            for fd in (1, 2):
                os.dup2(said, fd)
            sys.stdout, sys.stderr = (open(fd, "w", closefd=False) for fd in (1, 2))  # noqa: SIM115
            sys.argv = ["sideeye", *arguments]
            # Its handler belongs to the process that imported it.
            importlib.reload(stopping)
            status = main()
            sys.stdout.flush()
            sys.stderr.flush()
        finally:
            os._exit(status)

    def said(self) -> str:
        path = self.directory / "said"
        return path.read_text(errors="replace") if path.exists() else ""

    def save(self, name: str) -> None:
        (self.state / ".swap").write_bytes(_SAVED)
        os.replace(self.state / ".swap", self.state / name)

    def kept_saves(self) -> list[Path]:
        files = self.directory.glob("records/sideeye/kept/*/*")
        return [path for path in files if path.is_file() and path.read_bytes() == _SAVED]


_seconds: dict[tuple[str, str], float] = {}
"""How long the last whole run took in this process, by fault and way."""


def _explore(scene: Scene, drawn: Round) -> tuple[int, bool]:
    """The exit code, and whether the outsider saved. Each run of the operation waits for a line."""
    with ExitStack() as stack:
        for name in ("ask", "answer"):
            os.mkfifo(scene.directory / name)
        ask, answer = (
            stack.enter_context(open(scene.directory / name, "r+b", buffering=0))
            for name in ("ask", "answer")
        )
        started, kind = time.monotonic(), (drawn.fault, drawn.way)
        stop, stop_time = drawn.stop, started + drawn.stop_at * _seconds.get(kind, 0.5)
        pid = scene.start(
            *("explore", "--state", "state", "--setup", "./setup", "--operation", "./op"),
            *("--check", "./check", "--fault", drawn.fault, "--json", "report.json"),
            *("--recordings", "2" if drawn.save_in_run else "1"),
            *(_RECOVERY if any(move.mover == "recovery" for move in drawn.moves) else ()),
            *WAYS[drawn.way],
        )
        ended = processes.open_pidfd(pid)
        stack.callback(os.close, ended)
        runs, has_saved, save_in_run = 0, False, drawn.save_in_run
        while True:
            wait_s = (stop_time if stop else started + _PATIENCE_S) - time.monotonic()
            ready = select.select([ended, ask], [], [], max(wait_s, 0))[0]
            if ended in ready:
                break
            if ready:
                ask.read(1)
                runs += 1
                if runs == save_in_run:
                    scene.save(drawn.saved_name)
                    has_saved = True
                answer.write(b"\n")
            elif stop:
                # A child that has no session yet has no group either.
                has_group = drawn.stops_group and os.getpgid(pid) == pid
                (os.killpg if has_group else os.kill)(pid, stop)
                stop = save_in_run = None
            else:
                os.kill(pid, signal.SIGKILL)
                raise AssertionError("the run hangs")
    code = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
    if code in (0, 1):
        _seconds[kind] = time.monotonic() - started
    return code, has_saved


def _require_no_process(patience_s: float) -> None:
    """This process is a subreaper, so whatever a run left has become its child."""
    deadline = time.monotonic() + patience_s
    with suppress(ChildProcessError):
        while True:
            if os.waitpid(-1, os.WNOHANG)[0] == 0:
                left = partial(psutil.Process().children, recursive=True)
                assert time.monotonic() < deadline, f"left running: {left()}"
                time.sleep(0.002)


def _play(scene: Scene, drawn: Round) -> list[str]:
    """Returns what came to pass, for the tally."""
    code, has_saved = _explore(scene, drawn)
    is_killed = code == -signal.SIGKILL
    allowed = {0, 1, *([2] if has_saved else []), *([-drawn.stop] if drawn.stop else [])}
    assert code in allowed, f"exit code {code}"
    _require_no_process(_PATIENCE_S if is_killed else 0)
    if is_killed:
        assert os.waitpid(scene.start("restore", "state"), 0)[1] == 0, "the restore failed"
        # SIGKILL may fall between writing the report and renaming it.
        for unfinished in scene.directory.glob(f"{TEMPORARY_PREFIX}*"):
            unfinished.unlink()
    found, now = scene.found, scene.listing()
    assert now == found, [
        f"{path}: {found.get(path)!r:.100} became {now.get(path)!r:.100}"
        for path in found | now
        if found.get(path) != now.get(path)
    ]
    tally = [f"fault {drawn.fault}", *(f"move by {move.mover}" for move in drawn.moves)]
    if has_saved:
        kept = scene.kept_saves()
        assert kept, "the outsider's save is lost"
        is_named = any(path.parent.name in scene.said() for path in kept)
        assert is_named or is_killed, "the outsider's save is kept, but not named"
        tally.append("saves kept")
    if code < 0:
        return [*tally, f"stopped by {signal.Signals(-code).name}"]
    report = json.loads((scene.directory / "report.json").read_bytes())
    assert report.get("unknown_reason") != "internal", report["message"]
    return [*tally, f"ended {report['verdict']}", f"way {report.get('way')}"]


def play(seed: int, number: int) -> tuple[list[str], str | None]:
    """The tally of one round, or what went wrong."""
    processes.become_subreaper()
    drawn, temporary = Round.draw(seed, number), partial(tempfile.TemporaryDirectory, "-soak")
    with temporary() as directory, temporary(dir="/dev/shm") as other_mount:
        scene = Scene(drawn, Path(directory).resolve(), Path(other_mount))
        try:
            return _play(scene, drawn), None
        except AssertionError as failure:
            return [], f"{drawn}\n{failure}\n{scene.said()[-1500:]}"


def _import_sideeye() -> None:
    for package in ("cli", "engine", "record", "render", "state", "workers"):
        path = importlib.import_module(f"sideeye.{package}").__path__
        for module in pkgutil.walk_packages(path, f"sideeye.{package}."):
            if not any(word in module.name for word in ("cluster", "dask", "remote", "mcp")):
                importlib.import_module(module.name)
    gc.freeze()


def soak(rounds: int, seed: int, jobs: int, first: int = 0) -> tuple[Counter[str], list[str]]:
    """How often each thing came to pass, and the rounds that went wrong."""
    tally, failures = Counter[str](), []
    context = multiprocessing.get_context("spawn")
    with ProcessPoolExecutor(jobs, context, _import_sideeye) as lanes:
        for events, failure in lanes.map(partial(play, seed), range(first, first + rounds)):
            tally.update(events)
            if failure:
                failures.append(failure)
                print(failure, end="\n\n", flush=True)
    return tally, failures


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=500)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--jobs", type=int, default=len(os.sched_getaffinity(0)) + 1)
    parser.add_argument("--first", type=int, default=0, help="the number of the first round")
    options = parser.parse_args()
    tally, failures = soak(options.rounds, options.seed, options.jobs, options.first)
    print(", ".join(f"{what}: {count}" for what, count in sorted(tally.items())))
    print(f"{options.rounds - len(failures)} of {options.rounds} rounds lost nothing")
    sys.exit(bool(failures))
