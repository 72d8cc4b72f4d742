"""Reports to render: an ordinary failure, and one with hostile text in every string field."""

from enum import Enum
from typing import Literal, get_args, get_origin, get_type_hints

from msgspec import Struct
from msgspec.structs import replace

from sideeye.diagnose.calls import describe_call
from sideeye.diagnose.consequence import consequences
from sideeye.diagnose.cures import truncated_then_written
from sideeye.model.evidence import CheckerResult, Evidence, EvidenceBoundary, Target
from sideeye.model.finding import (
    AddedSync,
    Boundary,
    CallSite,
    Finding,
    Frame,
    InjectedError,
    PowerCut,
    RecoveryResult,
)
from sideeye.model.refusal import Reason, Refusal
from sideeye.model.report import Coverage, Verdict, blank_report, refused_report
from sideeye.model.timeline import Timeline, WorldDetail
from tests.explain.script import Script

REPLAY = "sideeye replay '/srv/my app/.sideeye/cases/000001.json'"
HOSTILE = (
    "\x1b]0;x\x07\x1b[2J\r\n::error::forged\n\x00\x9b\u202e\udcff\uffff ```` | ]]> --> %0A,"
    "</script><img src=x onerror=document.title='run'><b>[link](x)</b> **bold** $data"
)

_SCRIPT = Script(notes=b"buy milk\n").truncate("notes").write("notes", b"pay rent\n")
_FRAMES = (
    Frame(file="/srv/app/main.py", line=3, function="<module>", text="save()"),
    Frame(file="/srv/app/store.py", line=12, function="save", text="path.write_text(text)"),
    Frame(file="/usr/lib/python3.11/pathlib.py", line=1079, function="write_text"),
)
_SITE = CallSite(program="python3 main.py", language="python", frames=_FRAMES)
CALLS = tuple(replace(describe_call(k, op), site=_SITE) for k, op in enumerate(_SCRIPT.ops, 1))


def left_at(point):
    trees = _SCRIPT.initial, _SCRIPT.tree, _SCRIPT.world(point).tree
    return consequences(*trees, is_scratch=lambda path: False)[0]


FINDING = Finding(
    crash_point=2,
    after=Boundary(op="open", path="/srv/app/state/notes"),
    before=Boundary(op="write", path="/srv/app/state/notes"),
    invariant="built-in atomicity (L0)",
    subject="notes",
    observed="notes is empty",
    replay=REPLAY,
    fault="crash",
    violation="hybrid",
    window=(2, 2),
    worlds=1,
    order=1,
    confirmation="real_kill",
    confirmation_detail="a real SIGKILL there left the same state",
    calls=CALLS,
    consequence=left_at(2),
    check_output="cannot parse notes\nline 1: unexpected end",
    diagnosis=truncated_then_written(b"notes", 1),
)
POWER_CUT = replace(
    FINDING,
    fault="power-loss",
    crash_point=3,
    window=(3, 3),
    after=FINDING.before,
    before=Boundary(op="(end)", path=""),
    power_cut=PowerCut(
        filesystem="ext4",
        lost=(replace(CALLS[1], lost="its data"),),
        survived=(),
        narrow=True,
        fix=(AddedSync(path=".", directory=True, after=CALLS[1]),),
        fix_outcome="confirmed",
    ),
)
DISK_FULL = replace(
    FINDING,
    fault="disk-full",
    hint="The program may recover by itself.",
    recovery=RecoveryResult(result="fail", command_exit=4),
    injected=InjectedError(
        error="ENOSPC",
        lasting=True,
        short_bytes=0,
        evicted=False,
        exit_code=1,
        signal=None,
        operation_output="No space left on device",
    ),
)


def judged(verdict, *findings):
    return replace(
        blank_report(verdict),
        crash_points=2,
        explored=3,
        violations=len(findings),
        oracle_verified=True,
        state="/srv/app/state",
        operation="python3 main.py",
        command_cwd="/srv/app",
        findings=findings,
        replay=REPLAY if findings else "-",
        not_tested=("power loss", "files outside the state"),
        coverage=(Coverage(fault="crash", worlds=3, failing=len(findings), unjudged=0, skipped=0),),
    )


