import re
import sys
import textwrap

from sideeye.model.options import Limits
from sideeye.model.tree import Tree
from sideeye.record.accounting import account
from sideeye.record.strace.data_file import DataFile
from sideeye.record.strace.reader import Reader, Start
from sideeye.record.strace.recorder import record_with_strace
from tests.record.bench import Bench, refusal_of
from tests.support.needs import need_program


class StraceBench(Bench):
    """`record` uses the supervisor; `strace` and `accounted` use strace."""

    def strace(self, program, **options):
        need_program("strace")
        if self.initial is None:
            self.initial = self.site.scan()
        self.site.show(self.initial, stable_order=True)
        options = {"strace": "strace", "timeout_s": 120, "limits": Limits(), **options}
        launch = self.launch(program)
        return record_with_strace(launch, self.site, self.initial, self.store, **options)

    def accounted(self, program, **options):
        recording = self.strace(program, **options)
        assert recording.outcome.succeeded, recording.outcome.stderr
        account(recording, self.site)
        return recording

    def refusal(self, program, **options):
        return refusal_of(self.strace, program, **options)


def python(code):
    return sys.executable, "-IS", "-c", "import os; os.chdir('state')\n" + textwrap.dedent(code)


def shell(code):
    return f"cd state; {code}"


def calls(recording):
    return [(op.kind.value, *op.paths) for op in recording.ops]


def hexed(text):
    return "".join(f"\\x{byte:02x}" for byte in text.encode())


def log_lines(text):
    """From lines like `7 write(3<'/s/a'>, "hi", 2) = 2`, with plain strings and no times."""
    text = re.sub(r'"([^"]*)"', lambda match: f'"{hexed(match[1])}"', textwrap.dedent(text))
    text = re.sub(r"<'([^']*)'>", lambda match: f"<{hexed(match[1])}>", text)
    return re.sub(r"(?m)^(\d+) ", r"\1 1700000000.000000000 ", text.lstrip()).splitlines(True)


def read_log(text, files=None, data=None):
    """The state is /s, which is also the working directory."""
    start = Start(state=b"/s", cwd=b"/s", argv=(b"program",))
    reader = Reader(start, Tree.from_files(files or {}), data or DataFile(None))
    reader.read(log_lines(text))
    return reader
