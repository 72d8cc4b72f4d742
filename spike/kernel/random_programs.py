"""Seeded random programs in which every step succeeds."""

from __future__ import annotations

import random

from spike.kernel.steps import Program

_SETUP = "mkdir d; mkdir e; put f 100; put g 8192; put d/f 5000"
_LENGTHS = (1, 100, 4096, 5000, 8192)
_OFFSETS = (0, 50, 4096, 6000, 12288)
_VERBS = {
    "put": 5, "append": 4, "write": 4, "dsync": 2, "truncate": 2, "chmod": 1, "create": 1,
    "mkdir": 1, "rmdir": 1, "symlink": 1, "rename": 5, "move directory": 1, "link": 2, "unlink": 2,
    "fsync": 3, "fsync directory": 2, "fdatasync": 2, "flush": 2, "syncfs": 0.3,
}  # fmt: skip


def random_program(seed: int, length: int = 6) -> Program:
    writer, steps = _Writer(random.Random(seed)), list[str]()
    while len(steps) < length:
        if step := writer.step():
            steps.append(step)
    return Program(_SETUP, "; ".join(steps))


class _Writer:
    def __init__(self, chance: random.Random) -> None:
        self._chance = chance
        self._kinds = {"d": "directory", "e": "directory", "f": "file", "g": "file", "d/f": "file"}
        self._linked: set[str] = set()
        self._last = ""

    def step(self) -> str | None:
        pick = self._chance.choice
        [verb] = self._chance.choices(list(_VERBS), list(_VERBS.values()))
        files, directories = self._all("file"), self._all("directory")
        if not files or not directories:
            verb = "mkdir" if files else "put"
        # Staying with one file makes the steps interact.
        file = self._last if self._last in files and pick((True, False)) else pick(files or [""])
        name = pick(["", *(f"{path}/" for path in directories)]) + pick("fgh")
        self._last = file
        match verb:
            case "put" | "create" if self._kinds.setdefault(name, "file") == "file":
                self._last = name
                return f"put {name} {pick(_LENGTHS)}" if verb == "put" else f"create {name}"
            case "append":
                return f"append {file} {pick(_LENGTHS)}"
            case "write" | "dsync" | "flush":
                return f"{verb} {file} {pick(_OFFSETS)} {pick(_LENGTHS)}"
            case "truncate":
                return f"truncate {file} {pick(_OFFSETS)}"
            case "chmod":
                return f"chmod {file} {pick(('600', '640'))}"
            case "mkdir" | "symlink" if name not in self._kinds:
                self._kinds[name] = "directory" if verb == "mkdir" else "symlink"
                return f"{verb} {name}"
            case "link" if name not in self._kinds:
                self._kinds[name] = "file"
                self._linked |= {file, name}
                return f"link {file} {name}"
            # A rename between two names of one file does nothing at all.
            case "rename" if name != file and not {name, file} <= self._linked:
                return self._move(file, name) if self._kinds.get(name) != "directory" else None
            case "move directory" if name not in self._kinds:
                directory = pick(directories)
                return None if name.startswith(f"{directory}/") else self._move(directory, name)
            case "unlink":
                del self._kinds[file]
                return f"unlink {file}"
            case "rmdir" if not self._below(directory := pick(directories)):
                del self._kinds[directory]
                return f"rmdir {directory}"
            case "fsync" | "fdatasync":
                return f"{verb} {file}"
            case "fsync directory":
                return f"fsync {pick(['.', *directories])}"
            case "syncfs":
                return verb
        return None

    def _all(self, kind: str) -> list[str]:
        return sorted(path for path, its_kind in self._kinds.items() if its_kind == kind)

    def _below(self, directory: str) -> list[str]:
        return [path for path in self._kinds if path.startswith(f"{directory}/")]

    def _move(self, old: str, new: str) -> str:
        for path in (old, *self._below(old)):
            self._kinds[new + path[len(old) :]] = self._kinds.pop(path)
            if path in self._linked:
                self._linked.add(new + path[len(old) :])
        self._last = new
        return f"rename {old} {new}"
