"""Find a command's program, or say exactly why it cannot start; call one that is a function."""

from __future__ import annotations

import codecs
import errno
import os
import stat
from contextlib import suppress

from sideeye.model.command import Launch
from sideeye.model.refusal import Reason, Refused, refuse
from sideeye.model.text import listed, pasteable, shown
from sideeye.process.function import call_function

__all__ = ["call_function", "locate", "unstartable"]

_HEAD_BYTES = 512
_SHELLS = frozenset({"sh", "ash", "bash", "dash", "ksh", "zsh"})
_SHELL_BUILTINS = frozenset({".", "cd", "exec", "exit", "export", "for", "if", "set", "source"})


class _Obstacle(Exception):
    def __init__(self, cause: str, next_step: str) -> None:
        self.cause = cause
        self.next_step = next_step


def locate(launch: Launch) -> str | None:
    """The executable's path, or None for a function. Refuses a command that cannot start."""
    try:
        _check_text(launch)
        _check_cwd(launch.cwd)
        if launch.stdin is not None:
            _check_stdin(launch.stdin)
        if callable(launch.program):
            return None
        path = _find(launch.program[0], launch)
        _check_format(path, launch)
        _check_shell_script(launch.program, launch.cwd)
        return path
    except _Obstacle as obstacle:
        raise _refusal(launch, obstacle.cause, obstacle.next_step) from None


def unstartable(launch: Launch, error: OSError) -> Refused:
    """The refusal for a fork or exec that failed, with its cause where that can be found."""
    try:
        path = locate(launch)
    except Refused as refused:
        return refused
    hints = {
        errno.ENOEXEC: "it is not a program for this machine: rebuild it, or name its interpreter",
        errno.ENOENT: "its loader is missing: build it for this system's C library",
        errno.ETXTBSY: "wait for the process that is writing it",
        errno.E2BIG: "shorten its arguments or its environment",
    }
    hint = hints.get(error.errno or 0, "check that it runs from a shell, and this user's limits")
    return _refusal(launch, f"{shown(path or 'fork')}: {error.strerror}", hint)


def _refusal(launch: Launch, cause: str, next_step: str) -> Refused:
    return refuse(Reason.ENVIRONMENT, f"cannot start the {launch.role}: {cause}", next_step)


def _check_text(launch: Launch) -> None:
    words = () if callable(launch.program) else launch.program
    if not callable(launch.program) and not (words and words[0]):
        raise _Obstacle("it names no program", "give a program and its arguments")
    if "\0" in "".join((*words, launch.cwd, launch.stdin or "", *launch.env, *launch.env.values())):
        raise _Obstacle("an argument, path or variable holds a NUL byte", "remove it")
    for name in launch.env:
        if "=" in name:
            raise _Obstacle(f"the variable name {shown(name)} holds a `=`", "rename it")


def _check_cwd(cwd: str) -> None:
    try:
        os.stat(os.path.join(cwd, "."))
    except OSError as error:
        raise _Obstacle(
            f"its working directory {shown(cwd)} cannot be entered ({error.strerror})",
            "create it, or correct `cwd`",
        ) from None


def _check_stdin(path: str) -> None:
    next_step = "set `stdin` to a readable file"
    try:
        mode = os.stat(path).st_mode
    except OSError as error:
        raise _Obstacle(f"its stdin {shown(path)}: {error.strerror}", next_step) from None
    if not stat.S_ISREG(mode) and not stat.S_ISCHR(mode):
        raise _Obstacle(f"its stdin {shown(path)} is not a file that can be read again", next_step)
    if not os.access(path, os.R_OK):
        raise _Obstacle(f"its stdin {shown(path)} is not readable", next_step)


def _search_path(launch: Launch) -> list[str]:
    entries = launch.env.get("PATH", os.defpath).split(":")
    return [os.path.join(launch.cwd, entry) for entry in entries]


def _find(name: str, launch: Launch) -> str:
    directories = [launch.cwd] if "/" in name else _search_path(launch)
    candidates = [os.path.join(directory, name.removeprefix("./")) for directory in directories]
    for path in candidates:
        if _is_executable(path):
            return path
    for path in candidates:
        if os.path.isfile(path):
            raise _not_executable(path)
    raise _no_such_file(candidates[0]) if "/" in name else _not_on_path(name, launch)


def _is_executable(path: str) -> bool:
    return os.access(path, os.X_OK) and os.path.isfile(path)


def _not_executable(path: str) -> _Obstacle:
    if os.statvfs(path).f_flag & os.ST_NOEXEC:
        return _Obstacle(
            f"{shown(path)} is on a filesystem mounted noexec",
            "move it elsewhere, or put its interpreter in front of it",
        )
    return _Obstacle(
        f"{shown(path)} is not executable: it lacks its run bit",
        f"run: {pasteable(['chmod', '+x', path])}",
    )


