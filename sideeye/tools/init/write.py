"""Write a first config for a command, from what one real run of it changes."""

from __future__ import annotations

import os
import tempfile
from collections.abc import Iterator, Sequence

from msgspec import Struct

from sideeye.model.command import Excursion, Launch, Outcome
from sideeye.model.options import Options
from sideeye.model.refusal import Reason, Refused, refuse
from sideeye.model.text import decoded, last_words, listed, shown
from sideeye.model.toml_text import toml_array, toml_string
from sideeye.process.containment import contained_run
from sideeye.process.signals import signal_name
from sideeye.record.excursion import excursion
from sideeye.tools.init.guess import Guess, guess_state
from sideeye.tools.init.seed import Before, Seed, home_seed, write_seed

_XDG_HOMES = ("XDG_CONFIG_HOME", "XDG_DATA_HOME", "XDG_STATE_HOME", "XDG_CACHE_HOME")
_JOURNAL_ENDINGS = ("-journal", ".journal", "-wal", ".wal")


class Initialised(Struct, frozen=True, kw_only=True):
    state: str
    """As the config spells it."""
    changed: tuple[str, ...]
    """State-relative."""
    advice: tuple[str, ...]


def require_new(config: str) -> None:
    if os.path.lexists(config):
        raise refuse(
            Reason.DEFINE_INVALID,
            f"{shown(config)} already exists, and init never overwrites a config",
            "edit it, remove it, or name another file with --output",
        )
    if not os.access(os.path.dirname(config) or ".", os.W_OK):
        raise _unwritable(config, "its directory is missing or not writable")


def init(argv: Sequence[str], config: str, state: str | None, options: Options) -> Initialised:
    """Runs the command once, for real, in the current directory. Raises Refused."""
    require_new(config)
    project = os.path.realpath(os.path.dirname(config) or ".")
    state = None if state is None else os.path.realpath(state)
    _require_text(*argv, project, os.getcwd(), state or "")
    before = Before([*([state] if state else []), *_named_directories(argv), os.getcwd()])
    seen = _run_once(argv, state, options)
    guess = guess_state(sorted(map(os.fsdecode, seen.changed)), argv, project, state)
    if guess is None:
        words = last_words(seen.outcome.stderr or seen.outcome.stdout)
        raise refuse(
            Reason.DEFINE_INVALID,
            f"the command exited {seen.outcome.exit_code} and changed no file"
            + (f" in {shown(state)}" if state else "")
            + (f"; it said: {words}" if words else ""),
            "give init a command that saves something",
        )
    _require_text(guess.directory)
    seed = home_seed(guess) if guess.is_home else before.seed(guess)
    try:
        return _write(argv, config, project, guess, seed, seen.outcome)
    except OSError as error:
        raise _unwritable(config, error.strerror or str(error)) from None


def _run_once(argv: Sequence[str], state: str | None, options: Options) -> Excursion:
    # An excursion leaves out the state, which is what we are looking for; so it gets a decoy.
    with tempfile.TemporaryDirectory(prefix="sideeye-init-") as decoy, contained_run():
        launch = Launch(
            role="operation",
            program=tuple(argv),
            state=os.path.realpath(decoy),
            cwd=os.getcwd(),
            env={**os.environ, **({"SIDEEYE_STATE_DIR": state} if state else {})},
        )
        seen = excursion(launch, timeout_s=options.operation_timeout_s, limits=options.limits)
    if seen.outcome.timed_out:
        raise refuse(
            Reason.ENVIRONMENT,
            f"the command was still running after {options.operation_timeout_s:g} s",
            "give a command that exits, or raise --operation-timeout",
        )
    if seen.outcome.signal is not None:
        raise refuse(
            Reason.ENVIRONMENT,
            f"the command was ended by {signal_name(seen.outcome.signal)}",
            "check that it runs from a shell",
        )
    return seen


def _named_directories(argv: Sequence[str]) -> list[str]:
    paths = [word.partition("=")[2] or word for word in argv[1:]]
    real_paths = [os.path.realpath(path) for path in paths if os.path.exists(path)]
    return [path if os.path.isdir(path) else os.path.dirname(path) for path in real_paths]


def _write(
    argv: Sequence[str], config: str, project: str, guess: Guess, seed: Seed | None, run: Outcome
) -> Initialised:
    state = _spelt(_unused(project, "state") if guess.is_home else guess.directory, project)
    script = None if seed is None else write_seed(seed, _unused(project, "sideeye.seed"))
    script = script and os.path.relpath(script)
    status = run.exit_code or 0
    advice = (*_advice(guess, project, script), *_doubts(guess, run))
    keys = [f"cwd = {toml_string(_spelt(os.getcwd(), project))}", f"operation = {toml_array(argv)}"]
    if status:
        keys.append(f"expected_status = {status}")
    if guess.is_home:
        keys.append(_home_env(guess.directory))
    setup = f"setup = {toml_array(['sh', script])}" if script else '# setup = "./setup.sh"'
    text = _TEMPLATE.format(
        advice="".join(f"#\n{_comment(item)}" for item in advice),
        state=toml_string(state),
        keys="\n".join(keys),
        setup=setup,
    )
    with open(config, "x", encoding="utf-8") as file:
        file.write(text)
    lasting = [n for n in guess.changed if os.path.lexists(os.path.join(guess.directory, n))]
    return Initialised(state=state, changed=tuple(lasting) or guess.changed, advice=advice)


