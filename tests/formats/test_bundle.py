import hashlib
import io
import json
import zipfile

import pytest
from msgspec.structs import replace

from sideeye.formats import bundle as bundle_module
from sideeye.formats.bundle import write_bundle
from sideeye.formats.evidence import evidence_of
from sideeye.formats.saved import open_saved
from sideeye.model.case import Omission
from sideeye.model.finding import Call
from sideeye.model.options import Limits
from sideeye.model.refusal import Reason, Refused
from sideeye.model.tree import ROOT, Tree
from tests.formats.samples import (
    CASE,
    FINDING,
    LIMITS,
    assert_same_states,
    noise,
    refusal_of,
    rewrite_archive,
    states_of,
    states_with,
    validate,
    varied_tree,
)

AMPLE = 1 << 30


def bundled(states, budget=AMPLE, finding=FINDING):
    evidence = evidence_of(
        CASE, finding, exhibit="earliest", crash_points=2, checker_configured=True, caveats=()
    )
    file = io.BytesIO()
    omissions = write_bundle(file, CASE, evidence, states, budget)
    assert len(file.getvalue()) <= budget
    return file.getvalue(), omissions


def dropped(states, budget, finding=FINDING):
    return [omission.path for omission in bundled(states, budget, finding)[1]]


def read_all(path, limits=LIMITS):
    with open_saved(path, limits) as opened:
        return opened.case, opened.evidence, opened.states.crashed.at(b"a/file").content.read()


@pytest.fixture
def path(tmp_path):
    path = tmp_path / "bug.zip"
    path.write_bytes(bundled(states_with({b"a/file": b"text " * 50, b"b": b"12"}))[0])
    return path


def edit_manifest(path, edit):
    def change(text):
        manifest = json.loads(text)
        edit(manifest)
        return json.dumps(manifest)

    rewrite_archive(path, {"manifest.json": change})


def test_a_bundle_holds_the_case_the_evidence_and_the_states(path):
    states = states_of(varied_tree())
    path.write_bytes(bundled(states)[0])
    with open_saved(path, LIMITS) as opened:
        assert (opened.case, opened.evidence.finding) == (CASE, FINDING)
        assert_same_states(opened.states, states)


def test_nothing_is_dropped_until_the_real_size_is_one_byte_over():
    states = states_with({b"large": noise(9000), b"small": noise(5000, 1)})
    size = len(bundled(states)[0])
    assert dropped(states, size) == []
    assert dropped(states, size - 1) == [b"large"]


def test_files_are_ranked_by_compressed_bytes_not_by_size_name_or_directory(path):
    blob = noise(60_000)
    files = {b"huge.log": b"line\n" * 500_000, b"cache/blob": blob, b"cache/key": noise(9000, 1)}
    data, omissions = bundled(states_with(files), 30_000)
    digest = hashlib.sha256(blob).hexdigest()
    assert omissions == (Omission(path=b"cache/blob", size=60_000, sha256=digest),)
    path.write_bytes(data)
    del files[b"cache/blob"]
    with open_saved(path, LIMITS) as opened:
        assert_same_states(opened.states, replace(states_with(files), omissions=omissions))
    validate(json.loads(zipfile.ZipFile(path).read("manifest.json")), "manifest")


@pytest.mark.parametrize("budget", [15_000, 33_333, 60_000, 90_000])
def test_the_result_is_that_of_dropping_one_file_at_a_time(budget):
    states = states_with({b"f%02d" % n: noise(3000 - 40 * n, n) for n in range(50)})
    size, expected = len(bundled(states)[0]), []
    while size > budget:
        data, omissions = bundled(states, size - 1)
        size, expected = len(data), [*expected, b"f%02d" % len(expected)]
        assert len(omissions) == len(expected)
    assert dropped(states, budget) == expected


def test_thousands_of_files_are_dropped_with_a_few_measurements(monkeypatch):
    states = states_with({b"d%d/f%d" % (n % 9, n): noise(200 + n % 50, n) for n in range(3000)})
    writes = []
    write_archive = bundle_module.write_archive
    monkeypatch.setattr(bundle_module, "write_archive", lambda *a: writes.append(write_archive(*a)))
    data, omissions = bundled(states, 400_000)
    assert 1000 < len(omissions) < 3000
    assert len(data) > 400_000 - 400
    assert len(writes) <= 10


def test_copies_and_hard_links_go_together_and_a_copy_of_what_stays_is_kept():
    blob, old = noise(50_000), noise(60_000, 1)
    tree = Tree.from_files({b"one": blob, b"two": blob, b"backup": old, b"small": noise(900, 2)})
    states = states_of(tree.link(ROOT, b"linked", tree.find(b"one")), old=old)
    assert sorted(dropped(states, 70_000)) == [b"linked", b"one", b"two"]


def test_a_changed_or_named_file_stays_even_when_it_is_the_largest():
    files = {b"named\xff": noise(30_000), b"chmod": noise(30_000, 1), b"other": noise(9000, 2)}
    states = states_with(files, old=noise(40_000, 3))
    states = replace(states, final=states.final.edit(states.final.find(b"chmod"), mode=0o600))
    finding = replace(FINDING, calls=(Call(point=1, op="fsync", path="named\\xff"),))
    assert dropped(states, 105_000, finding) == [b"other"]
    assert dropped(states, 105_000) == [b"named\xff"]


def test_a_bundle_that_cannot_fit_names_the_largest_files_and_a_budget_that_does():
    states = states_with({b"other": noise(9000)}, old=noise(40_000, 1))
    refusal = refusal_of(bundled, states, 20_000)
    assert "db (40,0" in refusal.message
    assert dropped(states, int(refusal.next_step.split()[2])) == [b"other"]


