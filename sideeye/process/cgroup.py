"""A cgroup (version 2) that holds the processes of one run.

Whoever answers for it holds a flock on its directory, so one without a lock is abandoned.
"""

from __future__ import annotations

import fcntl
import os
import re
import select
import time
from contextlib import suppress

from sideeye.linux import mountinfo
from sideeye.linux.processes import ms_until
from sideeye.process.descendants import DEATH_WAIT_S, describe

_NAME = re.compile(r"sideeye-\d+-[0-9a-f]{8}")


class Cgroup:
    def __init__(self, path: str) -> None:
        """Take charge of an existing cgroup. Raises OSError if a live run has it."""
        self.path = path
        self.lock_fd = os.open(path, os.O_RDONLY | os.O_DIRECTORY)
        try:
            fcntl.flock(self.lock_fd, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except OSError:
            self.close()
            raise

    @classmethod
    def create(cls) -> Cgroup | None:
        """Below our own cgroup, so that its limits still apply. None where that is not allowed."""
        parent = own_directory()
        # Moving a process needs write access to the common ancestor of both cgroups.
        if parent is None or not os.access(f"{parent}/cgroup.procs", os.W_OK):
            return None
        path = f"{parent}/sideeye-{os.getpid()}-{os.urandom(4).hex()}"
        try:
            _remove_abandoned(parent)
            os.mkdir(path)
            if os.path.exists(f"{path}/cgroup.kill"):  # Linux 5.14
                return cls(path)
        except OSError:
            pass
        with suppress(OSError):
            os.rmdir(path)
        return None

    def join(self) -> None:
        _write(f"{self.path}/cgroup.procs", b"0")

    def remove(self, wait_s: float | None = DEATH_WAIT_S) -> list[str]:
        """Kill all that is in it. Returns the processes that would not die, which keep it there."""
        with suppress(OSError):
            os.rmdir(self.path)
        with suppress(OSError):
            _write(f"{self.path}/cgroup.kill", b"1")
            if not self._wait_until_empty(None if wait_s is None else time.monotonic() + wait_s):
                return [describe(pid) for pid in self._members()]
            for directory, _, _ in os.walk(self.path, topdown=False):
                os.rmdir(directory)
        return []

    def close(self) -> None:
        os.close(self.lock_fd)

    def _wait_until_empty(self, deadline: float | None) -> bool:
        with open(f"{self.path}/cgroup.events", "rb", buffering=0) as events:
            poller = select.poll()
            poller.register(events, select.POLLPRI)
            while b"populated 1" in os.pread(events.fileno(), 4096, 0):
                if not poller.poll(ms_until(deadline)):
                    return False
        return True

    def _members(self) -> list[int]:
        pids: list[int] = []
        for directory, _, _ in os.walk(self.path):
            with open(f"{directory}/cgroup.procs", "rb") as file:
                pids.extend(map(int, file))
        return pids


def own_directory() -> str | None:
    """Where this process's cgroup is mounted: under /sys/fs/cgroup/unified on a hybrid layout."""
    try:
        with open("/proc/self/cgroup", "rb") as file:
            own = next((line[3:-1] for line in file if line.startswith(b"0::")), None)
        with open(mountinfo.PATH, "rb") as file:
            mounts = [mount for mount in mountinfo.parse(file) if mount.filesystem == b"cgroup2"]
    except OSError:
        return None
    if own is None or b"/.." in own:
        return None
    for mount in reversed(mounts):
        root = mount.root.rstrip(b"/")
        if (own + b"/").startswith(root + b"/"):
            return os.fsdecode(mount.point + own[len(root) :]).rstrip("/")
    return None


def _remove_abandoned(parent: str) -> None:
    """What is left when a run and its janitor are killed together."""
    for name in filter(_NAME.fullmatch, os.listdir(parent)):
        with suppress(OSError):
            # A maker that lives may be between its mkdir and its flock.
            if not os.path.exists(f"/proc/{name.split('-')[1]}"):
                abandoned = Cgroup(f"{parent}/{name}")
                try:
                    abandoned.remove(wait_s=1.0)
                finally:
                    abandoned.close()


def _write(path: str, data: bytes) -> None:
    fd = os.open(path, os.O_WRONLY)
    try:
        os.write(fd, data)
    finally:
        os.close(fd)
