"""Turn candidates into distinct worlds, within a budget."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import islice

from sideeye.faults.power_loss.families import FAMILIES, Families
from sideeye.faults.power_loss.space import Space
from sideeye.model.world import World, WorldId
from sideeye.model.world_key import WorldKeys

_CANDIDATES_PER_WORLD_MAX = 8
_CANDIDATES_MIN = 2_000


class Enumeration:
    """The budget counts distinct worlds, and which candidates repeat shows only once they are
    built. So they are drawn in batches, each as large as what is left of the budget."""

    def __init__(self, space: Space, claim_size: int | None) -> None:
        self._space = space
        self._families = Families(space, claim_size)
        self._left = dict(zip(FAMILIES, self._families.sizes, strict=True))

    @property
    def covered(self) -> tuple[str, ...]:
        return tuple(name for name, left in self._left.items() if not left)

    @property
    def partial(self) -> tuple[str, ...]:
        return tuple(name for name, left in self._left.items() if left)

    @property
    def skipped(self) -> int:
        return sum(self._left.values())

    def worlds(self, budget: int) -> Iterator[World]:
        space, keys = self._space, WorldKeys(self._space.recording.initial)
        most = max(_CANDIDATES_PER_WORLD_MAX * budget, _CANDIDATES_MIN)
        candidates = islice(self._families.candidates(), most)
        seen: set[tuple[int, int, bool]] = set()
        previous = None
        # Each batch sweeps the log once per family, so the last ones must not become tiny.
        while batch := sorted(islice(candidates, max(budget - len(seen), budget // 4, 1))):
            for candidate in batch:
                name = WorldId(candidate.point, self._families.cut(candidate))
                survivors = space.survivors(name)
                if survivors != previous:
                    previous, world = survivors, space.world(survivors, name)
                    key = (keys.key(world.tree), world.output_size, world.ended)
                    if key not in seen:
                        if len(seen) == budget:
                            return
                        seen.add(key)
                        self._left[FAMILIES[candidate.family]] -= 1
                        yield world
                        continue
                self._left[FAMILIES[candidate.family]] -= 1