def test_no_flipped_byte_or_truncation_changes_what_is_read(path):
    whole, expected = path.read_bytes(), read_all(path)
    flips = [whole[:at] + bytes([whole[at] ^ 0x81]) + whole[at + 1 :] for at in range(len(whole))]
    damaged = [*flips[:200], *flips[200:-300:13], *flips[-300:]]
    damaged += [whole[:size] for size in range(0, len(whole), 97)]
    refused = 0
    for data in damaged:
        path.write_bytes(data)
        try:
            assert read_all(path) == expected
        except Refused as error:
            assert error.refusal.reason.is_setup_error
            refused += 1
    assert refused > len(damaged) / 2


def test_a_repacked_bundle_opens_unless_its_data_or_members_changed(path):
    expected = read_all(path)
    rewrite_archive(path, {})
    assert read_all(path) == expected
    rewrite_archive(path, {"data": lambda data: data[::-1]})
    assert "does not match its digest" in refusal_of(read_all, path).message
    rewrite_archive(path, {"data": lambda data: data[::-1], "../../outside": b"x"})
    assert "../../outside" in refusal_of(read_all, path).message


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        ({"path": "../outside"}, "points outside"),
        ({"path": "/outside"}, "points outside"),
        ({"path": "a/../../outside"}, "points outside"),
        ({"path": "a/.."}, "points outside"),
        ({"path": "\\x2e\\x2e"}, "points outside"),
        ({"path": "a/"}, "points outside"),
        ({"path": "a\\x00"}, "points outside"),
        ({"path": "link/outside"}, "points outside"),
        ({"path": "b/below"}, "points outside"),
        ({"path": "link"}, "twice"),
        ({"inode": 0}, "hard link to a directory"),
        ({"size": 1}, "does not fit"),
        ({"blocks": [[0, 99, [[0, 2]]]]}, "not listed"),
        ({"blocks": [[0, None, [[0, 2], [1, 2]]]]}, "overlaps"),
        ({"kind": "symlink", "blocks": []}, "link target"),
        ({"mtime_ns": 10**30}, "a time"),
        ({"mode": 0o170000}, "mode"),
    ],
)
def test_an_entry_that_points_outside_or_cannot_exist_is_refused(path, fields, expected):
    def add(manifest, **fields):
        entry = next(entry for entry in manifest["initial"] if entry["path"] == "b")
        manifest["initial"].append(entry | fields)

    edit_manifest(path, lambda manifest: add(manifest, path="link", kind="symlink", inode=90))
    assert read_all(path)
    edit_manifest(path, lambda manifest: add(manifest, **{"path": "c", "inode": 91} | fields))
    assert expected in refusal_of(read_all, path).message


def test_a_bundle_cannot_borrow_from_the_files_beside_it(path):
    edit_manifest(path, lambda manifest: manifest["chunks"][0].__setitem__(slice(3, 5), [1, 0]))
    assert "points outside the archive" in refusal_of(read_all, path).message


@pytest.mark.parametrize(
    "limit", [{"entries": 3}, {"depth": 0}, {"state_bytes": 255}, {"output_bytes": 7}]
)
def test_a_state_past_a_limit_is_refused_with_the_value_that_admits_it(path, limit):
    [(name, value)] = limit.items()
    assert f"--limit {name}={value + 1}" in refusal_of(read_all, path, Limits(**limit)).next_step


@pytest.mark.parametrize("member", ["manifest.json", "case.json", "evidence.json"])
def test_a_member_that_inflates_past_the_limits_is_refused(path, member):
    limits = Limits(entries=10, state_bytes=1000, case_bytes=10_000)
    assert read_all(path, limits)
    rewrite_archive(path, {member: lambda text: text + b" " * 100_000})
    assert "--limit case_bytes=" in refusal_of(read_all, path, limits).next_step


def test_a_later_manifest_asks_for_an_upgrade(path):
    edit_manifest(path, lambda manifest: manifest.update(manifest_version=2, initial="changed"))
    refusal = refusal_of(read_all, path)
    assert refusal.reason is Reason.DEFINE_INVALID
    assert "upgrade" in refusal.next_step


def test_the_files_of_whoever_saved_it_become_the_readers(path):
    def saved_by_another(manifest):
        manifest["states"]["saved_by_uid"] = 4242
        for entry in manifest["initial"]:
            entry["uid"] = 77 if entry["path"] == "b" else 4242

    edit_manifest(path, saved_by_another)
    with open_saved(path, LIMITS) as opened:
        owners = [opened.states.crashed.at(name).uid for name in (b"a/file", b"b")]
    assert owners == [path.stat().st_uid, 77]


def test_chunks_that_no_file_uses_count_against_the_limits(path):
    def pad(manifest):
        manifest["chunks"] += [[manifest["chunks"][0][0], 65536, 1]] * 10

    limits = Limits(state_bytes=1000, recorded_bytes=0)
    assert read_all(path, limits)
    edit_manifest(path, pad)
    assert "--limit state_bytes=" in refusal_of(read_all, path, limits).next_step


def test_a_compression_whose_output_cannot_be_bounded_is_refused(path):
    with zipfile.ZipFile(path) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    with zipfile.ZipFile(path, "w", zipfile.ZIP_BZIP2) as archive:
        for name, data in members.items():
            archive.writestr(name, data, zipfile.ZIP_STORED if name == "data" else None)
    assert "packed by another program" in refusal_of(read_all, path).message