def timeline(calls=CALLS, failing=((2, 2),)):
    whole = WorldDetail(
        fault="crash", point=1, observed=(), consequence=left_at(1), check_output="ok"
    )
    return Timeline(
        calls=calls,
        programs={0: "python3 main.py"},
        failing={"crash": failing},
        unjudged=(),
        worlds=(whole,),
    )


FAIL = judged(Verdict.FAIL, FINDING)
PASS = judged(Verdict.PASS)
TRUNCATION = tuple(
    replace(
        finding,
        id="3f9a1c07",
        harm=harm,
        case=f"cases/00000{number}.json",
        replay=f"sideeye replay cases/00000{number}.json",
    )
    for number, finding, harm in (
        (1, FINDING, "data-loss"),
        (2, POWER_CUT, "data-loss"),
        (3, DISK_FULL, "heals"),
    )
)
LOCKED = replace(
    FINDING,
    id="0badcafe",
    harm="stuck",
    observed="lock is left",
    symptom="another process holds the lock",
    calls=tuple(replace(call, site=CallSite(program="/bin/flock lock true")) for call in CALLS),
    check_output=None,
    diagnosis=None,
    replay="sideeye replay cases/000004.json",
)
SEVERAL = judged(Verdict.FAIL, *TRUNCATION[:2], LOCKED, TRUNCATION[2])
SET_ASIDE = {
    "accepted": tuple(replace(finding, accepted="a script mends it") for finding in TRUNCATION),
    "below_gate": (LOCKED,),
}
UNKNOWN = refused_report(Refusal(Reason.STATE_NOT_QUIESCENT, "db (pid 7) writes on", "stop it"))
SETUP_ERROR = refused_report(
    Refusal(Reason.SETUP_FAILED, "setup exited 2:\nno such file", "mend it")
)
EVIDENCE = Evidence(
    schema="sideeye/evidence",
    evidence_version=1,
    sideeye_version="2.0.0",
    contract_version=100,
    target=Target(operation="python3 main.py", state_root="/srv/app/state"),
    exhibit="earliest",
    crash_point=2,
    crash_points_total=2,
    boundary=EvidenceBoundary(
        after_op="open",
        after_path=FINDING.after.path,
        before_op="write",
        before_path=FINDING.before.path,
    ),
    invariant=FINDING.invariant,
    subject="notes",
    observed=FINDING.observed,
    consequence=FINDING.consequence,
    consequence_truncated=False,
    checker=CheckerResult(configured=True, failed=True, diagnostic="line 1: unexpected end"),
    replay=REPLAY,
    case="/srv/my app/.sideeye/cases/000001.json",
    recovery=RecoveryResult(result="not_configured"),
    caveats=("power loss was not tested",),
    finding=FINDING,
)


def poisoned(value):
    """The same document with HOSTILE at the end of every free-text field."""
    if isinstance(value, Struct):
        hints = get_type_hints(type(value))
        free = (name for name in value.__struct_fields__ if not _is_closed(hints[name]))
        return replace(value, **{name: poisoned(getattr(value, name)) for name in free})
    if isinstance(value, tuple):
        return tuple(map(poisoned, value))
    if isinstance(value, dict):
        return {key: poisoned(item) for key, item in value.items()}
    return value + HOSTILE if isinstance(value, str) and not isinstance(value, Enum) else value


def _is_closed(hint):
    return any(get_origin(option) is Literal for option in (hint, *get_args(hint)))


_TOLD = {"id": "3f9a1c07", "harm": "stuck", "symptom": "locked", "paths": ("notes", "index")}
_VARIED = judged(Verdict.FAIL, replace(FINDING, **_TOLD), replace(POWER_CUT, **_TOLD), DISK_FULL)
HOSTILE_RUNS = [
    (HOSTILE, poisoned(replace(report, warnings=("careful",), _timelines=(timeline(),))))
    for report in (_VARIED, replace(PASS, **SET_ASIDE), UNKNOWN, SETUP_ERROR)
]
