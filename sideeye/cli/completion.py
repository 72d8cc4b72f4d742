"""Click's shell completion, mended for `--flag=value`."""

from __future__ import annotations

from typing import Any

from click.shell_completion import (
    BashComplete,
    CompletionItem,
    FishComplete,
    ShellComplete,
    ZshComplete,
)

from sideeye.cli.root import COMPLETION_VARIABLE, ROOT


class _Bash(BashComplete):
    def get_completions(self, args: list[str], incomplete: str) -> list[Any]:
        # bash hands over the `=` as a word of its own.
        return super().get_completions(args[:-1] if args[-1:] == ["="] else args, incomplete)


class _WholeWords(ShellComplete):
    """These shells replace the whole word, so a bare value would take the place of its flag."""

    def get_completions(self, args: list[str], incomplete: str) -> list[Any]:
        items = super().get_completions(args, incomplete)
        flag, equals, _ = incomplete.partition("=")
        if not (equals and flag.startswith("--")):
            return items
        return [CompletionItem(f"{flag}={item.value}", item.type) for item in items]


class _Zsh(_WholeWords, ZshComplete):
    pass


class _Fish(_WholeWords, FishComplete):
    pass


_SHELLS = {"bash": _Bash, "zsh": _Zsh, "fish": _Fish}


def script(shell: str) -> str:
    return _completer(shell).source() + "\n"


def candidates(instruction: str) -> str | None:
    """The answer to a script's request. None if no script would ask this."""
    shell, _, verb = instruction.partition("_")
    if shell not in _SHELLS or verb != "complete":
        return None
    return _completer(shell).complete() + "\n"


def _completer(shell: str) -> ShellComplete:
    return _SHELLS[shell](ROOT, {}, "sideeye", COMPLETION_VARIABLE)
