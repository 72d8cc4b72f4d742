"""The first oracle: the snapshot with the recorded ops applied equals the real final tree."""

from __future__ import annotations

from collections.abc import Iterable

from sideeye.model.caveat import Caveat
from sideeye.model.recording import Recording
from sideeye.model.refusal import Reason, Refusal, Refused
from sideeye.model.text import listed
from sideeye.record.notes import suspect
from sideeye.state.site.site import Site


class Unaccounted(Refused):
    """Something that was not recorded changed these state-relative paths."""

    def __init__(self, refusal: Refusal, paths: Iterable[bytes] = ()) -> None:
        super().__init__(refusal)
        self.paths = list(paths)


def unaccounted(paths: Iterable[bytes], caveats: Iterable[Caveat] = ()) -> Unaccounted:
    """The recording's `caveats` may point to the cause."""
    paths = sorted(set(paths))
    cause, next_step = suspect(caveats)
    message = f"{listed(paths)} changed in a way that no recorded call explains{cause}"
    return Unaccounted(Refusal(Reason.STATE_CHANGED_UNACCOUNTED, message, next_step), paths)


def account(recording: Recording, site: Site) -> None:
    if paths := site.differences(recording.final):
        raise unaccounted(paths, recording.not_tested)
