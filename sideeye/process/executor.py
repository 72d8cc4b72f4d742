"""Run one command to its end, and kill what it leaves. Only inside a Helper."""

from __future__ import annotations

import os
import select
import subprocess
import time
from collections.abc import Callable
from contextlib import ExitStack

from sideeye.linux.processes import ms_until
from sideeye.model.command import Launch, Outcome
from sideeye.model.options import Limits
from sideeye.process import signals
from sideeye.process.descendants import Reaper, report_survivors
from sideeye.process.guardian import SERVER_SIGNALS
from sideeye.process.output import Capture
from sideeye.process.program import call_function, locate, unstartable


class Executor:
    """Takes every child of this process for the command's.

    Each command has a session of its own: `kill 0` in a script misses sideeye, and a prompt on
    /dev/tty fails instead of waiting.
    """

    def __init__(self, limits: Limits, *, grace_s: float) -> None:
        """`grace_s` is how long processes may outlive the first one."""
        self._output_bytes = limits.output_bytes
        self._grace_s = grace_s
        self._reaper = Reaper()
        self._located: dict[object, str | None] = {}
        original = signals.original()
        # Otherwise vfork and exec give the child the original signal state with no Python run.
        self._must_reset_signals = bool(SERVER_SIGNALS & (original.blocked | original.ignored))

    def run(self, launch: Launch, *, timeout_s: float) -> Outcome:
        reaper = self._reaper
        with reaper.listening(), ExitStack() as pipes:
            started = time.monotonic()
            try:
                stdout = pipes.enter_context(Capture(self._output_bytes, keep_end=False))
                stderr = pipes.enter_context(Capture(self._output_bytes, keep_end=True))
                reaper.expect(self._spawn(launch, stdout.write_fd, stderr.write_fd))
            except OSError as error:
                raise unstartable(launch, error) from None
            try:
                populated = self._follow(stdout, stderr, started + timeout_s, self._first_ended)
                seconds, timed_out = time.monotonic() - started, reaper.status is None
                if populated and not timed_out:
                    self._follow(stdout, stderr, time.monotonic() + self._grace_s, lambda: False)
            finally:
                leftovers, survivors = reaper.kill_all()
            report_survivors(survivors, None)
            stdout.drain()
            stderr.drain()
        assert reaper.status is not None
        return Outcome(
            exit_code=reaper.status if reaper.status >= 0 else None,
            signal=-reaper.status if reaper.status < 0 else None,
            timed_out=timed_out,
            stdout=stdout.data,
            stderr=stderr.data,
            stdout_digest=stdout.digest,
            output_capped=stdout.capped or stderr.capped,
            seconds=seconds,
            leftovers=tuple(leftovers),
        )

    def _first_ended(self) -> bool:
        return self._reaper.status is not None

    def _follow(
        self, stdout: Capture, stderr: Capture, deadline: float, enough: Callable[[], bool]
    ) -> bool:
        """Read output until `enough`, the deadline or no child is left. Returns whether one is."""
        poller = select.poll()
        for fd in (stdout.fd, stderr.fd, self._reaper.fd):
            poller.register(fd, select.POLLIN)
        while not enough() and (timeout_ms := ms_until(deadline)):
            for fd, _ in poller.poll(timeout_ms):
                if fd != self._reaper.fd:
                    (stdout if fd == stdout.fd else stderr).read()
                elif not self._reaper.reap():
                    return False
        return self._reaper.reap()

    def _spawn(self, launch: Launch, stdout: int, stderr: int) -> int:
        path = self._locate(launch)
        stdin = os.open(launch.stdin or os.devnull, os.O_RDONLY | os.O_NOCTTY)
        try:
            if path is None:
                return _fork_function(launch, stdin, stdout, stderr)
            return self._exec(path, launch, stdin, stdout, stderr)
        finally:
            os.close(stdin)

    def _locate(self, launch: Launch) -> str | None:
        if callable(launch.program):
            return locate(launch)
        key = (launch.program, launch.cwd, launch.stdin, launch.env.get("PATH"))
        if key not in self._located:
            self._located[key] = locate(launch)
        return self._located[key]

    def _exec(self, path: str, launch: Launch, stdin: int, stdout: int, stderr: int) -> int:
        assert not callable(launch.program)
        # Not posix_spawn: glibc's leaves its two internal signals ignored in the child.
        process = subprocess.Popen(
            launch.program,
            executable=path,
            stdin=stdin,
            stdout=stdout,
            stderr=stderr,
            cwd=launch.cwd,
            env=launch.env,
            start_new_session=True,
            preexec_fn=signals.reset_in_child if self._must_reset_signals else None,
        )
        process.returncode = 0  # The reaper waits for it; this keeps Popen from doing so.
        return process.pid


def _fork_function(launch: Launch, *standard_fds: int) -> int:
    pid = os.fork()
    if pid == 0:
        try:
            os.setsid()
            signals.reset_in_child()
            for target, fd in enumerate(standard_fds):
                os.dup2(fd, target)
            call_function(launch)
        finally:
            os._exit(127)
    return pid
