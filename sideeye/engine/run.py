"""One run of a pipeline: the state in custody, the commands, and the report so far."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from functools import cached_property
from typing import TYPE_CHECKING, TypeVar

from msgspec.structs import replace

from sideeye.engine.option_checks import check_options
from sideeye.judge.answers import Commands
from sideeye.model.command import Launch
from sideeye.model.define import AnyPath, Define
from sideeye.model.options import Options, Progress
from sideeye.model.refusal import Reason, Refusal, Refused, refuse
from sideeye.model.report import Observed, Report, Verdict, blank_report, refused_report
from sideeye.model.resolve import Plan, resolve
from sideeye.model.text import decoded, listed, pasteable, shown
from sideeye.model.tree import Tree
from sideeye.process.containment import contained_run
from sideeye.state.custody.hold import Custody, custody

if TYPE_CHECKING:
    from sideeye.workers.worker import Worker

Result = TypeVar("Result")
Document = TypeVar("Document", bound=Observed)
_ORACLE_OBJECTIONS = (
    Reason.STATE_CHANGED_UNACCOUNTED,
    Reason.ORACLE_MISSED_OPERATION,
    Reason.ORACLE_SAW_PHANTOM,
    Reason.ORACLE_SAW_NOTHING,
)


class Notes:
    """The report as far as it is known, so that a refusal at any step can still give it."""

    def __init__(self) -> None:
        self._report = blank_report(Verdict.UNKNOWN)
        self.not_tested: dict[str, None] = {}
        self.warnings: dict[str, None] = {}

    def set(self, **fields: object) -> None:
        self._report = replace(self._report, **fields)

    def untested(self, text: str) -> None:
        self.not_tested[text] = None

    def warn(self, text: str) -> None:
        self.warnings[text] = None

    def report(self) -> Report:
        judged_nothing = () if self._report.explored else self._report.not_tested
        return replace(
            self._report,
            not_tested=(*judged_nothing, *self.not_tested),
            warnings=tuple(self.warnings),
        )


class Run:
    initial: Tree
    """The state after setup, from which every run of the operation starts."""
    started_empty = False
    """The state was emptied before setup."""

    def __init__(
        self, plan: Plan, options: Options, notes: Notes, held: Custody, stack: ExitStack
    ) -> None:
        self.plan, self.options, self.notes, self.custody = plan, options, notes, held
        self.limits, self.site, self.store = options.limits, held.site, held.store
        self.state = held.state
        self.commands = declared_commands(plan, self.state)
        self._stack = stack

    def launch(self, key: str) -> Launch:
        return launch_of(self.plan, key, self.state)

    @cached_property
    def worker(self) -> Worker:
        """Judges one world at a time, at the real path."""
        from sideeye.workers.worker import worker_at

        private_network = self.plan.define.private_network
        return self.keep_open(
            worker_at(self.site, self.store, self.custody.scratch, self.limits, private_network)
        )

    def keep_open(self, resource: AbstractContextManager[Result]) -> Result:
        """Until the run ends."""
        return self._stack.enter_context(resource)

    def progress(self, stage: str, done: int = 0, total: int | None = None) -> None:
        if self.options.on_progress:
            self.options.on_progress(Progress(stage, done, total))


def launch_of(plan: Plan, key: str, state: str) -> Launch:
    declared = {
        name: value.replace("${SIDEEYE_STATE_DIR}", state)
        for name, value in plan.define.env.items()
    }
    ours = {"SIDEEYE_STATE_DIR": state, "TOY_STATE": state}
    stdin = plan.define.stdin if key == "operation" else None
    return Launch(
        role=key.replace("_", " "),
        program=plan.programs[key],
        state=state,
        cwd=plan.cwd,
        env={**os.environ, "PWD": plan.cwd, **declared, **ours},
        stdin=None if stdin is None else os.fspath(stdin),
    )


def declared_commands(plan: Plan, state: str) -> Commands:
    view, check = (
        launch_of(plan, key, state) if key in plan.programs else None for key in ("view", "check")
    )
    return Commands(view, check)


def reported(pipeline: Callable[[Notes], Document]) -> Document | Report:
    """Run a pipeline. A refusal, or a fault of sideeye's own, ends in a report as well."""
    notes = Notes()
    try:
        result = pipeline(notes)
        # Putting the state back comes after the verdict, and may have more to tell.
        return replace(result, warnings=tuple(dict.fromkeys((*result.warnings, *notes.warnings))))
    except Refused as refused:
        refusal = refused.refusal
        if refusal.reason in _ORACLE_OBJECTIONS:
            notes.set(oracle=f"objected: {refusal.reason.value}", oracle_verified=False)
    except OSError as error:
        where = f" on {shown(os.fsdecode(error.filename))}" if _names_file(error) else ""
        message = f"{error.strerror or error}{where} ({_origin(error)})"
        refusal = Refusal(Reason.ENVIRONMENT, message, "remove the cause and run again")
    except Exception as error:
        message = f"internal error: {type(error).__name__}: {shown(str(error))} ({_origin(error)})"
        refusal = Refusal(Reason.INTERNAL, message, "please report this, with the define")
    return refused_report(refusal, notes.report())


