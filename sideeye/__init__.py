"""Crash-consistency exploration for Linux. The names in `__all__` are the whole public API."""

from __future__ import annotations

from importlib import import_module
from typing import TYPE_CHECKING

from sideeye.model.version import VERSION as __version__

if TYPE_CHECKING:
    from sideeye.engine.explore import explore
    from sideeye.engine.replay import replay
    from sideeye.model.define import Define
    from sideeye.model.options import Limits, Options
    from sideeye.model.report import Report, Verdict

__all__ = ["Define", "Limits", "Options", "Report", "Verdict", "__version__", "explore", "replay"]

# Imported on first use: pytest loads this package into every test run, for the plugin.
_HOMES = {
    "Define": "model.define",
    "Limits": "model.options",
    "Options": "model.options",
    "Report": "model.report",
    "Verdict": "model.report",
    "explore": "engine.explore",
    "replay": "engine.replay",
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        if name not in _HOMES:
            raise AttributeError(f"module 'sideeye' has no attribute {name!r}")
        return getattr(import_module(f"sideeye.{_HOMES[name]}"), name)
