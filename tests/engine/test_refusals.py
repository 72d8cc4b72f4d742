"""Each way to an empty PASS is refused before any world is run, beside a control that passes."""

import subprocess

import pytest

from sideeye import Limits
from sideeye.workers.pool import namespaces_unavailable
from tests.engine.project import BY_RENAME, IN_PLACE, OLD_OR_NEW, outcome, shell
from tests.support.cli import SIDEEYE, read_json, write_config
from tests.support.needs import need, need_program

SOUND = {"operation": BY_RENAME + "; echo saved", "marker": "saved", "check": OLD_OR_NEW}
SOUND |= {"view": "cat f", "builtin": True}
REFUSED = {
    "no crash point": ({"operation": "echo saved"}, "nothing_could_fail", "changed nothing"),
    "only failed calls": (
        {"operation": "mkdir f || echo saved"},
        "nothing_could_fail",
        "changed nothing",
    ),
    "only a new file": (
        {"operation": "echo x > g; echo saved", "check": None, "view": None},
        "nothing_could_fail",
        "only creates or removes g",
    ),
    "only scratch": (
        {"scratch": ["f"], "check": None, "view": None},
        "nothing_could_fail",
        "scratch",
    ),
    "no judge": ({"builtin": False, "check": None, "view": None}, "nothing_could_fail", "builtin"),
    "a check that accepts junk": ({"check": "test -e f"}, "checker_not_falsified", "junk"),
    "a check that junk kills": (
        {"check": OLD_OR_NEW + " || kill -SEGV $$"},
        "checker_not_falsified",
        "SIGSEGV",
    ),
    "a view that ignores the state": ({"view": "echo fine"}, "checker_not_falsified", "the same"),
    "a misspelt check": ({"check": ["grpe", "old"]}, "environment", "grpe"),
    "a misspelt word in a check": (
        {"check": "grpe old f"},
        "checker_rejects_initial_state",
        "grpe",
    ),
    "a check against the old": ({"check": "grep new f"}, "checker_rejects_initial_state", "before"),
    "a check against the new": ({"check": "grep old f"}, "baseline_violates_invariant", "after"),
    "a view that varies": ({"view": "cat f; echo $$"}, "view_not_repeatable", "two different"),
    "a marker never printed": ({"marker": "svaed"}, "marker_never_observed", "svaed"),
    "a failing operation": (
        {"operation": "echo no >&2; exit 4"},
        "recording_run_failed",
        "status 4",
    ),
    "a failing setup": ({"setup": "exit 5"}, "setup_failed", "status 5"),
    "a hung setup": ({"setup": "sleep 99", "setup_timeout_s": 0.2}, "setup_failed", "running"),
    "a hung operation": (
        {"operation": "sleep 99", "operation_timeout_s": 0.2},
        "child_timed_out",
        "operation",
    ),
    "a hung control": ({"view": "sleep 99", "check_timeout_s": 0.2}, "child_timed_out", "view"),
    "missing apparatus": ({"apparatus": ["env:NO_SUCH_NAME"]}, "environment", "NO_SUCH_NAME"),
    "a missing cwd": ({"cwd": "/no/such/place"}, "environment", "/no/such/place"),
    "too many ops": ({"limits": Limits(ops=1)}, "trace_too_large", "1"),
    "no jobs": ({"jobs": 0}, "define_invalid", "jobs"),
    "a shard alone": ({"shard": (1, 2)}, "define_invalid", "recording"),
    "an escaping scratch": ({"scratch": ["../x"]}, "define_invalid", "scratch"),
}


def test_the_control_passes(project):
    apparatus = ["env:PATH", "env:A=b", "note:a quiet machine"]
    report = project.explore(**SOUND, apparatus=apparatus, env={"A": "b"})
    assert outcome(report) == "PASS"
    assert report.apparatus_unchecked == ("note:a quiet machine",)


@pytest.mark.parametrize("name", REFUSED)
def test_refused(project, name):
    changes, reason, seen = REFUSED[name]
    report = project.explore(**SOUND | changes)
    assert outcome(report) == reason
    assert seen in report.message
    assert report.next_step
    assert (report.explored, report.exit_code in (2, 3)) == (0, True)
    assert not project.state.exists()


def test_a_marker_makes_a_new_file_something_that_could_fail(project):
    report = project.explore("echo x > g; echo saved; : > t; rm t", marker="saved")
    assert outcome(report) == "PASS"


def test_a_check_that_hangs_on_one_world_leaves_it_unjudged(project):
    check = f"test ! -e tmp || test -s tmp || sleep 99; {OLD_OR_NEW}"
    report = project.explore(BY_RENAME, check=check, world_timeout_s=1)
    assert outcome(report) == "child_timed_out"
    assert report.coverage[0].unjudged == 1


def test_a_failure_outranks_an_unjudged_world(project):
    check = f"test ! -e tmp || sleep 99; {OLD_OR_NEW}"
    report = project.explore(": > tmp; rm tmp; echo new > f", check=check, world_timeout_s=1)
    assert outcome(report) == "FAIL"
    assert report.coverage[0].unjudged == 1


@pytest.mark.parametrize("clock", ["date +%s", "stat -c %z f"])
def test_a_view_that_prints_a_time_never_fails_a_correct_program(project, clock):
    report = project.explore(f"sleep 1; {BY_RENAME}", view=f"cat f; {clock}", recordings=1)
    assert outcome(report) == "view_not_repeatable"


def test_a_check_kept_in_the_state_is_not_falsified_by_its_own_junk(project):
    setup = "echo old > f; echo 'exit 0' > check.sh"
    report = project.explore(IN_PLACE, setup=setup, check="sh check.sh", builtin=False)
    assert outcome(report) == "checker_not_falsified"


def test_oracle_verified_is_false_when_strace_disagrees(project):
    need_program("strace")
    tracer = "/proc/$(awk '/TracerPid/ {print $2}' /proc/$$/status)/comm"
    report = project.explore(
        f"{BY_RENAME}; if grep -q strace {tracer}; then : > g; fi", oracle="strace"
    )
    assert outcome(report) == "oracle_missed_operation"
    assert not report.oracle_verified


@pytest.mark.parametrize(("flags", "status"), [([], 2), (["--allow-unverified"], 0)])
def test_a_pass_without_the_kernel_witness_must_be_allowed(project, flags, status):
    need(namespaces_unavailable() is None, "user namespaces")
    no_inotify = 'echo 0 > /proc/sys/user/max_inotify_instances && exec "$@"'
    write_config(project.directory, shell(BY_RENAME))
    argv = ["unshare", "-Ur", "sh", "-c", no_inotify, "sh", *SIDEEYE, "explore", "--json", "r.json"]
    done = subprocess.run([*argv, *flags], cwd=project.directory, capture_output=True)
    report = read_json(project.directory / "r.json")
    assert (done.returncode, report["oracle_verified"]) == (status, False)
    assert report.get("unknown_reason") == ("completeness_not_verified" if status else None)
