"""An aim: the calls at which a fault may strike."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator

from msgspec import Struct

from sideeye.model.globs import covers
from sideeye.model.op import Op
from sideeye.model.text import listed, shown


class Aim(Struct, frozen=True):
    """Each part that is given must hold."""

    paths: tuple[bytes, ...] = ()
    calls: tuple[str, ...] = ()
    after: bytes | None = None

    def __str__(self) -> str:
        parts = [f"at {listed(self.calls)}"] if self.calls else []
        if self.paths:
            parts.append(f"{'on' if self.calls else 'at'} {listed(self.paths)}")
        if self.after is not None:
            parts.append(f'after "{shown(self.after)}"')
        return " ".join(parts)

    def hits(self, calls: Iterable[Op]) -> bool:
        """Whether one of them has both an aimed name and an aimed path."""
        return not (self.calls or self.paths) or any(
            (not self.calls or any(_is_named(name, op) for name in self.calls))
            and (not self.paths or any(_is_on(pattern, op) for pattern in self.paths))
            for op in calls
        )

    def opens_at(self, output: bytes) -> int:
        """How much must have been printed; more than there is, if `after` never was."""
        if self.after is None:
            return 0
        before, text, _ = output.partition(self.after)
        return len(before) + (len(text) or 1)

    def misses(self, calls: Iterable[Op], output: bytes) -> Iterator[str]:
        """The parts that fit nothing in a run."""
        distinct = {(op.kind, op.syscall, op.paths): op for op in calls}.values()
        for name in self.calls:
            if not any(_is_named(name, op) for op in distinct):
                seen = sorted({op.kind.value for op in distinct})
                yield f'only_calls holds "{shown(name)}", and the calls are {", ".join(seen)}'
        for pattern in self.paths:
            if not any(_is_on(pattern, op) for op in distinct):
                yield f'only_paths holds "{shown(os.fsdecode(pattern))}", which no call names'
        if self.after is not None and self.after not in output:
            yield f'the operation never printed "{shown(self.after)}" on stdout'


def _is_named(name: str, op: Op) -> bool:
    return name in (op.kind.value, op.syscall)


def _is_on(pattern: bytes, op: Op) -> bool:
    return any(covers(pattern, path) for path in op.paths if not path.startswith(b"/"))
