import os
import tempfile
import threading
from pathlib import Path

import pytest

import sideeye
from sideeye import Limits
from sideeye.render.text import report_text
from tests.engine.project import BY_RENAME, IN_PLACE, OLD_OR_NEW, appends, outcome, python, shell
from tests.support.needs import need, need_program


def test_the_public_api_is_small():
    names = {"Define", "Limits", "Options", "Report", "Verdict", "__version__", "explore", "replay"}
    assert set(sideeye.__all__) == names
    assert all(getattr(sideeye, name) for name in names)


def test_truncating_then_writing_fails_between_those_calls(project, capfd):
    report = project.explore(IN_PLACE)
    assert (outcome(report), report.exit_code) == ("FAIL", 1)
    first = report.earliest
    assert (first.crash_point, first.after.op, first.before.op) == (2, "open", "write")
    assert (first.subject, first.before.path) == ("f", str(project.state / "f"))
    assert (first.invariant, first.observed) == ("built-in atomicity (L0)", "f is empty")
    assert report.findings[0].confirmation == "real_kill"
    assert (report.crash_points, report.explored, report.violations) == (2, 3, 1)
    assert capfd.readouterr() == ("", "")


def test_replacing_by_rename_passes_and_says_what_was_not_tested(project):
    report = project.explore(BY_RENAME)
    assert (outcome(report), report.exit_code, report.oracle_verified) == ("PASS", 0, True)
    assert (report.way, report.recordings, report.l0_judged_paths) == ("model", 2, ("f",))
    assert any("power loss" in text for text in report.not_tested)


@pytest.mark.parametrize("operation", [IN_PLACE, BY_RENAME, "rm -r d; exit 9"])
def test_the_state_is_put_back_as_found(project, operation):
    (project.state / "d").mkdir(parents=True)
    kept = project.state / "d" / os.fsdecode(b"new\nline \xff")
    kept.write_bytes(b"mine")
    os.utime(kept, ns=(5, 7))
    project.explore(operation, check=OLD_OR_NEW + "; rm -r d")
    assert kept.stat().st_mtime_ns == 7
    assert kept.read_bytes() == b"mine"
    assert os.listdir(project.state) == ["d"]


def test_equal_worlds_are_judged_once(project):
    source = (
        "f = os.open('f', os.O_WRONLY)\nfor _ in range(30): os.pwrite(f, b'new', 0); os.fsync(f)"
    )
    runs = project.directory / "runs"
    report = project.explore(python(source), check=f"echo >> {runs}; {OLD_OR_NEW}", jobs=1)
    assert (outcome(report), report.crash_points) == ("PASS", 61)
    assert len(runs.read_text()) == 4  # Old, new, new with its times moved, and junk.


@pytest.mark.parametrize(
    ("operation", "verdict"),
    [
        ("echo new > tmp; echo saved; mv tmp f", "FAIL"),
        ("echo new > tmp; mv tmp f; echo saved; : > g; rm g", "PASS"),
    ],
)
def test_success_may_be_claimed_only_once_the_new_state_is_there(project, operation, verdict):
    report = project.explore(operation, marker="saved")
    assert outcome(report) == verdict
    assert [f.invariant for f in report.findings] in ([], ["the post-success invariant (L1)"])


TWO_FILES = "echo 1 > a; echo 1 > b"
ONE_BY_ONE = "echo 2 > t; mv t a; echo 2 > t; mv t b"


def test_a_view_sees_what_the_file_rules_cannot(project):
    assert outcome(project.explore(ONE_BY_ONE, setup=TWO_FILES)) == "PASS"
    report = project.explore(ONE_BY_ONE, setup=TWO_FILES, view="cat a b")
    assert outcome(report) == "FAIL"
    assert report.earliest.subject == "(named by the checker, not by path)"
    (finding,) = report.findings
    assert (finding.violation, finding.after.op, finding.before.op) == ("view", "rename", "open")


