"""Values as TOML, for the configs that sideeye writes."""

from __future__ import annotations

from collections.abc import Iterable


def toml_string(text: str) -> str:
    import json

    # JSON's escapes are all TOML's too; TOML also wants DEL escaped.
    return json.dumps(text, ensure_ascii=False).replace("\x7f", "\\u007f")


def toml_array(words: Iterable[str]) -> str:
    return f"[{', '.join(map(toml_string, words))}]"
