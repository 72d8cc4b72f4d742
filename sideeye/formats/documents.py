"""JSON documents that name their schema and version, and keep any file name.

A byte that is not UTF-8 is held in a `str` as a lone surrogate. The standard library writes that
as `\\udcNN` and reads it back; msgspec's codec does neither, so it only converts here.
"""

from __future__ import annotations

import json
from typing import Any, TypeVar

import msgspec

from sideeye.model.refusal import Reason, Refused, refuse
from sideeye.model.text import decoded, shown
from sideeye.model.version import VERSION

T = TypeVar("T")


def dump_document(document: object) -> bytes:
    text = json.dumps(msgspec.to_builtins(document), indent=2, ensure_ascii=False) + "\n"
    return text.encode("utf-8", "backslashreplace")


def valid_unicode(document: object) -> Any:
    """Plain values for any JSON parser: strict ones reject the lone surrogates."""
    return _decoded(msgspec.to_builtins(document))


def parse_document(data: bytes, subject: str, *schemas: str) -> dict[str, Any]:
    """`subject` is how messages name the document."""
    try:
        text = data.decode(json.detect_encoding(data), "surrogateescape")
        fields = json.loads(text, object_pairs_hook=_without_repeats)
    except (ValueError, RecursionError) as error:
        raise malformed(subject, f"is not valid JSON: {error}") from error
    found = fields.get("schema") if isinstance(fields, dict) else None
    if found not in schemas:
        seen = f'the schema "{found[:60]}"' if isinstance(found, str) else "no schema field"
        raise malformed(subject, f'has {seen}, where "{schemas[0]}" is expected')
    return dict(fields)


def converted(fields: object, shape: type[T], subject: str) -> T:
    try:
        return msgspec.convert(fields, shape)
    except (msgspec.ValidationError, UnicodeError) as error:
        raise malformed(subject, f"is not valid: {error}") from error


def refuse_later_version(found: object, latest: int, field: str, subject: str) -> None:
    if isinstance(found, int) and found > latest:
        raise refuse(
            Reason.DEFINE_INVALID,
            f"{subject} has {field} {found}; sideeye {VERSION} reads up to {latest}",
            "it was written by a later sideeye: upgrade to open it",
        )


def malformed(subject: str, why: str) -> Refused:
    return refuse(
        Reason.DEFINE_INVALID,
        f"{subject} {shown(why[:400])}",
        "give the file as sideeye wrote it; `sideeye schema NAME` prints the fields of each format",
    )


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    fields: dict[str, Any] = {}
    for name, value in pairs:
        if name in fields:
            raise ValueError(f'the field "{name}" is repeated')
        fields[name] = value
    return fields


def _decoded(value: object) -> object:
    if isinstance(value, str):
        return decoded(value)
    if isinstance(value, dict):
        return {name: _decoded(item) for name, item in value.items()}
    if isinstance(value, list | tuple):
        return [_decoded(item) for item in value]
    return value
