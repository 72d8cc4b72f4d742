"""What a whole run does to a file besides changing its bytes. A careless rename does both."""

from __future__ import annotations

import stat
from collections.abc import Iterator

from sideeye.model.recording import Recording
from sideeye.model.text import listed, shown
from sideeye.model.tree import Kind

_OTHERS_ACCESS = stat.S_IRGRP | stat.S_IWGRP | stat.S_IROTH | stat.S_IWOTH


def side_effects(recording: Recording) -> Iterator[str]:
    initial, final = recording.initial, recording.final
    widened, unlinked = [], []
    for path in sorted(final.changed_paths(initial)):
        old, new = initial.at(path), final.at(path)
        if old is None or new is None or new.kind is not Kind.FILE:
            continue
        if old.kind is Kind.SYMLINK:
            unlinked.append(path)
        elif (
            old.kind is Kind.FILE
            and new.mode & ~old.mode & _OTHERS_ACCESS
            and not _is_backup(recording, path)
        ):
            widened.append(f"{shown(path)} ({old.mode:04o} to {new.mode:04o})")
    if widened:
        yield f"a successful run widens the mode of {listed(widened)}"
    if unlinked:
        yield (
            f"a successful run turns the symlink {listed(unlinked)} into a file, "
            "so what it pointed to no longer gets the changes"
        )


def _is_backup(recording: Recording, path: bytes) -> bool:
    """It is the old version of a file that stays, and has the mode that it had there."""
    initial, final, inode = recording.initial, recording.final, recording.final.find(path)
    if inode is None or (was := initial.get(inode)) is None or was.mode != final[inode].mode:
        return False
    return any(final.at(name) for name in initial.paths(inode))
