"""Name each call of a run in a way that holds for another run too."""

from __future__ import annotations

from collections import Counter

from sideeye.model.recording import Recording
from sideeye.model.text import decoded
from sideeye.model.world import Spot


def spots(run: Recording) -> list[Spot]:
    """One for each op. A name that was not there at the start may be random, so it is left out."""
    seen = Counter[tuple[str, str]]()
    names: dict[bytes, str] = {}
    found = []
    for op in run.ops:
        path = op.paths[-1]
        if path not in names:
            is_old = not path.startswith(b"/") and run.initial.find(path) is not None
            names[path] = decoded(path or b".") if is_old else ""
        like = op.kind.value, names[path]
        seen[like] += 1
        found.append(Spot(*like, seen[like]))
    return found