def _advice(guess: Guess, project: str, script: str | None) -> tuple[str, ...]:
    advice = []
    if guess.is_home:
        advice.append(
            "The command writes straight into your home, which cannot be a state. So HOME points "
            "at the state, and setup copies in those files as the real run left them."
        )
    elif script:
        advice.append(
            "The real run has changed your files. So that the command has its work to do again, "
            f"{shown(script)} puts the old ones back, from copies, for each exploration only."
        )
    else:
        advice.append(
            "The real run has changed your files, and explorations start from them as they are "
            "now. If a second run would fail or have nothing to do, add a setup."
        )
    if script:
        advice[0] += f" Look into {shown(os.path.dirname(script))} before you commit it."
    if not guess.is_home and (project + "/").startswith(guess.directory + "/"):
        advice.append(
            "The state is this whole directory: each run copies it, and nothing else may write "
            "in it meanwhile. A directory that holds only the data is quicker."
        )
    if guess.others:
        advice.append(
            f"Also changed, outside the state and so not judged: {listed(guess.others)}. The next "
            "run is stopped before it changes those again; name them in `disposable` if their "
            "content does not matter."
        )
    return tuple(advice)


def _doubts(guess: Guess, run: Outcome) -> Iterator[str]:
    if journals := [name for name in guess.changed if name.endswith(_JOURNAL_ENDINGS)]:
        yield (
            f"The command keeps a journal ({listed(journals)}), so it probably repairs its files "
            "when it next starts. Add a view, or the built-in rules will fail files that it can "
            "repair, unless they are SQLite databases."
        )
    if run.exit_code:
        words = last_words(run.stderr, lines_max=1)
        said = f" Check that it did not fail; it said: {words}" if words else ""
        yield f"The command exited {run.exit_code}, so that is its expected status.{said}"


def _home_env(home: str) -> str:
    moved = {"HOME": ""} | {
        name: path[len(home) :]
        for name in _XDG_HOMES
        if (path := os.path.realpath(os.environ.get(name) or "/")).startswith(home + "/")
    }
    pairs = (f"{name} = {toml_string('${SIDEEYE_STATE_DIR}' + to)}" for name, to in moved.items())
    return f"env = {{ {', '.join(pairs)} }}"


def _spelt(path: str, project: str) -> str:
    relative = os.path.relpath(path, project)
    if relative.split("/")[0] == "..":
        return path
    return relative if relative == "." else f"./{relative}"


def _unused(directory: str, name: str) -> str:
    path, number = os.path.join(directory, name), 1
    while os.path.lexists(path):
        number += 1
        path = os.path.join(directory, f"{name}-{number}")
    return path


def _comment(text: str) -> str:
    import textwrap

    return "".join(f"# {line}\n" for line in textwrap.wrap(text, 98, break_on_hyphens=False))


def _require_text(*words: str) -> None:
    for word in words:
        if decoded(word) != word:
            raise refuse(
                Reason.DEFINE_INVALID,
                f"{shown(word)} is not UTF-8, so a config cannot hold it",
                "use `sideeye explore --state DIR -- CMD ARG...`, which needs no config",
            )


def _unwritable(config: str, cause: str) -> Refused:
    return refuse(
        Reason.ENVIRONMENT,
        f"cannot write {shown(config)}: {cause}",
        "name a file in a writable directory with --output",
    )


_TEMPLATE = """\
# Written by `sideeye init`. Run it with `sideeye explore`.
{advice}
[world]
# The directory that holds the data. It is put back as found after every run.
state = {state}

[define]
{keys}

# Runs once before the operation, to make the state that it starts from.
{setup}

# Judge each world by running the operation on it again, to tell lost data from what heals.
rerun = true
# disposable = ["~/.cache/**"]  # older files outside the state that this run may change

# By default, every file must be wholly old or wholly new after a fault. A program that repairs
# its files when it next starts needs one of these instead:
# view = ["notes", "list"]  # must print what it printed before the operation, or after it
# check = "./check.sh"      # must exit 0; add `builtin = false` to let it decide alone

# scratch = ["cache"]       # paths in the state whose bytes do not matter
# durable = true            # once the operation has exited, its change must survive

[fault]
kind = "crash"              # or "power-loss", "disk-full", "io-error", "all", "every"
"""
