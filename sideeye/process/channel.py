"""Pickled messages between a host and a helper that it forked. Exceptions cross too."""

from __future__ import annotations

import pickle
import socket
from typing import Any

from sideeye.model.refusal import Refused

_HEADER_BYTES = 8
_READ_BYTES = 1 << 16
# Plain numbers: to combine the enum's members costs more than the call that takes them.
_NO_SIGNAL, _DONT_WAIT = int(socket.MSG_NOSIGNAL), int(socket.MSG_DONTWAIT)


class Channel:
    """One end. It never raises SIGPIPE: to a front end that is a request to stop."""

    def __init__(self, end: socket.socket) -> None:
        end.setblocking(True)  # The host may have set a default timeout for all sockets.
        self._socket = end
        self._incoming = bytearray()
        self._outgoing = bytearray()
        self.fd = end.fileno()
        self.hung_up = False

    @classmethod
    def pair(cls) -> tuple[Channel, Channel]:
        one, other = socket.socketpair()
        return cls(one), cls(other)

    @property
    def has_unsent(self) -> bool:
        return bool(self._outgoing)

    @property
    def has_message(self) -> bool:
        return bool(self._incoming) and len(self._incoming) >= self._message_end()

    def send(self, message: object, *, block: bool = True) -> None:
        """Without `block`, what does not fit waits for `flush`."""
        data = pickle.dumps(message, pickle.HIGHEST_PROTOCOL)
        self._outgoing += len(data).to_bytes(_HEADER_BYTES, "little")
        self._outgoing += data
        self.flush(block=block)

    def flush(self, *, block: bool) -> None:
        flags = _NO_SIGNAL | (0 if block else _DONT_WAIT)
        try:
            while self._outgoing:
                del self._outgoing[: self._socket.send(self._outgoing, flags)]
        except BlockingIOError:
            pass
        except ConnectionError:
            self._outgoing.clear()

    def fill(self, *, block: bool) -> None:
        """Read until there is a whole message or the other end is gone."""
        try:
            while not self.has_message and not self.hung_up:
                data = self._socket.recv(_READ_BYTES, 0 if block else _DONT_WAIT)
                self._incoming += data
                self.hung_up = not data
        except BlockingIOError:
            pass
        except ConnectionError:
            self.hung_up = True

    def receive(self) -> Any:
        self.fill(block=True)
        if not self.has_message:
            raise EOFError
        end = self._message_end()
        data = self._incoming[_HEADER_BYTES:end]
        del self._incoming[:end]
        return pickle.loads(data)

    def close(self) -> None:
        self._socket.close()

    def _message_end(self) -> int:
        return _HEADER_BYTES + int.from_bytes(self._incoming[:_HEADER_BYTES], "little")


class RemoteTraceback(Exception):
    """The cause of an exception that was raised in another process."""


class Failure:
    """An exception in a form that is sure to survive pickling."""

    def __init__(self, error: BaseException) -> None:
        self._traceback = ""
        if not isinstance(error, Refused):
            import traceback

            self._traceback = "".join(traceback.format_exception(error))
        sendable: object = _Uninitialised(error) if isinstance(error, Refused) else error
        try:
            self._pickled = pickle.dumps(sendable)
            intact = isinstance(pickle.loads(self._pickled), Exception)
        except Exception:
            intact = False
        # A helper's SystemExit or KeyboardInterrupt is no request to its host.
        if not intact:
            self._pickled = pickle.dumps(RuntimeError(f"{type(error).__name__}: {error}"))

    def error(self) -> Exception:
        error: Exception = pickle.loads(self._pickled)
        if self._traceback:
            error.__cause__ = RemoteTraceback(self._traceback)
        return error


class _Uninitialised:
    """Unpickles as the refusal, without calling an `__init__` whose arguments may differ."""

    def __init__(self, error: Refused) -> None:
        self._error = error

    def __reduce__(self) -> tuple[object, ...]:
        return _new_refused, (type(self._error), self._error.args), vars(self._error)


def _new_refused(kind: type[Refused], args: tuple[object, ...]) -> Refused:
    return kind.__new__(kind, *args)
