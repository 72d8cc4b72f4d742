"""The journal's decoder takes any bytes, and gives records or a refusal."""

import re
from contextlib import suppress
from pathlib import Path
from typing import get_args

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec import msgpack

from sideeye.model.refusal import Reason, Refused
from sideeye.native import journal
from sideeye.native.journal import VERSION, Decoder, Held, Hello, Linked, Wrote

RECORDS = [Hello(VERSION), Linked(0, b"name\xff", 1), Wrote(1, 1 << 40, 5)]
HEADER = Path(__file__).parents[2] / "csrc" / "journal.h"


def frame(records):
    body = msgpack.encode(records)
    return len(body).to_bytes(4, "big") + body


def test_records_come_whole_however_the_bytes_are_cut():
    data, decoder = frame(RECORDS[:2]) + frame(RECORDS[2:]), Decoder()
    assert [r for at in range(len(data)) for r in decoder.feed(data[at : at + 1])] == RECORDS


@pytest.mark.parametrize(
    "data",
    [
        frame([Hello(VERSION + 1)]),
        frame(RECORDS[1:]),
        frame([Hello(VERSION), [99]]),
        frame([Hello(VERSION), [19, 1, -1, 5]]),
        frame([Hello(VERSION), [19, 1, 1, 5, 5]]),
        frame([Hello(VERSION), Held(1, 0, 2**63 - 1)]),
        b"\xff\xff\xff\xff",
        b"\0\0\0\0",
        b"\0\0\0\5\xdd\xff\xff\xff\xff",
        b"\0\0\0\6\x91\x93\x02\xa1\xff\x01",
    ],
)
def test_a_damaged_journal_is_refused(data):
    with pytest.raises(Refused) as caught:
        Decoder().feed(data)
    assert caught.value.refusal.reason is Reason.TRACE_TRUNCATED


@settings(derandomize=True, deadline=None, max_examples=300)
@given(st.dictionaries(st.integers(0, len(frame(RECORDS)) - 1), st.integers(0, 255), max_size=3))
def test_changed_bytes_never_crash_it(changes):
    data = bytes(changes.get(at, byte) for at, byte in enumerate(frame(RECORDS)))
    with suppress(Refused):
        assert all(isinstance(record, journal.Record) for record in Decoder().feed(data))


def c_names(prefix):
    return [name.replace("_", "") for name in re.findall(rf"\b{prefix}_(\w+),", HEADER.read_text())]


def test_c_and_python_number_everything_alike():
    records = sorted(get_args(journal.Record), key=lambda record: record.__struct_config__.tag)
    assert c_names("R") == [record.__name__.upper() for record in records]
    for prefix, enum in {
        "END": journal.Ending,
        "NOTE": journal.Topic,
        "OBJECT": journal.Ground,
    }.items():
        assert c_names(prefix) == [enum(at).name.replace("_", "") for at in range(len(enum))]
