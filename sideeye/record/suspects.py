"""Changes that no call of the operation describes, and yet no outsider made."""

from __future__ import annotations

import errno
import os
from collections.abc import Iterable, Sequence
from contextlib import suppress

from sideeye.linux import mountinfo
from sideeye.linux.descriptor import Descriptor
from sideeye.model.op import Op, OpKind
from sideeye.model.refusal import Reason, Refusal, refuse
from sideeye.model.text import listed, shown
from sideeye.model.tree import Tree, join
from sideeye.process.signals import signal_name
from sideeye.record.processes import Processes

_CORE_PATTERN = "/proc/sys/kernel/core_pattern"
_LEAVE_THE_LOWER_LAYER = (
    "let setup make the state, or copy it with `cp -a` and explore the copy; in a container, a "
    "volume will do too"
)


def known_cause(
    paths: Sequence[bytes], processes: Processes, state: str, initial: Tree
) -> Refusal | None:
    """For state-relative paths that changed unaccounted."""
    if processes.dumped and (cores := _named_like_cores(paths)):
        dumped = processes.dumped[0]
        return Refusal(
            Reason.STATE_CHANGED_UNACCOUNTED,
            f"{processes.who(dumped.pid)} was killed by {signal_name(dumped.signal)}, and the "
            f"kernel dumped its core into the state, as {listed(cores)}",
            "mend that crash, or turn core dumps off with `ulimit -c 0`",
        )
    linked = [p for p in paths if (i := initial.find(p)) is not None and len(initial.paths(i)) > 1]
    if linked and _is_on_overlay(state):
        return Refusal(
            Reason.STATE_CHANGED_UNACCOUNTED,
            f"{listed(linked)} changed in a way that no recorded call explains; the state is on an "
            "overlay, which parts the hard links of a file in its lower layer when one is changed",
            _LEAVE_THE_LOWER_LAYER,
        )
    if any(_has_two_spellings(os.fsencode(state), path) for path in paths):
        return Refusal(
            Reason.STATE_CHANGED_UNACCOUNTED,
            f"{listed(paths)} changed in a way that no recorded call explains; the state ignores "
            "case, so a call may have spelt that path another way",
            "put the state on a filesystem that tells upper case from lower",
        )
    return None


def require_movable_directories(ops: Iterable[Op], state: str) -> None:
    """A directory that sideeye has rebuilt is in the upper layer, so no later run would repeat
    this one, and the verdict would depend on whether the state had been explored before."""
    for op in ops:
        if op.errno != errno.EXDEV or op.injected or op.kind is OpKind.LINK:
            continue
        if not any(path.startswith(b"/") for path in op.paths) and _is_on_overlay(state):
            raise refuse(
                Reason.ENVIRONMENT,
                f"the rename of {shown(op.path)} failed with EXDEV, because that directory lies in "
                "the lower layer of an overlay; sideeye cannot put it back there for another run",
                _LEAVE_THE_LOWER_LAYER,
            )


def ignores_case(state: str) -> bool:
    """As far as the names at its top can tell."""
    top = os.fsencode(state)
    with suppress(OSError):
        name = next((name for name in os.listdir(top) if name != name.swapcase()), None)
        return name is not None and _has_two_spellings(top, name)
    return False


def _named_like_cores(paths: Iterable[bytes]) -> list[bytes]:
    with suppress(OSError), open(_CORE_PATTERN, "rb") as file:
        pattern = file.read().rstrip(b"\n")
        start = os.path.basename(pattern).partition(b"%")[0]
        if not pattern.startswith((b"|", b"@")):
            return [path for path in paths if os.path.basename(path).startswith(start)]
    return []


def _is_on_overlay(state: str) -> bool:
    with suppress(OSError):
        directory = Descriptor(os.open(state, os.O_PATH))
        mount = mountinfo.mount_of(directory.fd)
        return mount is not None and mount.filesystem == b"overlay"
    return False


def _has_two_spellings(top: bytes, path: bytes) -> bool:
    """Whether a name on the path can also be found in a spelling that its directory lacks."""
    with suppress(OSError):
        for name in path.split(b"/"):
            other = name.swapcase()
            if os.path.lexists(join(top, other)) and other not in os.listdir(top):
                return True
            top = join(top, name)
    return False
