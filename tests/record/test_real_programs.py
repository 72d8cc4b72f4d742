"""Real programs are recorded in full: no refusal, and a real kill leaves the derived tree."""

import subprocess

import pytest

from sideeye.model.op import OpKind
from sideeye.record.accounting import account
from tests.support.needs import need_program

NODE = (
    "const fs = require('fs/promises'); "
    "Promise.all([1, 2, 3, 4].map(n => fs.writeFile('state/' + n, 'x'.repeat(n))))"
)
LMDB_DUMP = r"VERSION=3\nformat=print\ntype=btree\nHEADER=END\n k\n v\nDATA=END\n"
PROGRAMS = {
    "git": (
        "git init -q state; echo one > state/f",
        "cd state; git add f; git -c user.name=a -c user.email=a@example.org commit -qm one",
        OpKind.RENAME,
    ),
    "sqlite3": (
        "sqlite3 state/db 'pragma journal_mode=wal; create table t(a)'",
        "sqlite3 state/db 'insert into t values (1); insert into t values (2)'",
        OpKind.STORE,
    ),
    "gdbmtool": ("gdbmtool -n state/db store a 1", "gdbmtool state/db store b 2", OpKind.STORE),
    "mdb_load": (f"printf '{LMDB_DUMP}' > dump", "mdb_load -f dump state", OpKind.STORE),
    "busybox": ("echo a > state/f", "busybox sed -i s/a/b/ state/f", OpKind.RENAME),
    "node": ("true", f'node -e "{NODE}"', OpKind.WRITE),
}


@pytest.mark.parametrize("name", PROGRAMS)
def test_recording_and_killing(bench, name):
    need_program(name)
    setup, operation, typical = PROGRAMS[name]
    subprocess.run(setup, shell=True, cwd=bench.top, check=True, capture_output=True)

    recording = bench.record(operation, deny=["io_uring"])
    assert recording.unverified is None

    point = [op.kind for op in recording.ops].index(typical) + 1
    killed = bench.trace(operation, deny=["io_uring"], kill_before=point)
    account(killed, bench.site)
    assert (len(killed.ops), killed.killed_before is not None) == (point - 1, True)