def test_a_check_may_repair_and_no_other_world_sees_it(project):
    check = "test ! -e repaired; : > repaired; test -s f || cp backup f; " + OLD_OR_NEW
    operation = "cat f > backup; echo new > f; rm backup"
    assert outcome(project.explore(operation, check=check, builtin=False)) == "PASS"
    report = project.explore(operation, check=check)
    assert outcome(report) == "FAIL"
    assert "builtin = false" in report.findings[0].hint


@pytest.mark.parametrize(
    ("step", "verdict"), [("echo $n; echo $n >> f", "FAIL"), ("echo $n >> f; echo $n", "PASS")]
)
def test_a_check_can_demand_every_acknowledged_write(project, step, verdict):
    check = 'grep -qx old f; for n in $(cat "$SIDEEYE_OUTPUT"); do grep -qx $n f; done'
    assert outcome(project.explore(f"for n in 1 2 3; do {step}; done", check=check)) == verdict


@pytest.mark.parametrize(
    ("operation", "verdict"), [("v=$(cat f); rm f; echo $v > g", "FAIL"), ("mv f g", "PASS")]
)
def test_bytes_that_change_their_name_must_always_be_somewhere(project, operation, verdict):
    report = project.explore(operation)
    assert outcome(report) == verdict
    assert [f.violation for f in report.findings] in ([], ["lost"])


def test_scratch_is_exempt_from_the_file_rules(project):
    keys = {"setup": "echo old > f; mkdir cache; echo 1 > cache/x"}
    operation = "echo 2 > cache/x; " + BY_RENAME
    assert outcome(project.explore(operation, **keys)) == "FAIL"
    assert outcome(project.explore(operation, scratch=["cache/"], **keys)) == "PASS"


def test_each_cause_is_a_finding_with_its_own_window_and_case(project):
    report = project.explore("{ echo 2; echo 3; } > a; echo 2 > b", setup=TWO_FILES)
    assert [(f.subject, f.window, f.worlds) for f in report.findings] == [
        ("a", (2, 3), 2),
        ("b", (5, 5), 1),
    ]
    assert len({f.case for f in report.findings}) == 2


def test_the_earliest_world_that_the_check_rejects_gets_its_own_case(project):
    check = '! grep -qa junk f || exit 1; test "$(cat f)" != half'
    report = project.explore("{ echo half; echo rest; } > f", check=check)
    assert (report.earliest.crash_point, report.checker_earliest.crash_point) == (2, 3)
    assert report.checker_earliest.invariant == "built-in atomicity, and the checker"
    assert report.checker_earliest.case != report.case


def test_env_stdin_and_expected_status_reach_the_operation(project):
    (project.directory / "answers").write_text("new\n")
    report = project.explore(
        'cat > "$HOME/tmp"; grep -q new tmp; mv tmp f; exit 7',
        env={"HOME": "${SIDEEYE_STATE_DIR}"},
        stdin=project.directory / "answers",
        expected_status=7,
    )
    assert outcome(report) == "PASS"


def test_commands_may_be_python_functions(project):
    report = project.explore(
        lambda state: (state / "f").write_text("new"),
        setup=lambda state: (state / "f").write_text("old"),
        view=lambda state: print((state / "f").read_text()),
    )
    assert outcome(report) == "FAIL"
    assert outcome(project.replay(report.case)) == "define_invalid"


def test_an_output_flood_is_capped_and_reported(project):
    report = project.explore(f"seq 9999; {BY_RENAME}", limits=Limits(output_bytes=100))
    assert outcome(report) == "PASS"
    assert any("capped at 100 bytes" in warning for warning in report.warnings)


def test_a_write_from_outside_the_run_is_refused_and_kept(project):
    wake, woken = project.directory / "wake", project.directory / "woken"
    for fifo in (wake, woken):
        os.mkfifo(fifo)

    def outsider():
        wake.read_text()
        (project.state / "theirs").write_text("not sideeye's")
        woken.write_text("\n")

    thread = threading.Thread(target=outsider, daemon=True)
    thread.start()
    report = project.explore(f"echo > {wake}; cat {woken}; {BY_RENAME}")
    assert outcome(report) == "state_changed_unaccounted"
    assert "theirs" in report.message
    copies = Path(os.environ["XDG_STATE_HOME"]).rglob("theirs")
    assert {copy.read_text() for copy in copies} == {"not sideeye's"}


