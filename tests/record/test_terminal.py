"""Output is seen when it is printed: on a terminal, and from a Python that prints to us."""

import os
import sys

import pytest
from msgspec.structs import replace

from tests.record.bench import summary

PRINTS = "import os; print('saved', 1); os.mkdir('state/d')"


def on_terminal(bench, program):
    return bench.record(replace(bench.launch(program), terminal=True))


def test_each_op_has_the_exact_size_of_untranslated_output(bench):
    lines = [bytes(range(256)) * size + b"\r\n" for size in (0, 1, 17, 300, 2, 5000) * 5]

    def operation(state):
        assert (os.isatty(1), os.get_terminal_size(1)) == (True, (80, 24))
        for number, line in enumerate(lines):
            while line:
                line = line[os.write(1, line) :]
            os.mkdir(state / str(number))

    recording = on_terminal(bench, operation)
    assert recording.outcome.stdout == b"".join(lines)
    sizes = [sum(map(len, lines[: count + 1])) for count in range(len(lines))]
    assert [op.output_size for op in recording.ops] == sizes


def test_stdio_flushes_lines_only_on_the_terminal(bench):
    program = ["sed", "-n", "p; w state/copy", "input"]
    (bench.top / "input").write_text("saved\n")
    assert on_terminal(bench, program).ops[-1].output_size == 6


def test_stores_are_told_apart_by_what_is_printed_on_the_terminal(bench):
    (bench.state / "f").write_text("00")
    source = (
        "import mmap, os; m = mmap.mmap(os.open('state/f', os.O_RDWR), 0)\n"
        "m[0] = 49; os.write(1, b'x'); m[1] = 49"
    )
    recording = on_terminal(bench, [sys.executable, "-Sc", source])
    assert [op.output_size for op in recording.ops[1:]] == [0, 1]


def test_python_prints_at_once(bench):
    assert bench.record(f'{sys.executable} -Sc "{PRINTS}"; true').ops[0].output_size == 8


def test_the_users_own_setting_stands(bench):
    launch = bench.launch([sys.executable, "-Sc", PRINTS], PYTHONUNBUFFERED="")
    assert bench.record(launch).ops[0].output_size == 0


@pytest.mark.parametrize(("prefix", "buffered"), [("", True), ("PYTHONUNBUFFERED=1", False)])
def test_a_python_that_prints_into_the_state_writes_as_it_does_for_the_user(
    bench, prefix, buffered
):
    recording = bench.record(f'{prefix} {sys.executable} -Sc "{PRINTS}" >> state/log')
    assert (summary(recording) == ["open log", "mkdir d", "write log"]) == buffered
