"""A replay that took its define from a config must be repeated with that config."""

from __future__ import annotations

import os
from typing import TypeVar

from msgspec.structs import replace

from sideeye.model.define import AnyPath
from sideeye.model.finding import Exhibit
from sideeye.model.report import Report
from sideeye.model.text import decoded, pasteable

_Part = TypeVar("_Part", bound=Report | Exhibit)


def naming_config(report: Report, case: AnyPath, config: AnyPath) -> Report:
    """Without it, the line would run the commands and paths of the checkout that saved the case.

    Cases that the run saved itself hold the config's define already, and keep their lines.
    """
    replayed = decoded(os.path.abspath(case))
    flag = pasteable(["--config", os.path.abspath(config)])

    def named(part: _Part) -> _Part:
        return replace(part, replay=f"{part.replay} {flag}") if _repeats(part, replayed) else part

    return replace(
        named(report),
        findings=tuple(map(named, report.findings)),
        checker_earliest=report.checker_earliest and named(report.checker_earliest),
    )


def _repeats(part: Report | Exhibit, case: str) -> bool:
    return part.case == case and part.replay not in (None, "-")
