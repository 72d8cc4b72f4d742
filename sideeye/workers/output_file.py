"""The file that SIDEEYE_OUTPUT names: what the operation had printed when the fault struck."""

from __future__ import annotations

import os
from contextlib import suppress

from sideeye.model.refusal import Reason, refuse
from sideeye.model.text import shown


class OutputFile:
    """Rewritten in place for each command, which may have changed, replaced or removed it."""

    def __init__(self, directory: str) -> None:
        self.path = os.path.join(directory, "output")
        self._fd: int | None = None
        self._identity: tuple[int, int, int] | None = None

    def put(self, output: bytes) -> None:
        try:
            if self._fd is None or self._identity != self._identity_now():
                self._fd = self._create()
            written = 0
            while written < len(output):
                written += os.pwrite(self._fd, memoryview(output)[written:], written)
            os.ftruncate(self._fd, written)
        except OSError as error:
            raise refuse(
                Reason.STATE_REWRITE_FAILED,
                f"cannot write SIDEEYE_OUTPUT, {shown(self.path)}: {error.strerror}",
                "make room on that disk or choose another with --work; a check should only read it",
            ) from error

    def close(self) -> None:
        fd, self._fd = self._fd, None
        if fd is not None:
            os.close(fd)

    def _create(self) -> int:
        self.close()
        with suppress(FileNotFoundError):
            os.unlink(self.path)
        fd = os.open(self.path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600)
        self._identity = self._identity_now()
        return fd

    def _identity_now(self) -> tuple[int, int, int] | None:
        """The open descriptor keeps the inode's number from being used again."""
        try:
            status = os.lstat(self.path)
        except FileNotFoundError:
            return None
        return status.st_ino, status.st_mode, status.st_nlink
