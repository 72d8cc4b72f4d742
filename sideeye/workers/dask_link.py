"""The connection to a Dask scheduler: calls of `remote` on chosen workers, and who is there."""

from __future__ import annotations

import asyncio
import os
import pickle
import time
from collections.abc import Callable, Iterator
from concurrent.futures import CancelledError
from contextlib import contextmanager, suppress
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from sideeye.model.refusal import Reason, Refused, refuse
from sideeye.model.text import shown
from sideeye.model.version import VERSION
from sideeye.process.channel import Failure
from sideeye.workers.batch import Done

ROSTER_AGE_S = 0.5
_CLOSE_WAIT_S = 10.0


class Request(Struct, frozen=True):
    address: str
    future: Any

    @contextmanager
    def naming_the_worker(self) -> Iterator[None]:
        try:
            yield
        except Refused as refused:
            message = f"on the Dask worker {shown(self.address)}: {refused.refusal.message}"
            raise Refused(replace(refused.refusal, message=message)) from None


class DaskLink:
    def __init__(self, address: str, wait_s: float) -> None:
        try:
            import distributed
        except ImportError as error:
            raise refuse(
                Reason.ENVIRONMENT,
                f"--scheduler needs Dask, which cannot be imported ({shown(str(error))})",
                "install sideeye's `dask` extra, or run: pip install distributed",
            ) from None
        self._address = address
        self._wait_s = wait_s
        self._token = os.urandom(16).hex()
        self._leases: dict[str, Any] = {}
        self._roster: dict[str, int] = {}
        self._roster_expires = 0.0
        self._answer, self._close = _entry_points()
        # Given no address, Client would start a cluster of its own.
        with self._talking(Reason.ENVIRONMENT):
            if not address.strip():
                raise ValueError("the address is empty")
            self._client = distributed.Client(address, timeout=wait_s, set_as_default=False)

    def close(self) -> None:
        """Whatever fails here, the remote workers stop when they see their lease end."""
        workers = sorted(self._leases.keys() & self._roster.keys())
        try:
            if workers and self._client.status == "running":
                with suppress(Exception):
                    self._client.run(
                        self._close,
                        self._token,
                        workers=workers,
                        on_error="ignore",
                        callback_timeout=_CLOSE_WAIT_S,
                    )
        finally:
            with suppress(Exception):
                self._client.close(timeout=_CLOSE_WAIT_S)

    def roster(self) -> dict[str, int]:
        """The workers that are there, with their numbers of threads."""
        if time.monotonic() >= self._roster_expires:
            with self._talking():
                self._roster = self._client.nthreads(callback_timeout=self._wait_s)
            self._roster_expires = time.monotonic() + ROSTER_AGE_S
        return self._roster

    def start(self, address: str, settings: bytes, blob: bytes) -> Request | None:
        """Send the blob, once. None if the worker has just left."""
        with self._talking():
            try:
                (lease,) = self._client.scatter(
                    [blob], workers=[address], hash=False, direct=False, timeout=2
                )
            except (OSError, asyncio.TimeoutError):
                return None
        self._leases[address] = lease
        # As bytes, since Dask may take a string that is a key for the value under it.
        return self.call(address, "start", settings, lease, lease.key.encode())

    def call(self, address: str, action: str, *arguments: object) -> Request:
        with self._talking():
            future = self._client.submit(
                self._answer, action, self._token, *arguments, workers=[address], pure=False
            )
        return Request(address, future)

    def reply(self, call: Request) -> list[Done] | None:
        """Wait for it. None if the worker has left, or has been restarted."""
        data = self._wait(call)
        with call.naming_the_worker():
            if isinstance(data, str):
                next_step = f"install sideeye {VERSION} in every worker's environment"
                raise refuse(Reason.ENVIRONMENT, shown(data), next_step)
            reply: list[Done] | Failure | None = None if data is None else pickle.loads(data)
            if isinstance(reply, Failure):
                raise reply.error()
        return reply

    def _wait(self, call: Request) -> bytes | str | None:
        from distributed import KilledWorker

        timeout_s = ROSTER_AGE_S
        while call.address in self.roster():
            try:
                with self._talking(), suppress(TimeoutError, asyncio.TimeoutError):
                    data: bytes | str = call.future.result(timeout=timeout_s)
                    return data
            except (CancelledError, KilledWorker):
                break
            if call.future.done():
                timeout_s *= 2  # It is the transfer that takes long.
        return None

    @contextmanager
    def _talking(self, reason: Reason = Reason.CHILD_WAIT_FAILED) -> Iterator[None]:
        """Dask reports a scheduler that is gone in many ways, a bare Exception among them."""
        from distributed import KilledWorker

        try:
            yield
        except (Refused, KilledWorker):
            raise
        except Exception as error:
            if isinstance(error, CancelledError) and self._client.status == "running":
                raise
            raise refuse(
                reason,
                f"cannot work with the Dask scheduler at {shown(self._address)}: "
                f"{shown(str(error) or type(error).__name__)}",
                "check that it runs, and that --scheduler is its address, as in tcp://HOST:8786",
            ) from error


def _entry_points() -> tuple[Callable[..., bytes | str], Callable[[str], Any]]:
    """Local functions travel by value, so they can run, and complain, where sideeye is missing."""
    wanted = VERSION

    def sideeye_worlds(*arguments: Any) -> bytes | str:
        try:
            from sideeye.model.version import VERSION as installed
            from sideeye.workers import remote
        except ImportError as error:
            return f"sideeye cannot be imported ({error})"
        if installed != wanted:
            return f"it has sideeye {installed}, not {wanted}"
        return remote.answer(*arguments)

    async def sideeye_close(token: str) -> None:
        import sys

        if remote := sys.modules.get("sideeye.workers.remote"):
            await asyncio.to_thread(remote.close, token)

    return sideeye_worlds, sideeye_close
