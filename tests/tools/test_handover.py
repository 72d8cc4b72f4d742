import json
import os
import shutil
import stat
import subprocess
import sys
from pathlib import Path

import pytest

from sideeye.model.content import Content
from sideeye.model.tree import Inode, Kind
from sideeye.tools.handover import CheckedOut, bundle, checkout, evidence
from tests.formats.samples import (
    LIMITS,
    ODD_NAME,
    noise,
    refusal_of,
    rewrite_archive,
    save,
    states_of,
    states_with,
    varied_tree,
    with_node,
)

AMPLE = 16 << 20


def bundle_of(tmp_path, states, budget=AMPLE):
    """Made in a work directory that is then gone, as on another machine."""
    path = tmp_path / "bug report.zip"
    bundled = bundle(save(tmp_path / "work", states).case, path, budget, LIMITS)
    shutil.rmtree(tmp_path / "work")
    assert bundled.size == path.stat().st_size <= budget
    return path


@pytest.fixture
def saved(tmp_path):
    return save(tmp_path / "work", states_with({b"notes": b"kept"}))


@pytest.mark.parametrize("bundled", [False, True])
def test_checkout_writes_the_crashed_state(tmp_path, bundled):
    states = states_of(varied_tree())
    path = bundle_of(tmp_path, states) if bundled else save(tmp_path / "work", states).case
    out = tmp_path / "new" / "crashed"
    assert checkout(path, out, LIMITS) == CheckedOut((), ())
    assert (out / "db").read_bytes() == b""
    assert (out / os.fsdecode(ODD_NAME)).read_bytes() == b"x\0\0"
    assert (out / "hard").read_bytes() == states.crashed.at(b"hard").content.read()
    assert (out / "hard").samefile(out / "a/b/deep")
    assert os.readlink(out / "link") == "../\udcffout"
    assert (out / "pipe").is_fifo()
    sparse = (out / "sparse").stat()
    assert (sparse.st_size, sparse.st_mtime_ns, sparse.st_mode) == (9 << 20, 10**18, 0o100600)
    assert sparse.st_blocks * 512 < 1 << 20


def test_checkout_fills_an_empty_directory_and_touches_nothing_else(tmp_path, saved):
    for name in ("empty", "full"):
        (tmp_path / name).mkdir()
    (tmp_path / "full/db").write_bytes(b"mine")
    (tmp_path / "link").symlink_to("empty")
    (tmp_path / "dangling").symlink_to("absent")
    for target in ("full", "full/db", "link", "link/", "dangling"):
        refusal = refusal_of(checkout, saved.case, f"{tmp_path}/{target}", LIMITS)
        assert "not an empty directory" in refusal.message
    assert "cannot" in refusal_of(checkout, saved.case, tmp_path / "full/db/x", LIMITS).message
    assert (tmp_path / "full/db").read_bytes() == b"mine"
    assert os.listdir(tmp_path / "empty") == []
    checkout(saved.case, tmp_path / "empty", LIMITS)
    assert sorted(os.listdir(tmp_path / "empty")) == ["db", "notes"]


def test_a_directory_that_cannot_be_made_is_not_called_incomplete(saved):
    message = refusal_of(checkout, saved.case, "/proc/crashed", LIMITS).message
    assert message.startswith("cannot check out into /proc/crashed")


def test_a_bundle_brings_no_device_setuid_bit_capability_or_foreign_owner(tmp_path):
    capability = ((b"security.capability", b"\0\0\0\2" + b"\xff" * 4 + bytes(12)),)
    program = Inode(Kind.FILE, 0o6755, 4242, 4242, content=Content.of(b"x"), xattrs=capability)
    tree = with_node(varied_tree(), b"program", program)
    tree = with_node(tree, b"null", Inode(Kind.CHARACTER_DEVICE, device=os.makedev(1, 3)))
    argv = ["-m", "sideeye", "checkout", bundle_of(tmp_path, states_of(tree)), tmp_path / "out"]
    said = subprocess.check_output([sys.executable, *argv], text=True)
    assert said.endswith("1 device node\n  null\n")
    assert "budget" not in said
    assert not (tmp_path / "out/null").exists()
    status = (tmp_path / "out/program").stat()
    assert (stat.S_IMODE(status.st_mode), status.st_uid) == (0o755, os.geteuid())
    assert "security.capability" not in os.listxattr(tmp_path / "out/program")


