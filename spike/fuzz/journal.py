"""Fuzz the journal's decoder and its reader: any bytes give ops or a refusal, never a crash.

    pip install atheris
    python spike/fuzz/journal.py -max_total_time=60

Half of the inputs go to the decoder as they are. The other half become well-formed records with
hostile values, which get past the decoder's checks to the code behind it.
"""

import sys
from contextlib import suppress
from enum import Enum
from typing import get_args, get_type_hints

import atheris
from msgspec import msgpack

with atheris.instrument_imports(include=["sideeye"]):
    from sideeye.model.command import Launch
    from sideeye.model.content import BytesSource
    from sideeye.model.refusal import Refused
    from sideeye.model.tree import Tree
    from sideeye.native import journal
    from sideeye.record.transcript import Transcript

LAUNCH = Launch(role="operation", program=("fuzz",), state="/state", cwd="/", env={})
INITIAL = Tree.from_files({b"a": b"old", b"d/b": b"old"})
NUMBERS = [-1, 0, 1, 2, 3, 4, 5, 8, 0x100, 70_000, 0o100644, 0o040755, 0o120777, 2**63 - 1]
NAMES = [b"", b".", b"a", b"b", b"d", b"/outside", b"/state/a", b"\xff\n"]
SHAPES = [(record, get_type_hints(record).values()) for record in get_args(journal.Record)]


def choices(kind):
    if issubclass(kind, Enum):
        return list(kind)
    return {int: NUMBERS, bytes: NAMES, str: ["write", "{}"], bool: [False, True]}[kind]


def well_formed(provider):
    records = [journal.Hello(journal.VERSION)]
    while provider.remaining_bytes():
        record, kinds = provider.PickValueInList(SHAPES)
        records.append(record(*(provider.PickValueInList(choices(kind)) for kind in kinds)))
    return msgpack.encode(records)


def read(data):
    body = data[1:] if data[:1] < b"\x80" else well_formed(atheris.FuzzedDataProvider(data[1:]))
    source = BytesSource(bytes(1 << 20))
    transcript = Transcript(LAUNCH, INITIAL, source, output_bytes=9, on_arrival=lambda *_: None)
    with suppress(Refused):
        transcript.take(journal.Decoder().feed(len(body).to_bytes(4, "big") + body))
        transcript.final()


if __name__ == "__main__":
    atheris.Setup(sys.argv, read)
    atheris.Fuzz()
