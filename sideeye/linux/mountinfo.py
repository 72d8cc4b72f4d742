"""Read the mount table."""

from __future__ import annotations

import re
from collections.abc import Iterable
from typing import NamedTuple

PATH = "/proc/self/mountinfo"


class Mount(NamedTuple):
    root: bytes
    """The directory of its filesystem that it shows."""
    point: bytes
    filesystem: bytes


def parse(lines: Iterable[bytes]) -> list[Mount]:
    mounts = []
    for line in lines:
        root, point = map(_unescaped, line.split(b" ")[3:5])
        mounts.append(Mount(root, point, line.partition(b" - ")[2].partition(b" ")[0]))
    return mounts


def _unescaped(field: bytes) -> bytes:
    if b"\\" not in field:
        return field
    return re.sub(rb"\\([0-7]{3})", lambda match: bytes([int(match[1], 8)]), field)
