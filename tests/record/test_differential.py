"""The supervisor and a tracer built on python-ptrace see the same ops, with the same data."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from sideeye.model.effects import Write
from tests.support.needs import need_module, need_program
from tests.support.random_calls import BASIC, populate, random_program

TRACER = Path(__file__).with_name("independent_tracer.py")


def ours(bench, argv):
    ops = []
    for op in bench.record(argv).ops:
        writes = [
            e for e in op.effects if isinstance(e, Write) and op.syscall in ("write", "pwrite64")
        ]
        data = b"".join(write.source.read(write.source_offset, write.length) for write in writes)
        ops.append([op.kind.value, [os.fsdecode(path) for path in op.paths], op.errno, data.hex()])
    return ops


def theirs(bench, argv):
    need_module("ptrace")
    bench.site.show(bench.initial)
    command = [sys.executable, TRACER, bench.state, *argv]
    env = bench.launch(argv).env
    output = subprocess.check_output(command, cwd=bench.top, env=env, stdin=subprocess.DEVNULL)
    return json.loads(output.splitlines()[-1])


@pytest.mark.parametrize("seed", range(4))
def test_random_programs(bench, interpreter, seed):
    populate(bench.top)
    families = BASIC | {"copies", "fallocate", "attributes", "exchange"}
    argv = random_program(interpreter, bench.top, seed=seed, steps=150, families=families)
    ops = ours(bench, argv)
    assert len(ops) > 50
    assert ops == theirs(bench, argv)


def test_a_script_with_children(bench):
    need_program("gzip")
    script = (
        "cd state; mkdir -p d/e; seq 2000 > d/f; ln d/f g; ln -s g h; rm g; gzip -n < d/f > z; "
        "cp z d/e/z; mv d c; chmod 600 z; truncate -s 5 z; rm -r c/e"
    )
    argv = [shutil.which("sh"), "-ec", script]
    ops = ours(bench, argv)
    assert len(ops) > 15
    assert ops == theirs(bench, argv)
