"""Annotations and the step summary under GitHub Actions."""

from __future__ import annotations

import os

from sideeye.cli import console
from sideeye.cli.outputs import Named


def inert(text: str) -> str:
    """The runner obeys commands in a step's output, and a report quotes what programs printed."""
    if not _in_actions() or ("::" not in text and "##[" not in text):
        return text
    token = os.urandom(16).hex()
    return f"::stop-commands::{token}\n{text}::{token}::\n"


def publish(named: Named) -> None:
    if not _in_actions():
        return
    from sideeye.render.github import annotations
    from sideeye.render.markdown import summary_markdown

    console.out(annotations(named))
    if path := os.environ.get("GITHUB_STEP_SUMMARY"):
        try:
            with open(path, "a", encoding="utf-8", errors="backslashreplace") as summary:
                summary.write(summary_markdown(named) + "\n")
        except OSError as error:
            console.note(f"the step summary was not written to {path}: {error.strerror}")


def _in_actions() -> bool:
    return os.environ.get("GITHUB_ACTIONS") == "true"
