"""The worlds that SIGKILL leaves: every prefix of the recording."""

from __future__ import annotations

from sideeye.model.recording import Recording
from sideeye.model.world import World, WorldId

_OPS_BETWEEN_CHECKPOINTS = 256


class Crash:
    """Cheapest in rising order of points; any other step replays from a checkpoint."""

    def __init__(self, recording: Recording) -> None:
        self._recording = recording
        self._checkpoints = [recording.initial]
        self._tree = recording.initial
        self._applied = 0

    def world(self, id: WorldId) -> World:
        recording, wanted = self._recording, id.point - 1
        nearest = min(wanted // _OPS_BETWEEN_CHECKPOINTS, len(self._checkpoints) - 1)
        if not nearest * _OPS_BETWEEN_CHECKPOINTS <= self._applied <= wanted:
            self._tree = self._checkpoints[nearest]
            self._applied = nearest * _OPS_BETWEEN_CHECKPOINTS
        while self._applied < wanted:
            self._tree = recording.ops[self._applied].apply(self._tree)
            self._applied += 1
            if self._applied == len(self._checkpoints) * _OPS_BETWEEN_CHECKPOINTS:
                self._checkpoints.append(self._tree)
        return World(id, self._tree, recording.output_size_at(id.point), id.point == recording.end)
