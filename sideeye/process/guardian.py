"""The two processes behind a Helper.

    host ── guardian ── server ── commands

The server does the work. The guardian only waits: for the host to ask, for the host to die or for
the server to die. Then it kills all that is below it. Both are subreapers, so the host need not
be one, and either clears up if the other is killed.

- The guardian has a session of its own, so a SIGKILL of the host's process group misses it.
- It watches the host through a pidfd. A parent-death signal follows the forking thread rather
  than the process, and the end of a socket can be held open by any other fork of the host.
"""

from __future__ import annotations

import gc
import os
import signal
from collections.abc import Callable
from typing import Any, NoReturn

from msgspec import Struct

from sideeye.linux import processes
from sideeye.process import signals
from sideeye.process.channel import Channel, Failure
from sideeye.process.containment import join_run
from sideeye.process.descendants import Reaper
from sideeye.process.orphan import PARENT_DIED

Handler = Callable[[Any], Any]
SERVER_SIGNALS = frozenset({signal.SIGCHLD, PARENT_DIED})
"""What a server must hear, whatever sideeye was started with."""


class Farewell(Struct, frozen=True):
    """The guardian's one message."""

    server_status: int | None
    survivors: list[str]


def guard(host: int, control: Channel, requests: Channel, start: Callable[[], Handler]) -> NoReturn:
    """Entered just after the fork, with every signal blocked. `host` is a pidfd."""
    try:
        # The host's garbage is the host's to finalise: it may remove files or flush buffers.
        gc.freeze()
        os.setsid()
        processes.become_subreaper()
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)
        guardian = os.getpid()
        server = os.fork()
        if server == 0:
            os.close(host)
            control.close()
            _serve(guardian, requests, start)
        processes.set_process_name(b"run-guardian")
        processes.close_all_but(host, control.fd)
        control.send(_outlive(server, host, control))
    except Exception as error:
        requests.send(Failure(error))
    finally:
        os._exit(0)


def _outlive(server: int, host: int, control: Channel) -> Farewell:
    reaper = Reaper()
    reaper.expect(server)
    with reaper.listening():
        signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGCHLD])
        while reaper.reap() and reaper.status is None:
            if processes.wait_readable([host, control.fd, reaper.fd]) != [reaper.fd]:
                break
        _, survivors = reaper.kill_all()
    return Farewell(reaper.status, survivors)


def _serve(guardian: int, requests: Channel, start: Callable[[], Handler]) -> NoReturn:
    try:
        _become_server(guardian)
        handle = start()
        while True:
            request = requests.receive()
            try:
                requests.send(handle(request))
            except Exception as error:
                requests.send(Failure(error))
    except BaseException as error:
        requests.send(Failure(error))
    finally:
        os._exit(1)


def _become_server(guardian: int) -> None:
    join_run()
    processes.become_subreaper()
    signals.reset_in_child()
    signals.ignore_as_python_does()
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    signal.signal(PARENT_DIED, _die_with_descendants)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, SERVER_SIGNALS)
    processes.signal_on_parent_death(PARENT_DIED)
    if os.getppid() != guardian:
        os._exit(1)


def _die_with_descendants(_number: int, _frame: object) -> NoReturn:
    try:
        reaper = Reaper()
        with reaper.listening():
            reaper.kill_all()
    finally:
        os._exit(1)