def _no_such_file(path: str) -> _Obstacle:
    try:
        mode = os.stat(path).st_mode
    except FileNotFoundError:
        if os.path.islink(path):
            target = shown(os.readlink(path))
            return _Obstacle(f"{shown(path)} is a link to {target}, which is missing", "mend it")
        directory, name = os.path.split(path)
        next_step = _suggestion(name, [directory]) or "correct the path, or build the program"
        return _Obstacle(f"{shown(path)} does not exist", next_step)
    except OSError as error:
        return _Obstacle(f"{shown(path)}: {error.strerror}", "correct the path or its permissions")
    kind = "a directory" if stat.S_ISDIR(mode) else "not a regular file"
    return _Obstacle(f"{shown(path)} is {kind}", "name a program")


def _not_on_path(name: str, launch: Launch) -> _Obstacle:
    next_step: str | None
    if os.path.isfile(os.path.join(launch.cwd, name)):
        next_step = f"write ./{shown(name)} for the file of that name in {shown(launch.cwd)}"
    elif name in _SHELL_BUILTINS or "=" in name:
        next_step = 'commands run without a shell: write ["sh", "-c", "..."], or use `env` or `cwd`'
    elif " " in name:
        next_step = "give the program and each argument as separate words"
    else:
        next_step = _suggestion(name, _search_path(launch))
    return _Obstacle(
        f"there is no program {shown(name)} on PATH", next_step or "install it, or give its path"
    )


def _suggestion(name: str, directories: list[str]) -> str | None:
    from difflib import get_close_matches

    names: set[str] = set()
    for directory in directories:
        with suppress(OSError):
            names.update(os.listdir(directory))
    # difflib ranks two swapped letters low in a short name, and they are the commonest slip.
    swapped = sorted(other for other in names if sorted(other.lower()) == sorted(name.lower()))
    close = dict.fromkeys(swapped + get_close_matches(name, names, n=3, cutoff=0.7))
    return f"did you mean {listed(list(close)[:3])}?" if close else None


def _head(path: str) -> bytes | None:
    """None for a program that may be run but not read."""
    try:
        with open(path, "rb", buffering=0) as file:
            return file.read(_HEAD_BYTES)
    except OSError:
        return None


def _check_format(path: str, launch: Launch) -> None:
    head = _head(path)
    if head is None or head.startswith(b"\x7fELF"):
        return
    if head.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        raise _Obstacle(f"{shown(path)} is saved as UTF-16", "save it as UTF-8 without a BOM")
    if head.startswith(codecs.BOM_UTF8):
        raise _Obstacle(
            f"line 1 of {shown(path)} starts with a byte order mark (BOM), which hides its #! line",
            "save it as UTF-8 without a BOM",
        )
    if head.startswith(b"#!"):
        _check_line_ending(path, head)
        _check_interpreter(path, os.fsdecode(head[2:].partition(b"\n")[0]).split(), launch)
    elif b"\0" not in head:
        raise _Obstacle(
            f"line 1 of {shown(path)} is not a #! (shebang) line",
            "start the script with a line such as #!/bin/sh",
        )


def _check_line_ending(path: str, head: bytes) -> None:
    if head.partition(b"\n")[0].endswith(b"\r"):
        raise _Obstacle(
            f"{shown(path)} has Windows (CRLF) line endings: line 1 ends in a carriage return",
            "save it with LF endings, or run: " + pasteable(["sed", "-i", r"s/\r$//", path]),
        )


def _check_interpreter(path: str, words: list[str], launch: Launch) -> None:
    next_step = "install it, or correct the #! line"
    if not words or "\0" in "".join(words):
        raise _Obstacle(f"line 1 of {shown(path)} names no interpreter", "write #!/bin/sh or so")
    interpreter, directories = words[0], [launch.cwd]
    through_env = os.path.basename(interpreter) == "env" and len(words) == 2
    if through_env and os.path.exists(interpreter) and not words[1].startswith("-"):
        interpreter = words[1]
        directories = directories if "/" in interpreter else _search_path(launch)
    if not any(_is_executable(os.path.join(each, interpreter)) for each in directories):
        raise _Obstacle(
            f"line 1 of {shown(path)} names the interpreter {shown(interpreter)}, which is missing",
            next_step,
        )


def _check_shell_script(argv: tuple[str, ...], cwd: str) -> None:
    """`sh check.sh` does start, but then takes each carriage return for part of a word."""
    if os.path.basename(argv[0]) not in _SHELLS:
        return
    for word in argv[1:]:
        if not word.startswith("-"):
            script = os.path.join(cwd, word)
            if os.path.isfile(script):
                _check_line_ending(script, _head(script) or b"")
            return
        if "c" in word:
            return
