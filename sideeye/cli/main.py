"""The entry point: however a command ends, this turns it into an exit code or a signal."""

from __future__ import annotations

import gc
import sys

from sideeye.cli import console, stopping
from sideeye.process.signals import Stopped


def main() -> int:
    arguments = sys.argv[1:]
    console.fill_closed_streams()
    try:
        stopping.install()
        exit_code = _run(arguments)
        stopping.finish()
    except Stopped as stop:
        try:
            from sideeye.cli.outputs import discard_outputs

            discard_outputs(arguments)
        finally:
            stopping.die(stop)
    # Spares the interpreter a last walk over every op and tree on its way out.
    gc.freeze()
    return exit_code


def _run(arguments: list[str]) -> int:
    try:
        from sideeye.cli.dispatch import dispatch

        return dispatch(arguments)
    except Exception:
        # Python's own answer would be exit 1, which means FAIL.
        import traceback

        console.err(traceback.format_exc())
        console.note("internal error; please report it with the traceback above")
        return 3
