"""Files outside the state that the operation changes and the view or the check looks at.

Nothing puts them back, so a live run starts from what the last one left, unless setup resets them.
"""

from __future__ import annotations

import os
import stat
from collections.abc import Collection, Iterable
from collections.abc import Set as AbstractSet
from hashlib import sha256

from msgspec import Struct

from sideeye.engine.order import Order
from sideeye.engine.recorder import Recorder
from sideeye.engine.setup import set_up_again
from sideeye.judge.answers import ending_with_words
from sideeye.model.caveat import Blind, Caveat
from sideeye.model.command import LISTING
from sideeye.model.refusal import Reason, Refusal, Refused
from sideeye.model.text import listed
from sideeye.model.tree import lineage

_ROUNDS = 2
"""A cache may take one more run to settle."""
_READ_BYTES = 1 << 20
_ONE_STATE = (
    "put both under one state: name a directory that holds them, or move the file in, for "
    "example through env. If its content does not matter, list it under disposable"
)


class _Entry(Struct, frozen=True):
    value: bytes
    """A digest of a file's bytes, a link's target or a directory's names."""
    size: int
    ctime_ns: int


_Entries = dict[bytes, _Entry | None]


def changed_among(paths: Collection[bytes], changes: AbstractSet[bytes]) -> set[bytes]:
    """A directory above a path may have moved. A listing stands for what changes in it."""
    listings = {path for path in paths if os.path.basename(path) == LISTING}
    named = set(paths) - listings
    found = {path for path in named if not changes.isdisjoint(lineage(path))}
    # An interpreter lists the directories of its modules, and then reads files that stay the same.
    steady = filter(os.path.isfile, named - found if listings else ())
    directories = set(map(os.path.dirname, listings)).difference(*map(lineage, steady))
    return found | {path for path in changes if os.path.dirname(path) in directories}


def reset_by_setup(paths: Collection[bytes], recorder: Recorder) -> set[bytes]:
    """Those of them in which nothing of the last run is left once setup has run again."""
    left = _entries(paths)
    if "setup" not in recorder.job.plan.programs or not _set_up_again(paths, recorder):
        return set()
    now = _entries(paths)
    return {path for path in paths if not (now[path] and _is_kept(path, left[path], now[path]))}


def _set_up_again(paths: Collection[bytes], recorder: Recorder) -> bool:
    """False if setup cannot be repeated."""
    try:
        set_up_again(recorder.job, recorder.at)
    except Refused as refused:
        if refused.refusal.reason is not Reason.SETUP_FAILED:
            raise
        said = f"{listed(sorted(paths))} as setup leaves it: setup failed when run again"
        recorder.facts.caveats[Caveat(Blind.OTHER, said)] = None
        return False
    return True


def prepare_live_runs(
    order: Order, recorder: Recorder, shared: Collection[bytes], read: Collection[bytes]
) -> Refusal | None:
    """Have setup run before each of them if it writes a `shared` path.

    The refusal says that the commands cannot judge even a live world.
    """
    job, at, who = order.job, recorder.at, order.panel.name
    at.before_run = None
    left, resets = _entries(shared), False
    has_setup = "setup" in job.plan.programs
    if has_setup and _set_up_again(shared, recorder):
        # Whether it removes what only a killed run leaves behind cannot be seen from here.
        resets = _entries(shared) != left or None in left.values()

    known, drifting = set(shared), changed_among(read, set(shared)) & set(shared)
    starts, keeps_adding = _entries(drifting), True
    for _ in range(_ROUNDS):
        run, added = recorder.record_again(), set[bytes]()
        for launch in order.panel.checks:
            seen = at.excursion(run.final, run.outcome.stdout, launch, order.panel.timeout_s)
            added |= changed_among(seen.read, run.outside_changes) - known
            if has_setup and not (seen.outcome.succeeded or seen.outcome.timed_out):
                return unjudgeable(
                    f"{who} looks at {listed(sorted(shared))}, outside the state, and after "
                    f"setup and a whole run were repeated it {ending_with_words(seen.outcome)}"
                )
        added = {path for path in added if not at.guard.is_disposable(path)}
        known |= added
        left = _entries(drifting | added)
        if resets:
            set_up_again(job, at)
        before, starts = starts, _entries(drifting | added)
        kept = {path for path in left if _is_kept(path, left[path], starts[path])}
        drifting = {p for p in drifting & kept if _value(before[p]) != _value(starts[p])}
        added = {path for path in added & kept if left[path]} if keeps_adding else set()
        keeps_adding = bool(added)
        if not (drifting or added):
            at.before_run = (lambda: set_up_again(job, at)) if resets else None
            return None
    return unjudgeable(
        f"{who} reads {listed(sorted(drifting | added))}, outside the state, and every run of the "
        "operation changes that further, so each world would be judged on what earlier runs left"
    )


def unjudgeable(message: str) -> Refusal:
    return Refusal(Reason.WORLDS_UNJUDGED, message, _ONE_STATE)


def _is_kept(path: bytes, left: _Entry | None, now: _Entry | None) -> bool:
    """Whether what a run left there is still there, perhaps with more after it."""
    if left and now and 0 < left.size < now.size:
        now = _entry(path, left.size)
    return _value(left) == _value(now)


def _value(entry: _Entry | None) -> bytes | None:
    return entry.value if entry else None


def _entries(paths: Iterable[bytes]) -> _Entries:
    return {path: _entry(path) for path in paths}


def _entry(path: bytes, most: int | None = None) -> _Entry | None:
    try:
        status = os.lstat(path)
    except OSError:
        return None
    digest, size = sha256(), status.st_size if stat.S_ISREG(status.st_mode) else 0
    try:
        if stat.S_ISDIR(status.st_mode):
            digest.update(b"/".join(sorted(os.listdir(path))))
        elif stat.S_ISLNK(status.st_mode):
            digest.update(os.readlink(path))
        elif rest := most or size:
            with open(path, "rb") as file:
                while data := file.read(min(rest, _READ_BYTES)):
                    digest.update(data)
                    rest -= len(data)
    except OSError:
        digest.update(b"%d" % status.st_ctime_ns)
    return _Entry(digest.digest(), size, status.st_ctime_ns)
