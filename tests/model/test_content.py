import random

import pytest

from sideeye.model.content import BLOCK_SIZE, EMPTY, BytesSource, Content


def edited(rng, content, plain):
    reach = rng.choice([200, BLOCK_SIZE * 2, BLOCK_SIZE * 20])
    offset, length = rng.randrange(reach), rng.choice([1, 7, 300, BLOCK_SIZE + 5])
    action = rng.random()
    if action < 0.7:
        data = rng.choice([rng.randbytes(length), bytes(length)])
        plain = plain.ljust(offset, b"\0")[:offset] + data + plain[offset + length :]
        return content.write(offset, length, BytesSource(b"xy" + data), 2), plain
    if action < 0.85:
        hole = bytes(len(plain[offset : offset + length]))
        return content.punch(offset, length), plain[:offset] + hole + plain[offset + length :]
    return content.resize(offset), plain[:offset].ljust(offset, b"\0")


@pytest.mark.parametrize("seed", range(6))
def test_content_behaves_like_plain_bytes(seed):
    rng = random.Random(seed)
    content, plain = EMPTY, b""
    for _ in range(40):
        old, old_plain = content, plain
        content, plain = edited(rng, content, plain)
        assert content.read() == plain
        assert content.digest == Content.of(plain).digest
        assert (content == old) == (plain == old_plain)
        assert content.starts_with(old) == plain.startswith(old_plain)
        at = content.first_difference(old)
        assert (at is None) == (plain == old_plain)
        if at is not None:
            assert plain[:at] == old_plain[:at]
            assert plain[at : at + 1] != old_plain[at : at + 1]


def test_a_block_with_many_small_edits_keeps_its_bytes():
    content, plain = EMPTY, bytearray(3000)
    for n in range(300):
        content = content.write(n * 10 + 9, 1, BytesSource(b"%c" % (n % 255 + 1)), 0)
        plain[n * 10 + 9] = n % 255 + 1
    assert content.read() == plain
    assert len(content.block(0).extents) <= 64


def test_a_write_into_a_huge_sparse_file_touches_one_block():
    huge = EMPTY.resize(1 << 40)
    written = huge.write(1 << 39, 2, BytesSource(b"hi"), 0)
    assert [index for index, _, _ in written.unshared_blocks(huge)] == [(1 << 39) // BLOCK_SIZE]
    assert written.first_difference(huge) == 1 << 39
    assert written.punch(0, 1 << 40) == huge