def test_a_file_moved_in_from_outside_is_returned(project):
    incoming = project.directory / "incoming"
    incoming.write_text("new\n")
    report = project.explore(f"mv {incoming} f")
    assert (outcome(report), report.paths_attributed_to_rename) == ("PASS", 1)
    assert incoming.read_text() == "new\n"


def test_an_internal_error_is_neither_pass_nor_fail(project):
    def broken(progress):
        raise ZeroDivisionError("a bug")

    report = project.explore(appends(3), on_progress=broken)
    assert (outcome(report), report.exit_code) == ("internal", 3)
    assert "a bug" in report.message


def test_shell_syntax_in_a_string_is_warned_of(project):
    define = sideeye.Define(state=project.state, setup=shell("echo old > f"), operation="true > f")
    (warning,) = sideeye.explore(define, project.options()).define_warnings
    assert 'operation = ["sh", "-c", "true > f"]' in warning


def test_a_failure_stands_when_its_case_cannot_be_saved(project):
    report = project.explore(IN_PLACE, setup="echo old > f; : > ../.sideeye/cases")
    assert (outcome(report), report.case, report.replay) == ("FAIL", "(not saved)", "-")
    assert any("cannot save the case" in warning for warning in report.warnings)


@pytest.mark.parametrize(
    ("keys", "expected"),
    [({"oracle": "strace"}, "PASS"), ({"recorder": "strace"}, "unsupported_syscall_observed")],
)
def test_strace_never_runs_where_it_would_lose_a_file_moved_in(project, keys, expected):
    need_program("strace")
    incoming = project.directory / "incoming"
    incoming.write_text("mine\n")
    report = project.explore(f"mv {incoming} g; rm g; {BY_RENAME}", **keys)
    assert (outcome(report), report.oracle_operations_agreed) == (expected, None)
    assert incoming.read_text() == "mine\n"
    assert outcome(project.explore(BY_RENAME, **keys)) == "PASS"


def test_one_mistake_made_on_many_files_is_one_finding(project):
    loop = "for n in $(seq 30); do echo {} > f$n; done"
    (finding,) = project.explore(loop.format("new"), setup=loop.format("old")).findings
    assert (finding.subject, finding.worlds, finding.window) == ("f1", 30, (2, 60))
    assert finding.paths == tuple(f"f{n}" for n in range(1, 31))


@pytest.mark.parametrize(("journal", "hinted"), [("cp f journal", True), (":", False)])
def test_a_journal_beside_the_damage_suggests_a_view(project, journal, hinted):
    (finding,) = project.explore(f"{journal}; {IN_PLACE}; rm -f journal").findings
    assert ("--view" in (finding.hint or "")) == hinted


@pytest.mark.parametrize("source", ["tree/file", "tree"])
def test_a_file_moved_in_from_another_mount_is_returned(project, source):
    need(os.stat("/dev/shm").st_dev != project.directory.stat().st_dev, "a tmpfs at /dev/shm")
    with tempfile.TemporaryDirectory(dir="/dev/shm") as elsewhere:
        mine = Path(elsewhere, "tree", "file")
        mine.parent.mkdir()
        mine.write_text("the only copy")
        report = project.explore(f"mv {elsewhere}/{source} moved; {BY_RENAME}")
        assert mine.read_text() == "the only copy"
    assert outcome(report) == "PASS"


def test_a_denial_is_noted(project):
    report = project.explore(BY_RENAME, deny=["io_uring"])
    assert (outcome(report), report.denied) == ("PASS", ("io_uring",))
    assert "io_uring" in report_text(report, colour=False)
