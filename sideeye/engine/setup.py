"""Run setup, check the apparatus, and take the snapshot that every run starts from."""

from __future__ import annotations

import os
from collections.abc import Mapping

from sideeye.engine.run import Run, before_recording
from sideeye.judge.answers import ending_with_words
from sideeye.model.refusal import Reason, Refusal, Refused, refuse
from sideeye.model.text import listed, shown
from sideeye.model.tree import NO_ENTRIES, ROOT, Tree
from sideeye.process.program import locate

_PRELOAD_LIST = "/etc/ld.so.preload"


def set_up(run: Run, *, fresh_state: bool = False) -> None:
    run.initial, run.started_empty = run.custody.found, fresh_state
    if fresh_state:
        root = run.initial.edit(ROOT, entries=NO_ENTRIES)[ROOT]
        run.initial = Tree.of({ROOT: root})
        with before_recording():
            run.site.show(run.initial)
    require_cwd(run)
    if "setup" in run.plan.programs:
        run.progress("setup")
        _run_setup(run)
        # A mount that setup made is the run's doing, not something wrong with the machine.
        with before_recording(Reason.STATE_UNSNAPSHOTABLE):
            run.initial = run.site.scan(like=run.initial)
    _check_apparatus(run)
    for key in run.plan.programs.keys() & {"operation", "view", "check"}:
        locate(run.launch(key))


def require_cwd(run: Run) -> None:
    if not os.path.isdir(run.plan.cwd):
        message = f"cwd {shown(run.plan.cwd)} is not a directory"
        raise refuse(Reason.ENVIRONMENT, message, "create it first; setup already runs there")


def _run_setup(run: Run) -> None:
    from sideeye.process.run import run as run_command

    try:
        timeout_s = run.options.setup_timeout_s
        outcome = run_command(run.launch("setup"), timeout_s=timeout_s, limits=run.limits)
    finally:
        run.site.disturbed()
    if outcome.leftovers:
        run.notes.warn(f"setup left {listed(outcome.leftovers)} running, which was stopped")
    if not outcome.succeeded:
        step = "raise --setup-timeout" if outcome.timed_out else "make setup exit with status 0"
        raise Refused(
            Refusal(
                Reason.SETUP_FAILED,
                f"setup {ending_with_words(outcome)}",
                step,
                setup_exit_code=outcome.exit_code,
                setup_signal=outcome.signal,
            )
        )


def _check_apparatus(run: Run) -> None:
    env = run.launch("operation").env
    for entry in run.plan.define.apparatus:
        if lack := _lack(entry, env, run.plan.cwd):
            raise refuse(
                Reason.ENVIRONMENT,
                f"the apparatus {shown(entry)} is not in place: {lack}",
                "provide it before the run; sideeye checks apparatus and never applies it",
            )


def _lack(entry: str, env: Mapping[str, str], cwd: str) -> str | None:
    kind, _, wanted = entry.partition(":")
    if kind == "env":
        name, has_value, value = wanted.partition("=")
        if name not in env:
            return f"{shown(name)} is not set"
        if has_value and env[name] != value:
            return f"{shown(name)} has another value"
    elif kind == "preload":
        if not any(os.path.basename(library).startswith(wanted) for library in _preloaded()):
            return f"{_PRELOAD_LIST} does not list it"
    elif kind == "pythonpath":
        directories = filter(None, env.get("PYTHONPATH", "").split(":"))
        if not any(os.path.isfile(os.path.join(cwd, top, wanted)) for top in directories):
            return "no directory of PYTHONPATH holds it"
    return None


def _preloaded() -> list[str]:
    try:
        with open(_PRELOAD_LIST, errors="surrogateescape") as lines:
            return [w for line in lines for w in line.partition("#")[0].replace(":", " ").split()]
    except OSError:
        return []