def test_every_reader_says_what_a_bundle_lacks(tmp_path):
    files = {b"large": noise(90_000), b"medium": noise(20_000, 1), b"small": b"kept"}
    path = bundle_of(tmp_path, states_with(files), budget=50_000)
    omissions = checkout(path, tmp_path / "out", LIMITS).omissions
    assert [(omission.path, omission.size) for omission in omissions] == [(b"large", 90_000)]
    assert sorted(os.listdir(tmp_path / "out")) == ["db", "medium", "small"]
    assert evidence(path, LIMITS)[1] == omissions
    smaller = bundle(path, tmp_path / "smaller.zip", 10_000, LIMITS)
    assert [omission.path for omission in smaller.omissions] == [b"large", b"medium"]


def test_a_damaged_bundle_writes_nothing(tmp_path):
    path = bundle_of(tmp_path, states_with({b"notes": b"kept"}))
    path.write_bytes(path.read_bytes().replace(b"kept", b"kapt"))
    assert "damaged" in refusal_of(checkout, path, tmp_path / "out", LIMITS).message
    assert "damaged" in refusal_of(evidence, path, LIMITS).message
    assert not (tmp_path / "out").exists()


def test_every_reader_refuses_a_bundle_whose_entry_points_outside(tmp_path):
    path = bundle_of(tmp_path, states_with({b"notes": b"kept"}))
    rewrite_archive(path, {"manifest.json": lambda text: text.replace(b'"notes"', b'"../notes"')})
    assert "points outside" in refusal_of(checkout, path, tmp_path / "out", LIMITS).message
    assert "points outside" in refusal_of(evidence, path, LIMITS).message
    assert os.listdir(tmp_path) == [path.name]


def test_evidence_comes_from_a_case_an_evidence_file_or_a_bundle(tmp_path, saved):
    found, omissions = evidence(saved.case, LIMITS)
    assert (found.observed, found.case, omissions) == ("db is empty", saved.case, ())
    assert evidence(saved.evidence, LIMITS) == (found, ())
    path = bundle_of(tmp_path, states_with({}))
    assert evidence(path, LIMITS)[0].replay == f"sideeye replay '{path}'"


def test_evidence_without_the_added_fields_opens(saved):
    fields = json.loads(Path(saved.evidence).read_bytes())
    del fields["finding"], fields["case_fingerprint"]
    Path(saved.evidence).write_text(json.dumps(fields))
    found, _ = evidence(saved.case, LIMITS)
    assert (found.subject, found.finding) == ("db", None)


def test_a_case_copied_alone_is_refused_with_a_way_out(tmp_path, saved):
    alone, out = shutil.copy(saved.case, tmp_path / "bug.json"), tmp_path / "out"
    assert "no evidence" in refusal_of(evidence, alone, LIMITS).message
    assert "no saved states" in refusal_of(checkout, alone, out, LIMITS).message
    assert "explore again" in refusal_of(bundle, alone, out, AMPLE, LIMITS).next_step
    assert not out.exists()


def test_bundle_replaces_only_an_earlier_bundle_and_never_its_input(tmp_path, saved):
    path = tmp_path / "bug.zip"
    bundle(saved.case, path, AMPLE, LIMITS)
    bundle(saved.case, path, AMPLE, LIMITS)
    states = tmp_path / "work/states/000001.zip"
    for source, output in ((path, path), (saved.case, saved.evidence), (saved.case, states)):
        before = Path(output).read_bytes()
        refusal_of(bundle, source, output, 100, LIMITS)
        assert Path(output).read_bytes() == before


def test_a_bundle_that_cannot_fit_leaves_no_file(tmp_path, saved):
    assert "budget" in refusal_of(bundle, saved.case, tmp_path / "bug.zip", 100, LIMITS).message
    assert os.listdir(tmp_path) == ["work"]
