"""The three trees of a finding as a manifest, and back."""

from __future__ import annotations

import os

from msgspec.structs import replace

from sideeye.formats.archive import Archive, new_manifest
from sideeye.formats.case import fingerprint
from sideeye.formats.chunks import ChunkTable, Damaged
from sideeye.formats.files import require_within
from sideeye.formats.manifest import (
    ArchiveKind,
    Manifest,
    StoredContent,
    StoredOmission,
    StoredStates,
    name_bytes,
    name_text,
)
from sideeye.formats.trees import (
    Entries,
    TreeReader,
    by_path,
    stored_changes,
    stored_tree,
    with_changes,
)
from sideeye.model.case import Case, Omission, SavedStates
from sideeye.model.content import Content


def states_manifest(
    kind: ArchiveKind, case: Case, states: SavedStates, table: ChunkTable
) -> Manifest:
    """Its chunks are left to the writer: they are the blocks of `table`."""
    initial = stored_tree(states.initial, table)
    stored = StoredStates(
        case_fingerprint=fingerprint(case),
        saved_by_uid=os.geteuid(),
        saved_by_gid=os.getegid(),
        final=stored_changes(states.final, states.initial, initial, table),
        crashed=stored_changes(states.crashed, states.initial, initial, table),
        output=table.add(Content.of(states.output)),
        final_output=table.add(Content.of(states.final_output)),
        success_claimed=states.success_claimed,
    )
    omissions = [
        StoredOmission(path=name_text(omission.path), size=omission.size, sha256=omission.sha256)
        for omission in states.omissions
    ]
    return new_manifest(kind, initial.values(), stored, omissions=omissions)


def read_states(archive: Archive) -> SavedStates:
    """What belonged to the user who saved them belongs to the one who reads them."""
    with archive.reading():
        stored = archive.manifest.states
        if stored is None:
            raise Damaged("its manifest lists no states")
        reader = TreeReader(archive.chunks, archive.limits, archive.subject)
        initial = by_path(archive.manifest.initial)
        return SavedStates(
            initial=reader.tree(_adopted(initial, stored)),
            final=reader.tree(_adopted(with_changes(initial, stored.final), stored)),
            crashed=reader.tree(_adopted(with_changes(initial, stored.crashed), stored)),
            output=_output(archive, stored.output),
            final_output=_output(archive, stored.final_output),
            success_claimed=stored.success_claimed,
            omissions=read_omissions(archive.manifest),
        )


def read_omissions(manifest: Manifest) -> tuple[Omission, ...]:
    return tuple(
        Omission(path=name_bytes(omission.path), size=omission.size, sha256=omission.sha256)
        for omission in manifest.omissions
    )


def _adopted(entries: Entries, stored: StoredStates) -> Entries:
    uid, gid = os.geteuid(), os.getegid()
    if (uid, gid) == (stored.saved_by_uid, stored.saved_by_gid):
        return entries
    return {
        path: replace(
            entry,
            uid=uid if entry.uid == stored.saved_by_uid else entry.uid,
            gid=gid if entry.gid == stored.saved_by_gid else entry.gid,
        )
        for path, entry in entries.items()
    }


def _output(archive: Archive, stored: StoredContent) -> bytes:
    require_within(stored.size, f"the output in {archive.subject}", archive.limits, "output_bytes")
    return archive.chunks.content(stored).read()
