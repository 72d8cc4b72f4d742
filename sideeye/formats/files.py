"""Open the files that the user names, refusing what could hang a run or exhaust its memory."""

from __future__ import annotations

import os
import stat
from typing import BinaryIO

from sideeye.model.define import AnyPath
from sideeye.model.options import Limits
from sideeye.model.refusal import Reason, Refused, refuse
from sideeye.model.text import shown


def open_regular(path: AnyPath, what: str) -> BinaryIO:
    try:
        # Without O_NONBLOCK, a FIFO swapped in after the stat would wait for a writer.
        if stat.S_ISREG(os.stat(path).st_mode):
            return open(os.open(path, os.O_RDONLY | os.O_NONBLOCK), "rb")
    except (OSError, ValueError) as error:
        raise _unreadable(path, what, error) from error
    raise refuse(
        Reason.DEFINE_INVALID,
        f"the {what} {shown_path(path)} is not a regular file",
        f"give the path of the {what} file itself",
    )


def read_limited(path: AnyPath, what: str, limits: Limits, limit: str) -> bytes:
    """`limit` names the field of `limits` that bounds the file."""
    with open_regular(path, what) as file:
        try:
            size = os.fstat(file.fileno()).st_size
            require_within(size, f"the {what} {shown_path(path)}", limits, limit)
            return file.read(size)
        except OSError as error:
            raise _unreadable(path, what, error) from error


def require_within(size: int, subject: str, limits: Limits, limit: str) -> None:
    if size > getattr(limits, limit):
        raise refuse(
            Reason.DEFINE_INVALID,
            f"{subject} has {size:,} bytes, over the limit of {getattr(limits, limit):,}",
            f"check that it is the right file, or pass --limit {limit}={size}",
        )


def shown_path(path: AnyPath) -> str:
    return shown(os.fspath(path))


def cause(error: Exception) -> str:
    return shown(getattr(error, "strerror", None) or str(error))


def _unreadable(path: AnyPath, what: str, error: Exception) -> Refused:
    return refuse(
        Reason.ENVIRONMENT,
        f"cannot read the {what} {shown_path(path)}: {cause(error)}",
        "check the path and its permissions",
    )
