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
    id: int
    device: bytes
    """`major:minor`, the same for every mount of one filesystem."""


def parse(lines: Iterable[bytes]) -> list[Mount]:
    mounts = []
    for line in lines:
        id, _, device, root, point = map(_unescaped, line.split(b" ")[:5])
        filesystem = line.partition(b" - ")[2].partition(b" ")[0]
        mounts.append(Mount(root, point, filesystem, int(id), device))
    return mounts


def mount_of(fd: int) -> Mount | None:
    with open(f"/proc/self/fdinfo/{fd}", "rb") as facts, open(PATH, "rb") as table:
        ids = [int(line.split()[1]) for line in facts if line.startswith(b"mnt_id:")]
        return next((mount for mount in parse(table) if mount.id in ids), None)


def _unescaped(field: bytes) -> bytes:
    if b"\\" not in field:
        return field
    return re.sub(rb"\\([0-7]{3})", lambda match: bytes([int(match[1], 8)]), field)