@contextmanager
def running(define: Define, options: Options, notes: Notes) -> Iterator[Run]:
    """Hold the state for a run, and put it back afterwards."""
    if not sys.platform.startswith("linux"):
        raise refuse(Reason.PLATFORM_UNSUPPORTED, "sideeye needs Linux", "run it on Linux")
    plan = resolve(define, os.getcwd())
    _note_define(plan, options, notes)
    check_options(options)
    with ExitStack() as stack:
        with before_recording():
            held = stack.enter_context(_custody(plan, options, notes))
        # Inside the custody: all that the run started is dead before the state is put back.
        stack.enter_context(contained_run())
        if options.stop_when_orphaned:
            from sideeye.process.orphan import stop_when_orphaned

            stack.enter_context(stop_when_orphaned())
        notes.set(state=decoded(held.state))
        yield Run(plan, options, notes, held, stack)


@contextmanager
def before_recording(*keeping: Reason) -> Iterator[None]:
    """Until something is recorded, trouble with the state is a SETUP ERROR."""
    try:
        yield
    except Refused as refused:
        reason = refused.refusal.reason
        if reason.is_setup_error or reason in (Reason.PARENT_EXITED, *keeping):
            raise
        raise Refused(replace(refused.refusal, reason=Reason.ENVIRONMENT)) from None


def describe_program(plan: Plan, key: str) -> str:
    program = plan.programs[key]
    if callable(program):
        return f"{getattr(program, '__qualname__', type(program).__name__)}()"
    return decoded(pasteable(program))


@contextmanager
def _custody(plan: Plan, options: Options, notes: Notes) -> Iterator[Custody]:
    def path(value: AnyPath | None) -> str | None:
        return None if value is None else os.path.abspath(value)

    held = None
    try:
        with custody(
            state=plan.state,
            work=path(options.work),
            project=path(options.project) or os.getcwd(),
            state_under=path(options.state_under),
            limits=options.limits,
            command_line=pasteable(sys.argv),
        ) as held:
            for warning in held.warnings:
                notes.warn(warning)
            yield held
    finally:
        for kept in held.kept if held else ():
            notes.warn(
                f"{listed(kept.paths)}, which sideeye did not write, is kept in {shown(kept.place)}"
            )


def _note_define(plan: Plan, options: Options, notes: Notes) -> None:
    define = plan.define
    notes.set(
        state=decoded(plan.state),
        operation=describe_program(plan, "operation"),
        expected_status=define.expected_status,
        command_cwd=decoded(plan.cwd),
        command_cwd_declared=plan.cwd_declared,
        scratch=tuple(map(decoded, define.scratch)),
        apparatus=tuple(map(decoded, define.apparatus)),
        apparatus_unchecked=tuple(decoded(a) for a in define.apparatus if a.startswith("note:")),
        define_warnings=plan.warnings,
        checker_declared="check" in plan.programs,
        recovery="declared; it runs only on a saved crash state" if define.recovery else None,
        oracle_witness="strace" if options.oracle else None,
        denied=tuple(options.deny),
    )


def _names_file(error: OSError) -> bool:
    return isinstance(error.filename, str | bytes)


def _origin(error: BaseException) -> str:
    import traceback

    frames = traceback.extract_tb(error.__traceback__)[-3:]
    return " < ".join(f"{os.path.basename(f.filename)}:{f.lineno}" for f in reversed(frames))
