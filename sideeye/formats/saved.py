"""Save a finding in the work directory as a case, its evidence and its states; open them again."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import cached_property
from typing import TYPE_CHECKING

from msgspec import Struct
from msgspec.structs import replace

from sideeye.formats.case import dump_case, fingerprint, parse_case, read_case
from sideeye.formats.documents import dump_document, valid_unicode
from sideeye.formats.evidence import belongs_to, evidence_of, parse_evidence
from sideeye.formats.files import cause, open_regular, read_limited, require_within, shown_path
from sideeye.model.case import Case, Omission, SavedStates
from sideeye.model.define import AnyPath
from sideeye.model.evidence import Evidence, ExhibitName
from sideeye.model.finding import Finding
from sideeye.model.options import Limits
from sideeye.model.refusal import Reason, refuse
from sideeye.state.durable import sync_directory, write_file

if TYPE_CHECKING:
    # Imported where first needed: zipfile and the manifest's types would slow every replay.
    from sideeye.formats.archive import Archive

_CASE_NAME = re.compile(r"([0-9]{6,})\.json")


class Saved(Struct, frozen=True):
    case: str
    evidence: str


class Earlier(Struct, frozen=True):
    """A case that this run saved, and whose place the new one takes."""

    case: str
    is_same_world: bool


def save_finding(
    work: AnyPath,
    case: Case,
    finding: Finding,
    states: SavedStates,
    *,
    crash_points: int,
    checker_configured: bool,
    caveats: Iterable[str],
    replay: Callable[[str], str],
    exhibit: ExhibitName = "earliest",
    earlier: Earlier | None = None,
) -> Saved:
    """The case is written last, so one that exists has all it needs, whenever the power fails.

    The caller holds the work directory's lock. `replay` makes the command for the case's path.
    """
    work = os.fspath(work)
    try:
        case_id = os.path.basename(earlier.case).removesuffix(".json") if earlier else None
        if earlier and not earlier.is_same_world:
            remove_case(earlier.case)
        if not (case_id and earlier and os.path.exists(earlier.case)):
            case_id = _save_states(work, case, states, case_id)
        saved = Saved(f"{work}/cases/{case_id}.json", f"{work}/evidence/{case_id}.json")
        evidence = evidence_of(
            case,
            replace(finding, case=saved.case, evidence=saved.evidence, replay=replay(saved.case)),
            exhibit=exhibit,
            crash_points=crash_points,
            checker_configured=checker_configured,
            caveats=caveats,
        )
        write_file(saved.evidence, dump_document(valid_unicode(evidence)))
        write_file(saved.case, dump_case(case))
    except OSError as error:
        raise refuse(
            Reason.ENVIRONMENT,
            f"cannot save the case in {shown_path(work)}: {cause(error)}",
            "make room there, or choose another directory with --work",
        ) from error
    return saved


def remove_case(path: str) -> None:
    """The case goes first, so one that exists still has all it needs."""
    cases, name = os.path.split(path)
    states = os.path.join(os.path.dirname(cases), "states")
    with suppress(FileNotFoundError):
        os.unlink(path)
        sync_directory(cases)
        os.unlink(os.path.join(os.path.dirname(cases), "evidence", name))
        for each in os.listdir(states):
            if each.startswith(name.removesuffix("json")):
                os.unlink(os.path.join(states, each))


def _save_states(work: str, case: Case, states: SavedStates, case_id: str | None) -> str:
    """Returns the id that they were saved under."""
    from sideeye.formats.state_files import remove_orphans, write_states

    for name in ("cases", "evidence", "states"):
        os.makedirs(f"{work}/{name}", exist_ok=True)
    sync_directory(work)
    taken = {match[1] for match in map(_CASE_NAME.fullmatch, os.listdir(f"{work}/cases")) if match}
    last = max(taken, key=int, default=None)
    case_id = case_id or f"{int(last or 0) + 1:06d}"
    remove_orphans(f"{work}/states", taken)
    write_states(f"{work}/states/{case_id}.zip", case, states, last and f"{work}/states/{last}.zip")
    return case_id


@contextmanager
def open_saved(path: AnyPath, limits: Limits) -> Iterator[Opened]:
    """`path` is a case or a bundle. The trees can be read until the block ends."""
    with ExitStack() as files:
        yield Opened(os.fspath(path), limits, files)


def is_archive(path: AnyPath) -> bool:
    with open_regular(path, "case") as file:
        return file.read(2) == b"PK"


class Opened:
    """Beside a case file, evidence and states are read when first asked for, and may be refused
    then. They are None for a case that was copied away from them."""

    def __init__(self, path: str, limits: Limits, files: ExitStack) -> None:
        self._path = path
        self._limits = limits
        self._files = files
        self._bundle = self._open_bundle() if is_archive(path) else None
        self.is_bundle = self._bundle is not None
        # Building a bundle's trees is what checks its entries, so every reader does it.
        states = self.states if self.is_bundle else None
        self.omissions: tuple[Omission, ...] = states.omissions if states else ()
        self.case = (
            parse_case(_document(self._bundle, "case.json"), path)
            if self._bundle
            else read_case(path, limits)
        )

    @cached_property
    def evidence(self) -> Evidence | None:
        if self._bundle:
            subject = f"the evidence in {self._bundle.subject}"
            return parse_evidence(_document(self._bundle, "evidence.json"), subject)
        path = self._beside("evidence", ".json")
        if path is None:
            return None
        data = read_limited(path, "evidence", self._limits, "case_bytes")
        evidence = parse_evidence(data, f"the evidence {shown_path(path)}")
        return evidence if belongs_to(evidence, self.case) else None

    @cached_property
    def states(self) -> SavedStates | None:
        from sideeye.formats.archive import open_archive
        from sideeye.formats.states import read_states

        if self._bundle:
            return read_states(self._bundle)
        path = self._beside("states", ".zip")
        if path is None:
            return None
        archive = self._files.enter_context(open_archive(path, "states", self._limits))
        stored = archive.manifest.states
        if stored and stored.case_fingerprint != fingerprint(self.case):
            return None
        archive.verify()
        return read_states(archive)

    def _open_bundle(self) -> Archive:
        from sideeye.formats.archive import open_archive

        bundle = self._files.enter_context(open_archive(self._path, "bundle", self._limits))
        bundle.verify()
        return bundle

    def _beside(self, directory: str, suffix: str) -> str | None:
        cases, name = os.path.split(os.path.realpath(self._path))
        path = os.path.join(os.path.dirname(cases), directory, os.path.splitext(name)[0] + suffix)
        return path if os.path.exists(path) else None


def _document(bundle: Archive, name: str) -> bytes:
    subject = f"{name} in {bundle.subject}"
    require_within(bundle.member_size(name), subject, bundle.limits, "case_bytes")
    return bundle.member(name)
