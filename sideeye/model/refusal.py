"""Why a run ended without PASS or FAIL."""

from __future__ import annotations

from enum import Enum

from msgspec import Struct


class Reason(str, Enum):
    DEFINE_INVALID = "define_invalid"
    SETUP_FAILED = "setup_failed"
    ENVIRONMENT = "environment"
    PLATFORM_UNSUPPORTED = "platform_unsupported"
    INTERNAL = "internal"

    RECORDING_RUN_FAILED = "recording_run_failed"
    MARKER_NEVER_OBSERVED = "marker_never_observed"
    STATE_CHANGED_UNACCOUNTED = "state_changed_unaccounted"
    UNSUPPORTED_SYSCALL_OBSERVED = "unsupported_syscall_observed"
    UNRESOLVABLE_PATH = "unresolvable_path"
    STATE_NOT_QUIESCENT = "state_not_quiescent"
    COMPLETENESS_NOT_VERIFIED = "completeness_not_verified"
    ORACLE_MISSED_OPERATION = "oracle_missed_operation"
    ORACLE_SAW_PHANTOM = "oracle_saw_phantom"
    ORACLE_SAW_NOTHING = "oracle_saw_nothing"
    TRACE_TRUNCATED = "trace_truncated"
    TRACE_TOO_LARGE = "trace_too_large"
    KILL_DID_NOT_LAND = "kill_did_not_land"
    CHILD_TIMED_OUT = "child_timed_out"
    CHILD_WAIT_FAILED = "child_wait_failed"
    PARENT_EXITED = "parent_exited"
    STATE_FILE_TOO_LARGE = "state_file_too_large"
    STATE_TREE_TOO_LARGE = "state_tree_too_large"
    STATE_UNSNAPSHOTABLE = "state_unsnapshotable"
    STATE_REWRITE_FAILED = "state_rewrite_failed"
    STATE_INCOMPLETE = "state_incomplete"
    STORE_CORRUPTED = "store_corrupted"
    BASELINE_VIOLATES_INVARIANT = "baseline_violates_invariant"
    CHECKER_NOT_FALSIFIED = "checker_not_falsified"
    CHECKER_REJECTS_INITIAL_STATE = "checker_rejects_initial_state"
    CHECKER_NOT_REPEATABLE = "checker_not_repeatable"
    VIEW_NOT_REPEATABLE = "view_not_repeatable"
    NOTHING_COULD_FAIL = "nothing_could_fail"
    WORLDS_UNJUDGED = "worlds_unjudged"
    WORLDS_SKIPPED = "worlds_skipped"
    CASE_NO_LONGER_APPLIES = "case_no_longer_applies"

    @property
    def is_setup_error(self) -> bool:
        return self in _SETUP_ERRORS

    @property
    def ends_the_run(self) -> bool:
        """Nothing more can be run, so it is never set down to one world."""
        broken = (Reason.PARENT_EXITED, Reason.STORE_CORRUPTED, Reason.STATE_REWRITE_FAILED)
        return self.is_setup_error or self in broken


_SETUP_ERRORS = frozenset(
    {
        Reason.DEFINE_INVALID,
        Reason.SETUP_FAILED,
        Reason.ENVIRONMENT,
        Reason.PLATFORM_UNSUPPORTED,
        Reason.INTERNAL,
    }
)


class Refusal(Struct, frozen=True):
    reason: Reason
    message: str
    """What was seen: process, call, path."""
    next_step: str
    setup_exit_code: int | None = None
    setup_signal: int | None = None
    syscall: str | None = None
    """The call on which strace and the supervisor disagreed."""


class Refused(Exception):
    """Carries a refusal up to the pipeline, also out of a worker."""

    def __init__(self, refusal: Refusal) -> None:
        super().__init__(refusal)
        self.refusal = refusal

    def __str__(self) -> str:
        return f"{self.refusal.reason.value}: {self.refusal.message}"


def refuse(reason: Reason, message: str, next_step: str) -> Refused:
    return Refused(Refusal(reason, message, next_step))
