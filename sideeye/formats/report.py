"""The JSON report and the preflight document."""

from __future__ import annotations

from typing import Any

import msgspec
from msgspec.structs import replace

from sideeye.formats.documents import converted, parse_document, refuse_later_version, valid_unicode
from sideeye.model.report import CONTRACT_VERSION, Preflight, Report

SCHEMAS = ("sideeye/report", "sideeye/preflight")
UNSAVED_FIELD = "_timelines"


def dump(document: Report | Preflight) -> bytes:
    return msgspec.json.format(msgspec.json.encode(to_builtins(document))) + b"\n"


def to_builtins(document: Report | Preflight) -> dict[str, Any]:
    """What a JSON parser makes of `dump(document)`."""
    if isinstance(document, Report):
        document = replace(document, _timelines=())
    fields = valid_unicode(document)
    leading = [name for name in ("schema", "verdict", "outcome") if name in fields]
    return {name: fields[name] for name in (*leading, *fields)}


def load(data: bytes, subject: str = "the report") -> Report | Preflight:
    """Unknown fields are ignored: a release may add some without a new contract version."""
    fields = parse_document(data, subject, *SCHEMAS)
    version = fields.get("contract_version")
    refuse_later_version(version, CONTRACT_VERSION, "contract_version", subject)
    fields.pop(UNSAVED_FIELD, None)
    if fields["schema"] == "sideeye/report":
        return converted(fields, Report, subject)
    return converted(fields, Preflight, subject)
