"""Which files a bundle may leave out, and in what order."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Sequence

from msgspec import Struct
from msgspec.structs import replace

from sideeye.formats.manifest import Chunk, Manifest, StoredContent, StoredEntry, name_bytes
from sideeye.model.evidence import Evidence
from sideeye.model.text import shown
from sideeye.model.tree import InodeId, Kind


class StateFile(Struct, frozen=True):
    inode: InodeId
    paths: tuple[str, ...]
    """All its hard links, as the manifest spells them."""
    stored_bytes: int
    freed_bytes: int = 0
    """By dropping it after those that rank before it, with which it may share chunks."""


def ranked_files(
    manifest: Manifest, chunks: Sequence[Chunk], evidence: Evidence
) -> tuple[list[StateFile], list[StateFile]]:
    """The files that may be dropped and those that must stay, each by compressed bytes."""
    states = manifest.states
    assert states is not None
    later = (*states.final.entries, *states.crashed.entries)
    files = [entry for entry in manifest.initial if entry.kind is Kind.FILE]
    needed = _changed_paths(manifest) | _named_paths(files, evidence)
    needed_inodes = {entry.inode for entry in files if entry.path in needed}
    free = [entry for entry in files if entry.inode not in needed_inodes]
    free_paths = {entry.path for entry in free}
    staying = [entry for entry in (*manifest.initial, *later) if entry.path not in free_paths]
    pinned = _chunks_of([*staying, states.output, states.final_output])
    return _droppable(free, pinned, chunks), _staying(staying, chunks)


def _changed_paths(manifest: Manifest) -> set[str]:
    """A live run's trees number their inodes afresh, and reading a file is no change."""
    assert manifest.states is not None
    initial = {entry.path: entry for entry in manifest.initial}
    changed: set[str] = set()
    for changes in (manifest.states.final, manifest.states.crashed):
        changed.update(changes.removed)
        for entry in changes.entries:
            old = initial.get(entry.path)
            if old is None or old != replace(entry, inode=old.inode, atime_ns=old.atime_ns):
                changed.add(entry.path)
    return changed


def _named_paths(files: Iterable[StoredEntry], evidence: Evidence) -> set[str]:
    boundary, finding = evidence.boundary, evidence.finding
    names: set[str | None] = {evidence.subject}
    for path in (boundary.after_path, boundary.before_path):
        names.add(path.removeprefix(evidence.target.state_root + "/"))
    for consequence in evidence.consequence:
        names |= {consequence.path, consequence.old_bytes_at}
    calls = list(finding.calls) if finding else []
    if finding and finding.power_cut:
        calls += [*finding.power_cut.lost, *finding.power_cut.survived]
        names |= {sync.path for sync in finding.power_cut.fix}
    for call in calls:
        names |= {call.path, call.new_path}
    named = {shown(name) for name in names if name}
    return {entry.path for entry in files if shown(name_bytes(entry.path)) in named}


def _droppable(
    entries: Iterable[StoredEntry], pinned: set[int], chunks: Sequence[Chunk]
) -> list[StateFile]:
    paths: dict[InodeId, list[str]] = {}
    held: dict[InodeId, set[int]] = {}
    for entry in entries:
        paths.setdefault(entry.inode, []).append(entry.path)
        held[entry.inode] = _chunks_of([entry]) - pinned
    holders = Counter(number for numbers in held.values() for number in numbers)
    # Dropping a file whose every chunk stays would lose it and gain nothing.
    sizes = {inode: _size(numbers, chunks) for inode, numbers in held.items() if numbers}
    ranked = []
    # Copies of one file are neighbours, since only the last of them frees anything.
    for inode in sorted(sizes, key=lambda inode: (-sizes[inode], min(held[inode]))):
        for number in held[inode]:
            holders[number] -= 1
        freed = _size((number for number in held[inode] if not holders[number]), chunks)
        ranked.append(StateFile(inode, tuple(paths[inode]), sizes[inode], freed))
    return ranked


def _staying(entries: Iterable[StoredEntry], chunks: Sequence[Chunk]) -> list[StateFile]:
    versions: dict[str, list[StoredEntry]] = {}
    for entry in entries:
        if entry.blocks:
            versions.setdefault(entry.path, []).append(entry)
    files = [
        StateFile(entries[0].inode, (path,), _size(_chunks_of(entries), chunks))
        for path, entries in versions.items()
    ]
    return sorted(files, key=lambda file: -file.stored_bytes)


def _chunks_of(contents: Iterable[StoredContent]) -> set[int]:
    blocks = (block for content in contents for block in content.blocks)
    return {block.chunk for block in blocks if block.chunk is not None}


def _size(numbers: Iterable[int], chunks: Sequence[Chunk]) -> int:
    return sum(chunks[number].stored_size for number in numbers)
