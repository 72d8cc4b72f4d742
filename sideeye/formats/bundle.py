"""Write a bundle: a case, its evidence and its states in one archive that meets a size budget."""

from __future__ import annotations

import io
from bisect import bisect_left
from collections.abc import Callable, Iterable, Sequence
from hashlib import sha256
from itertools import accumulate
from typing import BinaryIO, TypeVar

from msgspec.structs import replace

from sideeye.formats.archive import write_archive
from sideeye.formats.case import dump_case
from sideeye.formats.chunks import ChunkTable, packed
from sideeye.formats.documents import dump_document
from sideeye.formats.droppable import StateFile, ranked_files
from sideeye.formats.manifest import (
    Manifest,
    StoredContent,
    StoredEntry,
    StoredOmission,
    name_bytes,
)
from sideeye.formats.states import read_omissions, states_manifest
from sideeye.model.case import Case, Omission, SavedStates
from sideeye.model.content import BLOCK_SIZE, Content
from sideeye.model.evidence import Evidence
from sideeye.model.refusal import Reason, Refused, refuse
from sideeye.model.text import counted, shown

C = TypeVar("C", bound=StoredContent)

_LEVEL = 6
_GUESSES_MAX = 8


def write_bundle(
    file: BinaryIO, case: Case, evidence: Evidence, states: SavedStates, budget_bytes: int
) -> tuple[Omission, ...]:
    """Files are dropped, largest first, until the archive as written is within the budget."""
    bundle = _Bundle(case, evidence, states)
    count = 0 if bundle.size(0) <= budget_bytes else _fewest_to_drop(bundle, budget_bytes)
    while count is not None and count <= len(bundle.droppable):
        manifest = bundle.write(file, count)
        # Past 2 GiB a zip file has wider headers, which `size` does not see.
        if file.tell() <= budget_bytes:
            return read_omissions(manifest)
        file.seek(0)
        file.truncate()
        count += 1
    raise bundle.too_large(budget_bytes)


def _fewest_to_drop(bundle: _Bundle, budget_bytes: int) -> int | None:
    """The count at which dropping one file at a time, and measuring after each, would stop.

    The data's size is known for every count, and the rest is nearly linear in it. So a few
    measurements find a count that fits where one less does not.
    """
    over, fits = 0, len(bundle.droppable)
    guesses = 0
    while fits - over > 1 and guesses < _GUESSES_MAX:
        guess = _first(range(over + 1, fits - 1), bundle.estimate(over, fits), budget_bytes)
        over, fits = (over, guess) if bundle.size(guess) <= budget_bytes else (guess, fits)
        guesses += 1
    count = _first(range(over + 1, fits), bundle.size, budget_bytes) if fits else 0
    return count if bundle.size(count) <= budget_bytes else None


def _first(counts: range, size: Callable[[int], float], budget_bytes: int) -> int:
    """The first count that is within the budget, or else the one after the last."""
    return counts.start + bisect_left(counts, True, key=lambda count: size(count) <= budget_bytes)


class _Bundle:
    """The archive for each number of dropped files."""

    def __init__(self, case: Case, evidence: Evidence, states: SavedStates) -> None:
        table = ChunkTable()
        self._whole = states_manifest("bundle", case, states, table)
        self._initial = states.initial
        self._blocks = table.blocks
        # Only the sizes are kept: the state may be far larger than memory.
        self._chunks = [packed(block, _LEVEL)[0] for block in table.blocks]
        self._members = {"case.json": dump_case(case), "evidence.json": dump_document(evidence)}
        self.droppable, self._kept = ranked_files(self._whole, self._chunks, evidence)
        data_size = sum(chunk.stored_size for chunk in self._chunks)
        freed = accumulate((file.freed_bytes for file in self.droppable), initial=0)
        self._data_sizes = [data_size - size for size in freed]
        self._other_sizes: dict[int, int] = {}
        self._omissions: dict[StateFile, list[StoredOmission]] = {}

    def size(self, count: int) -> int:
        """Measured: all but the data, whose every chunk has been compressed, is really written."""
        if count not in self._other_sizes:
            manifest, numbers = self._without(count)
            file = io.BytesIO()
            listed = ((self._chunks[number], b"") for number in numbers)
            write_archive(file, manifest, listed, self._members, _LEVEL)
            self._other_sizes[count] = file.tell()
        return self._data_sizes[count] + self._other_sizes[count]

    def estimate(self, low: int, high: int) -> Callable[[int], float]:
        """Sizes between two counts, the lower of which has been measured."""
        start = self._other_sizes[low]
        slope = (self._other_sizes.get(high, start) - start) / (high - low)
        return lambda count: self._data_sizes[count] + start + slope * (count - low)

    def write(self, file: BinaryIO, count: int) -> Manifest:
        manifest, numbers = self._without(count)
        data = (packed(self._blocks[number], _LEVEL) for number in numbers)
        write_archive(file, manifest, data, self._members, _LEVEL)
        return manifest

    def too_large(self, budget_bytes: int) -> Refused:
        count = len(self.droppable)
        smallest = min(self.size(0), self.size(count))
        largest = ", ".join(
            f"{shown(name_bytes(file.paths[0]))} ({file.stored_bytes:,} bytes compressed)"
            for file in self._kept[:5]
        )
        return refuse(
            Reason.DEFINE_INVALID,
            f"the bundle needs at least {smallest:,} bytes, over its budget of {budget_bytes:,}"
            + (f", even without {counted(count, 'untouched file')}" if count else "")
            + (f". The largest files that must stay are {largest}" if largest else "")
            + f". The case, evidence and manifest take {self._other_sizes[count]:,} bytes",
            f"pass --budget {smallest} or more, or reproduce the finding on a smaller state",
        )

    def _without(self, count: int) -> tuple[Manifest, list[int]]:
        """The manifest, and which of all the chunks it lists."""
        dropped = self.droppable[:count]
        gone = {path for file in dropped for path in file.paths}
        numbers: dict[int, int] = {}

        def entries(listed: Sequence[StoredEntry]) -> tuple[StoredEntry, ...]:
            return tuple(_renumbered(entry, numbers) for entry in listed if entry.path not in gone)

        whole, states = self._whole, self._whole.states
        assert states is not None
        manifest = replace(
            whole,
            omissions=(*whole.omissions, *self._omitted(dropped)),
            initial=entries(whole.initial),
            states=replace(
                states,
                final=replace(states.final, entries=entries(states.final.entries)),
                crashed=replace(states.crashed, entries=entries(states.crashed.entries)),
                output=_renumbered(states.output, numbers),
                final_output=_renumbered(states.final_output, numbers),
            ),
        )
        return manifest, list(numbers)

    def _omitted(self, files: Iterable[StateFile]) -> Iterable[StoredOmission]:
        for file in files:
            if file not in self._omissions:
                content = self._initial[file.inode].content
                digest = _sha256(content)
                self._omissions[file] = [
                    StoredOmission(path=path, size=content.size, sha256=digest)
                    for path in file.paths
                ]
            yield from self._omissions[file]


def _renumbered(content: C, numbers: dict[int, int]) -> C:
    blocks = [
        block
        if block.chunk is None
        else replace(block, chunk=numbers.setdefault(block.chunk, len(numbers)))
        for block in content.blocks
    ]
    return replace(content, blocks=tuple(blocks))


def _sha256(content: Content) -> str:
    """What sha256sum prints for the file."""
    digest = sha256()
    for offset in range(0, content.size, BLOCK_SIZE):
        digest.update(content.read(offset, BLOCK_SIZE))
    return digest.hexdigest()
