"""Hold a directory to the limits without reading its files, and say what made it too large."""

from __future__ import annotations

import heapq
import stat
from collections import Counter
from itertools import islice

from sideeye.model.options import Limits
from sideeye.model.recording import Recording
from sideeye.model.refusal import Reason, Refused, refuse
from sideeye.model.text import counted, shown
from sideeye.model.tree import InodeId, Kind
from sideeye.state.reading import data_size, walk

_NAMED_MAX = 3


class _Census:
    def __init__(self) -> None:
        self.entries = 0
        self.size = 0
        self.stopped_early = False
        self.largest_files: list[tuple[int, bytes]] = []
        self.size_by_top: Counter[bytes] = Counter()
        self.entries_by_directory: Counter[bytes] = Counter()

    def add(self, path: bytes, size: int) -> None:
        self.entries += 1
        self.entries_by_directory[path.rpartition(b"/")[0]] += 1
        if size:
            self.size += size
            top, slash, _ = path.partition(b"/")
            if slash:
                self.size_by_top[top] += size
            heapq.heappush(self.largest_files, (size, path))
            if len(self.largest_files) > _NAMED_MAX:
                heapq.heappop(self.largest_files)

    def contributors(self) -> str:
        files = [(path, size) for size, path in sorted(self.largest_files, reverse=True)]
        directories = [(top + b"/", size) for top, size in self.size_by_top.most_common(_NAMED_MAX)]
        text = ""
        for title, sizes in (("directories", directories), ("files", files)):
            if sizes:
                named = (f"{shown(path)} ({counted(size, 'byte')})" for path, size in sizes)
                text += f"; largest {title}: {', '.join(named)}"
        if self.stopped_early:
            text += f"; the count stopped early, after {counted(self.entries, 'entry', 'entries')}"
        return text


def require_within_limits(root: str, root_fd: int, limits: Limits, *, force: bool) -> None:
    census = _Census()
    linked: set[int] = set()
    for path, status in walk(root_fd, force=force):
        if path.count(b"/") >= limits.depth:
            raise too_deep(root, path, limits)
        census.add(path, 0 if status.st_ino in linked else data_size(status))
        if status.st_nlink > 1 and stat.S_ISREG(status.st_mode):
            linked.add(status.st_ino)
        if census.entries > limits.entries:
            census.stopped_early = True
            break
    _require_fitting(root, census, limits)


def require_run_within_limits(recording: Recording, limits: Limits) -> None:
    """The same for what the operation left, and for the depth of all that it named."""
    root, tree, census = recording.state, recording.final, _Census()
    for path in {path for op in recording.ops if op.effects for path in op.paths}:
        if not path.startswith(b"/") and path.count(b"/") >= limits.depth:
            raise too_deep(root, path, limits)
    seen: set[InodeId] = set()
    for path, inode, node in islice(tree.walk(), 1, None):
        if path.count(b"/") >= limits.depth:
            raise too_deep(root, path, limits)
        is_new_data = node.kind is Kind.FILE and inode not in seen
        extents = node.content.extents() if is_new_data else ()
        census.add(path, sum(extent.end - extent.start for extent in extents))
        if len(node.links) > 1:
            seen.add(inode)
        if census.entries > limits.entries:
            census.stopped_early = True
            break
    _require_fitting(root, census, limits)


def _require_fitting(root: str, census: _Census, limits: Limits) -> None:
    if census.size > limits.state_bytes:
        raise _too_large(root, census, limits)
    if census.stopped_early:
        raise _too_many(root, census, limits)


def too_deep(root: str, path: bytes, limits: Limits) -> Refused:
    start = path if len(path) <= 200 else path[:200] + b"..."
    return refuse(
        Reason.STATE_UNSNAPSHOTABLE,
        f"{shown(root)} is more than {counted(limits.depth, 'level')} deep, at {shown(start)}",
        "move that subtree out of the state, or raise the limit with --limit depth=N",
    )


def _too_large(root: str, census: _Census, limits: Limits) -> Refused:
    one_file = max(census.largest_files)[0] > limits.state_bytes
    return refuse(
        Reason.STATE_FILE_TOO_LARGE if one_file else Reason.STATE_TREE_TOO_LARGE,
        f"{shown(root)} holds {'at least ' if census.stopped_early else ''}"
        f"{counted(census.size, 'byte')}, and the limit is {limits.state_bytes:,}"
        + census.contributors(),
        "move what the operation does not need out of the state, or raise the limit with "
        "--limit state_bytes=N",
    )


def _too_many(root: str, census: _Census, limits: Limits) -> Refused:
    fullest = ", ".join(
        f"{shown(path) or '.'}/ ({count:,})"
        for path, count in census.entries_by_directory.most_common(_NAMED_MAX)
    )
    return refuse(
        Reason.STATE_TREE_TOO_LARGE,
        f"{shown(root)} holds more than {counted(limits.entries, 'entry', 'entries')}; "
        f"most are in {fullest}{census.contributors()}",
        "move what the operation does not need out of the state, or raise the limit with "
        "--limit entries=N",
    )
