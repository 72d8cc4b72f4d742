"""`--stop-when-orphaned`: end the run when the process that started sideeye is gone."""

from __future__ import annotations

import os
import signal
from collections.abc import Iterator
from contextlib import contextmanager

from sideeye.linux.processes import signal_on_parent_death
from sideeye.model.refusal import Reason, Refused, refuse

PARENT_DIED = signal.SIGRTMAX - 1
"""A signal that nobody else sends."""

# Taken as early as we can: the parent may go while the config is still being read.
_at_import = (os.getpid(), os.getppid())


def is_orphaned(error: BaseException) -> bool:
    """Whoever carries on after a refusal must let this one through."""
    return isinstance(error, Refused) and error.refusal.reason is Reason.PARENT_EXITED


@contextmanager
def stop_when_orphaned() -> Iterator[None]:
    """Raises Refused in the main thread, once, wherever that thread then is."""
    parent = _at_import[1] if _at_import[0] == os.getpid() else os.getppid()
    armed = True

    def stop_if_orphaned(_number: int = 0, _frame: object = None) -> None:
        nonlocal armed
        # The signal also comes when only the parent's forking thread has ended.
        if armed and os.getppid() != parent:
            armed = False
            raise refuse(
                Reason.PARENT_EXITED,
                f"the process that started sideeye (pid {parent}) has exited",
                "keep it running until sideeye ends, or leave out --stop-when-orphaned",
            )

    try:
        handler_before = signal.signal(PARENT_DIED, stop_if_orphaned)
    except ValueError:
        raise refuse(
            Reason.ENVIRONMENT,
            "stop_when_orphaned works only in the main thread",
            "call sideeye from the main thread, or leave the option out",
        ) from None
    blocked_before = signal.pthread_sigmask(signal.SIG_UNBLOCK, [PARENT_DIED])
    try:
        signal_on_parent_death(PARENT_DIED)
        stop_if_orphaned()
        yield
    finally:
        armed = False
        signal_on_parent_death(0)
        signal.pthread_sigmask(signal.SIG_SETMASK, blocked_before)
        signal.signal(PARENT_DIED, handler_before)
