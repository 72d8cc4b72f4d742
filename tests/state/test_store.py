import os
import random

import pytest

from sideeye.model.options import Limits
from sideeye.model.refusal import Reason, Refused
from sideeye.state import durable
from sideeye.state.site.scan import scan
from sideeye.state.store import pack
from sideeye.state.store.store import Store
from tests.state.helpers import fingerprint, in_child, refusal_of

DATA = random.Random(0).randbytes(200_000)


def stored_bytes(store):
    return sum(entry.stat().st_size for entry in os.scandir(store.directory))


def test_equal_data_is_stored_once_and_the_store_cleans_up(tmp_path):
    with Store(str(tmp_path / "store")) as store:
        assert store.content(DATA).read() == store.content(DATA).read() == DATA
        assert stored_bytes(store) == len(DATA)
    assert os.listdir(tmp_path) == []


def test_trailing_zeros_are_not_confused(tmp_path):
    store = Store(str(tmp_path))
    values = [b"x\0", b"x", b"x\0\0\0", b"\0", b""]
    assert [store.content(value).read() for value in values] == values


def test_a_second_scan_stores_only_what_is_new(place, state):
    first = scan(str(state), Store(str(place / "first")), Limits())
    (state / "empty").write_text("new")
    store = Store(str(place / "second"))
    second = scan(str(state), store, Limits(), like=first)
    assert stored_bytes(store) == 3
    assert second.at(b"big").content is first.at(b"big").content
    assert second.edited_inodes(first) is None


def test_a_forked_child_reads_and_adds_without_harm_to_its_parent(tmp_path):
    store = Store(str(tmp_path))
    inherited = store.content(DATA)

    def child():
        assert (inherited.read(), store.content(b"child").read()) == (DATA, b"child")

    in_child(child)
    assert store.content(b"parent").read() == b"parent"


@pytest.mark.parametrize("damage", ["flip", "cut"])
@pytest.mark.parametrize("adopted", [True, False])
def test_damaged_data_is_refused_when_it_is_retrieved(tmp_path, damage, adopted):
    store = Store(str(tmp_path))
    if adopted:
        (tmp_path / "data").write_bytes(DATA)
    else:
        source = store.content(DATA)
    with open(*tmp_path.iterdir(), "r+b", buffering=0) as file:
        if adopted:
            source = store.adopt(str(tmp_path / "data"))
        file.seek(150_000)
        file.write(bytes([DATA[150_000] ^ 1])) if damage == "flip" else file.truncate()
    assert source.read(16_000, 50_000) == DATA[16_000:66_000]
    with pytest.raises(Refused) as caught:
        source.read(149_990, 20)
    assert caught.value.refusal.reason is Reason.STORE_CORRUPTED


def test_a_snapshot_that_does_not_read_back_leaves_the_state_untouched(state, monkeypatch):
    def faulty_disk(fd, data, offset):
        durable.write_all(fd, data.replace(b"precious", b"PRECIOUS"), offset)

    monkeypatch.setattr(pack, "write_all", faulty_disk)
    before = fingerprint(state)
    assert refusal_of(state).reason is Reason.STORE_CORRUPTED
    assert fingerprint(state) == before


def test_write_file_replaces_a_symlink_and_leaves_no_temporary_file(tmp_path):
    (tmp_path / "target").write_text("precious")
    os.symlink("target", tmp_path / "link")
    (tmp_path / "directory").mkdir()
    durable.write_file(str(tmp_path / "link"), b"new")
    with pytest.raises(IsADirectoryError):
        durable.write_file(str(tmp_path / "directory"), b"new")
    assert [(tmp_path / name).read_text() for name in ("target", "link")] == ["precious", "new"]
    assert sorted(os.listdir(tmp_path)) == ["directory", "link", "target"]
