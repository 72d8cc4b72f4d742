"""Faults, calls and findings in words that need no knowledge of sideeye."""

from __future__ import annotations

from sideeye.model.define import Fault
from sideeye.model.finding import Boundary, Call, Entry, Exhibit, Finding, Frame, InjectedError
from sideeye.model.text import counted, shown

FAULT_NAMES: dict[Fault, str] = {
    "crash": "a crash",
    "power-loss": "a power cut",
    "disk-full": "a full disk",
    "io-error": "an I/O error",
}
_ERROR_MEANINGS = {"ENOSPC": "disk full", "EIO": "I/O error"}
_LIBRARY_PATHS = ("/usr/lib/", "/usr/local/lib/", "/usr/include/", "<", "../sysdeps/")
_LIBRARY_PARTS = (
    "/lib/python3",
    "/site-packages/",
    "/dist-packages/",
    "/sysdeps/",
    "/rustc/",
    "/deps/uv/",
)
_EMPTY_FILE = Entry(kind="file", size=0)
_SAID_WIDTH = 80


def headline(exhibit: Exhibit, state: str | None) -> str:
    """What broke and when, in one line."""
    harm = _harm(exhibit)
    # A colon brings in sizes or a check's own words, which the moment must not seem to continue.
    return shown(harm + (" - " if ": " in harm else " ") + _moment(exhibit, state))


def _harm(exhibit: Exhibit) -> str:
    if not isinstance(exhibit, Finding) or exhibit.violation not in ("view", "checker"):
        return exhibit.observed
    # A check names no path, and all that it said follows in the finding.
    ending, _, said = exhibit.observed.partition(": ")
    harm = ending if len(said) > _SAID_WIDTH and exhibit.check_output else exhibit.observed
    for item in exhibit.consequence:
        lasts = item.completed is not None and not item.declared_scratch
        if lasts and item.matches is None and item.crashed in (None, _EMPTY_FILE):
            return f"{item.path} is {entry_state(item.crashed, 'missing')} and {harm}"
    return harm


def _moment(exhibit: Exhibit, state: str | None) -> str:
    finding = exhibit if isinstance(exhibit, Finding) else None
    names = {call.point: call_name(call) for call in finding.calls} if finding else {}
    after = names.get(exhibit.crash_point - 1) or _boundary(exhibit.after, state)
    before = names.get(exhibit.crash_point) or _boundary(exhibit.before, state)
    if finding and finding.injected:
        return f"when {before} {_injection(finding.injected)}"
    event = f"after {FAULT_NAMES[finding.fault if finding else 'crash']}"
    if not after:
        return f"{event} before the first call" + (f", {before}" if before else "")
    if not before:
        return f"{event} that follows the last call, {after}"
    if after == before:
        return f"{event} between one {after} and the next"
    return f"{event} between {after} and {before}"


def _injection(injected: InjectedError) -> str:
    error = shown(injected.error)
    if injected.error in _ERROR_MEANINGS:
        error += f" ({_ERROR_MEANINGS[injected.error]})"
    if injected.short_bytes:
        return f"places only {counted(injected.short_bytes, 'byte')} before {error}"
    return f"fails with {error}"


def call_name(call: Call) -> str:
    return f"{shown(call.op)}({call_paths(call)})"


def call_paths(call: Call) -> str:
    return shown(call.path) + ("" if call.new_path is None else f" -> {shown(call.new_path)}")


def entry_state(entry: Entry | None, absent: str) -> str:
    if entry is None:
        return absent
    if entry.kind == "file":
        return counted(entry.size, "byte") if entry.size else "empty"
    return "a special file" if entry.kind == "other" else f"a {entry.kind}"


def window(finding: Finding) -> str:
    first, last = finding.window
    noun = "call" if finding.injected else "crash point"
    return f"{noun} {first:,}" if first == last else f"{noun}s {first:,} to {last:,}"


def is_library(frame: Frame) -> bool:
    return frame.file.startswith(_LIBRARY_PATHS) or any(p in frame.file for p in _LIBRARY_PARTS)


def guilty_calls(finding: Finding) -> list[Call]:
    """The calls on both sides of the fault, the likelier culprit first."""
    point = finding.crash_point
    near = {call.point: call for call in finding.calls}
    sides = [near[number] for number in (point - 1, point) if number in near]
    if finding.power_cut is not None and finding.power_cut.lost:
        first = finding.power_cut.lost[0]
        return [first, *(call for call in sides if first.point < call.point < point)]
    return sides[::-1] if finding.injected or finding.success_claimed else sides


def relative(path: str, directory: str | None) -> str:
    if directory and path == directory:
        return "."
    return path.removeprefix(directory.rstrip("/") + "/") if directory else path


def _boundary(boundary: Boundary, state: str | None) -> str:
    if boundary.op in ("(start)", "(end)"):
        return ""
    return shown(f"{boundary.op}({relative(boundary.path, state)})")
