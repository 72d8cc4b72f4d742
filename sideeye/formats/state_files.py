"""`<work>/states/`: the trees of each saved case, for `checkout`, `bundle` and `replay --stored`.

`000002.zip` borrows the chunks that it shares with the case before it, through hard links named
`000002.N.zip`. The filesystem thus counts the references, and any case can be deleted alone.
"""

from __future__ import annotations

import os
import re
from collections.abc import Collection, Iterator
from contextlib import ExitStack, suppress

from msgspec.structs import replace

from sideeye.formats.archive import Archive, lender_path, open_archive, write_archive
from sideeye.formats.chunks import ChunkTable, packed
from sideeye.formats.manifest import Chunk
from sideeye.formats.output import is_own_output
from sideeye.formats.states import states_manifest
from sideeye.model.case import Case, SavedStates
from sideeye.model.content import BLOCK_SIZE, Block
from sideeye.model.options import Limits
from sideeye.model.refusal import Refused
from sideeye.state.durable import TEMPORARY_PREFIX, streamed_file

_FILE_NAME = re.compile(r"([0-9]{6,})(\.[0-9]+)?\.zip")
_MANIFEST_LEVEL = 1


def write_states(path: str, case: Case, states: SavedStates, previous: str | None) -> None:
    """`previous` is the archive to borrow from."""
    with ExitStack() as files:
        lender = None
        # First, so that the text of its manifest is gone from memory before ours is built.
        if previous:
            with suppress(Refused):
                opening = open_archive(previous, "states", Limits(), trees=False)
                lender = _Lender(files.enter_context(opening), previous, path)
        table = ChunkTable()
        manifest = states_manifest("states", case, states, table)
        # Sharing less than a block is not worth a second file.
        if sum(block.extents[-1].end for block in table.blocks) < BLOCK_SIZE:
            lender = None
        # The state may hold secrets that only its owner could read.
        with streamed_file(path, 0o600) as file:
            write_archive(file, manifest, _data(table, lender), {}, _MANIFEST_LEVEL)


def remove_orphans(directory: str, case_ids: Collection[str]) -> None:
    """Remove the states of deleted cases, and what an interrupted save left."""
    for name in os.listdir(directory):
        path, match = os.path.join(directory, name), _FILE_NAME.fullmatch(name)
        orphan = match and match[1] not in case_ids and is_own_output(path, "states")
        if orphan or name.startswith(TEMPORARY_PREFIX):
            os.unlink(path)


def _data(table: ChunkTable, lender: _Lender | None) -> Iterator[tuple[Chunk, bytes]]:
    for block in table.blocks:
        borrowed = lender and lender.lend(block)
        yield (borrowed, b"") if borrowed else packed(block, level=0)


class _Lender:
    def __init__(self, archive: Archive, path: str, borrower: str) -> None:
        self._archive = archive
        self._path = path
        self._borrower = borrower
        self._numbers = {chunk.sha256: n for n, chunk in enumerate(archive.manifest.chunks)}
        self._links: dict[int, int] = {}

    def lend(self, block: Block) -> Chunk | None:
        """None unless the chunk is there, intact, and on a filesystem with hard links."""
        number = self._numbers.get(block.digest)
        if number is None:
            return None
        chunk = self._archive.manifest.chunks[number]
        with suppress(OSError, Refused):
            if self._archive.chunk_data(number) is not None:
                offset = self._archive.offsets[number]
                return replace(chunk, lender=self._link(chunk.lender), offset=offset)
        return None

    def _link(self, lender: int) -> int:
        if lender not in self._links:
            number = len(self._links) + 1
            source = lender_path(self._path, lender) if lender else self._path
            os.link(source, lender_path(self._borrower, number))
            self._links[lender] = number
        return self._links[lender]
