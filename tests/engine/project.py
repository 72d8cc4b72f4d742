"""A scratch project whose commands are lines of shell, run inside its state."""

import sys

import sideeye
from sideeye import Define, Options

OLD = "echo old > f"
IN_PLACE = "echo new > f"
BY_RENAME = "echo new > tmp; mv tmp f"
OLD_OR_NEW = "grep -qx -e old -e new f"
_COMMANDS = ("setup", "operation", "check", "view", "recovery", "recovery_check")


def shell(script):
    return ["sh", "-ec", f'cd "$SIDEEYE_STATE_DIR"\n{script}']


def python(source):
    return [
        sys.executable,
        "-Sc",
        f"import os\nos.chdir(os.environ['SIDEEYE_STATE_DIR'])\n{source}",
    ]


def appends(count):
    return f"for n in $(seq {count}); do echo $n; done >> f"


class Project:
    def __init__(self, directory):
        self.directory = directory
        self.state = directory / "state"

    def define(self, operation, **keys):
        keys = {"state": self.state, "cwd": self.directory, "setup": OLD, **keys}
        keys["operation"] = operation
        for key in _COMMANDS:
            if isinstance(keys.get(key), str):
                keys[key] = shell(keys[key])
        return Define(**keys)

    def options(self, **keys):
        return Options(project=self.directory, **keys)

    def split(self, operation, **keys):
        options = {key: keys.pop(key) for key in Options.__struct_fields__ if key in keys}
        return self.define(operation, **keys), self.options(**options)

    def explore(self, operation, **keys):
        return sideeye.explore(*self.split(operation, **keys))

    def replay(self, case, operation=None, *, or_explore=False, stored=False, **keys):
        define, options = self.split(operation, **keys)
        define = None if operation is None else define
        return sideeye.replay(case, options, define=define, or_explore=or_explore, stored=stored)


def outcome(report):
    """The verdict, or for a refusal its reason; a failed comparison then shows the message."""
    reason = report.unknown_reason or report.setup_error_reason
    return Outcome(reason.value if reason else report.verdict.value, report)


class Outcome(str):
    def __new__(cls, text, report):
        self = super().__new__(cls, text)
        self.detail = report.message or (report.earliest and report.earliest.observed)
        return self

    def __repr__(self):
        return f"{str(self)!r} ({self.detail})"
