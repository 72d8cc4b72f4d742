"""Run a Python function as a command, in a forked child, much as a fresh interpreter would."""

from __future__ import annotations

import gc
import os
import signal
import sys
from pathlib import Path
from types import CoroutineType
from typing import NoReturn, TextIO

from sideeye.model.command import Launch
from sideeye.process.signals import ignore_as_python_does

# Dropping one of the host's streams would flush the host's pending text into our output.
_host_streams: list[object] = []


def call_function(launch: Launch) -> NoReturn:
    """Descriptors 0 to 2 are already set. What a view returns is printed; False fails a check."""
    status = 1
    try:
        # The host's garbage is the host's to finalise: it may remove files or flush buffers.
        gc.freeze()
        streams = _open_streams()
        status = _exit_status(launch)
        if threading := sys.modules.get("threading"):
            threading._shutdown()  # Joins the function's threads, as multiprocessing does.
        for stream in (sys.stdout, sys.stderr, *streams):
            if not stream.closed:
                stream.flush()
    finally:
        os._exit(status)


def _open_streams() -> tuple[TextIO, TextIO]:
    # Flushed at each line, so that what is printed keeps its place among the function's calls.
    stdin = open(0, encoding="utf-8", closefd=False)  # noqa: SIM115
    stdout, stderr = (
        open(fd, "w", buffering=1, encoding="utf-8", errors="backslashreplace", closefd=False)  # noqa: SIM115
        for fd in (1, 2)
    )
    for name, stream in (("stdin", stdin), ("stdout", stdout), ("stderr", stderr)):
        for attribute in (name, f"__{name}__"):
            _host_streams.append(getattr(sys, attribute))
            setattr(sys, attribute, stream)
    return stdout, stderr


def _exit_status(launch: Launch) -> int:
    try:
        _enter(launch)
        return _status_of_value(_call(launch), launch.role)
    except SystemExit as request:
        if request.code is None or isinstance(request.code, int):
            return (request.code or 0) & 0xFF
        print(request.code, file=sys.stderr)  # noqa: T201
    except BaseException as error:
        _print_traceback(error)
    return 1


def _enter(launch: Launch) -> None:
    ignore_as_python_does()
    env = dict(launch.env)
    for name in os.environ.keys() - env.keys():
        del os.environ[name]
    os.environ.update(env)
    os.chdir(launch.cwd)
    if signal.getsignal(signal.SIGINT) == signal.SIG_DFL:
        signal.signal(signal.SIGINT, signal.default_int_handler)


def _call(launch: Launch) -> object:
    assert callable(launch.program)
    value = launch.program(Path(launch.state))
    if isinstance(value, CoroutineType):
        import asyncio

        return asyncio.run(value)
    return value


def _status_of_value(value: object, role: str) -> int:
    if role == "view" and value is not None:
        sys.stdout.flush()
        sys.stdout.buffer.write(_printed(value))
    elif role.endswith("check") and value is False:
        sys.stderr.write(f"the {role} returned False\n")
        return 1
    return 0


def _printed(value: object) -> bytes:
    if isinstance(value, bytes):
        return value
    if not isinstance(value, str):
        from pprint import pformat

        # pformat sorts keys, so equal dictionaries print alike.
        value = pformat(value) + "\n"
    return value.encode("utf-8", "backslashreplace")


def _print_traceback(error: BaseException) -> None:
    import traceback

    frames = error.__traceback__
    while frames is not None and frames.tb_frame.f_globals is globals():
        frames = frames.tb_next
    traceback.print_exception(type(error), error, frames)
