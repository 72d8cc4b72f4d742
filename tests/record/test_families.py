"""A tiny program for each family of calls. Its `//=` comments are the ops that it must give."""

import os
import re
import struct

import pytest

from sideeye.model.effects import Sync, SyncScope
from tests.record.bench import PROGRAMS, Bench, effects_of, in_child, summary

FAMILIES = sorted(path.stem for path in (PROGRAMS / "families").glob("*.c"))


def expected_ops(family):
    return re.findall(r"//= (.*)", (PROGRAMS / "families" / f"{family}.c").read_text())


def record_family(bench, program):
    (bench.state / "old").write_bytes(b"0123456789")
    return bench.record([program])


def recorded_ops(bench, program):
    recording = record_family(bench, program)
    assert recording.unverified is None
    return [
        f"{line}: {' '.join(effects_of(op))}".removesuffix(": ").replace(str(bench.top), "TOP")
        for line, op in zip(summary(recording), recording.ops, strict=True)
    ]


@pytest.mark.parametrize("family", FAMILIES)
def test_ops(bench, built, family):
    assert recorded_ops(bench, built(f"families/{family}")) == expected_ops(family)


@pytest.mark.parametrize("family", sorted(set(FAMILIES) - {"sync"}))
def test_ops_for_an_ordinary_user_without_the_fast_calls(public_top, built, forbid_library, family):
    program, expected = built(f"families/{family}"), expected_ops(family)

    def check():
        assert recorded_ops(Bench(public_top), program) == expected

    # The open family calls openat2 itself.
    forbidden = ["pidfd_getfd", "process_vm_readv"] + ["openat2"] * (family != "open")
    in_child(check, forbidden=forbidden, library=forbid_library, owner_of=public_top)


def test_a_static_program_is_ordinary(bench, built):
    assert recorded_ops(bench, built("families/names", "-static")) == expected_ops("names")


def syncs(recording):
    found = (e for op in recording.ops for e in op.effects if isinstance(e, Sync))
    return [(sync.scope, sync.start, sync.end) for sync in found]


def test_a_synchronous_write_promises_only_its_own_range(bench, built):
    recording = record_family(bench, built("families/write"))
    assert syncs(recording) == [(SyncScope.DATA, 5, 7), (SyncScope.FULL, 0, 1)]


def test_msync_promises_whole_pages(bench, built):
    recording = record_family(bench, built("families/mappings"))
    assert syncs(recording) == [(SyncScope.DATA, 0, os.sysconf("SC_PAGESIZE"))]


def test_fdatasync_promises_less_than_fsync(bench):
    def operation(state):
        fd = os.open(state / "f", os.O_CREAT)
        os.fsync(fd)
        os.fdatasync(fd)

    assert syncs(bench.record(operation)) == [(SyncScope.FULL, 0, None), (SyncScope.DATA, 0, None)]


def test_a_file_from_outside_keeps_its_holes(bench, built):
    recording = record_family(bench, built("families/moves"))
    first, arrival = recording.ops[:2]
    content = arrival.apply(first.apply(recording.initial))[arrival.effects[2].inode].content
    assert content.size == (1 << 20) + 6
    assert sum(extent.end - extent.start for extent in content.extents()) < 1 << 17


def test_a_new_inode_has_the_mode_and_acl_that_the_kernel_gave_it(bench):
    # A version, then (tag, permissions, id) for owner, one user, group, mask and others.
    entries = [(1, 7, -1), (2, 6, 12345), (4, 5, -1), (16, 7, -1), (32, 5, -1)]
    acl = struct.pack("<I", 2) + b"".join(struct.pack("<HHi", *entry) for entry in entries)
    bench.state.chmod(0o2775)
    os.setxattr(bench.state, "system.posix_acl_default", acl)
    final = bench.record("umask 077; mkdir state/d; : > state/f").final
    assert final.at(b"d").mode == 0o2775
    assert [name for name, _ in final.at(b"f").xattrs] == [b"system.posix_acl_access"]


def test_a_directory_gets_the_time_of_its_last_change(bench):
    final = bench.record("mkdir state/d; : > state/d/f; ln state/d/f state/g; rm state/d/f").final
    for path in (b"", b"d"):
        assert final.at(path).mtime_ns == (bench.state / path.decode()).stat().st_mtime_ns


def test_any_bytes_make_a_name(bench):
    name = b"new\nline \xff'\""
    recording = bench.record(lambda state: os.mkdir(bytes(state) + b"/" + name))
    assert [op.path for op in recording.ops] == [name]


def test_an_op_has_the_name_by_which_its_file_was_opened(bench):
    recording = bench.record(": > state/a; ln state/a state/b; echo >> state/b")
    assert summary(recording)[-1] == "write b"


def test_appends_lie_together_in_the_data(bench):
    final = bench.record("for i in $(seq 200); do echo $i; done > state/log").final
    assert len(list(final.at(b"log").content.extents())) == 1
