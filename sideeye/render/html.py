"""One self-contained page: findings, the timeline of calls, and the world at a crash point.

All that comes from the user's program travels as JSON, and page.js sets it only as text.
"""

from __future__ import annotations

from base64 import b64encode
from hashlib import sha256
from html import escape
from importlib.resources import files
from string import Template

import msgspec

from sideeye.model.report import merged_verdict
from sideeye.render import run_sections as run
from sideeye.render.page_data import run_data
from sideeye.render.text import report_text


def report_html(named: run.Named) -> bytes:
    style, script = _asset("page.css"), _asset("page.js")
    data = msgspec.json.encode([run_data(name, report) for name, report in named]).decode()
    verdict = merged_verdict(report.verdict for _, report in named)
    page = Template(_asset("page.html")).substitute(
        policy=f"default-src 'none'; base-uri 'none'; form-action 'none'; img-src data:; "
        f"style-src '{_digest(style)}'; script-src '{_digest(script)}'",
        verdict=run.verdict_name(verdict),
        style=style,
        script=script,
        # Without a `<`, nothing in the data can end its element or open a comment.
        data=data.replace("<", "\\u003c"),
        text=escape("\n".join(report_text(report, colour=False) for _, report in named)),
    )
    return page.encode()


def _asset(name: str) -> str:
    return files("sideeye.render").joinpath(name).read_text(encoding="utf-8")


def _digest(source: str) -> str:
    return f"sha256-{b64encode(sha256(source.encode()).digest()).decode()}"
