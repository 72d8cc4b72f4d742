from errno import EIO, ENOSPC

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.structs import replace

from sideeye.diagnose.calls import describe_call
from sideeye.diagnose.diagnosis import Diagnoser
from sideeye.faults.power_loss.exploration import PowerLoss
from sideeye.judge.files.rules import FileRules
from sideeye.model.op import OpKind
from sideeye.model.tree import Kind, Tree
from sideeye.model.violation import Rule, Violation
from sideeye.model.world import LostCall
from tests.explain.script import Script

CHECK = Violation(Rule.CHECKER, None, "the check exited with status 1")
NEW = Tree.from_files({b"f": b"new!"})


def broken(rule, path="f"):
    return Violation(rule, path.encode(), "")


def diagnose(script, violation, point=None, *, lost=(), claimed=False, expected=None, **options):
    world = script.world(point, lost, ended=options.pop("ended", False))
    return Diagnoser(script.recording(), **options).diagnose(
        world,
        [violation],
        claimed=claimed,
        lost=[LostCall(number) for number in lost],
        expected_final=expected,
    )


def name(*arguments, **options):
    diagnosis = diagnose(*arguments, **options)
    return diagnosis and diagnosis.name


@pytest.mark.parametrize("violation", [broken(Rule.HYBRID), CHECK])
def test_the_whole_window_of_a_rewrite_has_one_diagnosis(violation):
    script = Script(f=b"old").truncate("f").write("f", b"ne").write("f", b"w")
    first, second = (diagnose(script, violation, point) for point in (2, 3))
    assert first == second
    assert first.name == "truncated_then_written"
    assert "f is truncated (call 1)" in first.explanation


def test_a_whole_version_between_two_rewrites_has_no_diagnosis():
    script = Script(f=b"old").truncate("f").write("f", b"mid").truncate("f").write("f", b"new")
    assert name(script, broken(Rule.HYBRID), 3) is None
    assert name(script, CHECK, 3) is None


def test_a_version_between_two_renames_has_no_diagnosis():
    script = Script(f=b"old").replace("f", b"mid").replace("f", b"new")
    assert name(script, broken(Rule.HYBRID), 4) is None


def test_a_scratch_file_is_not_blamed_for_a_failing_check():
    script = Script(log=b"old").truncate("log").write("log", b"new")
    assert name(script, CHECK, 2) == "truncated_then_written"
    assert name(script, CHECK, 2, is_scratch=lambda path: path == b"log") is None


@pytest.mark.parametrize("violation", [broken(Rule.HYBRID), CHECK])
def test_overwriting_then_cutting_the_tail_is_in_place(violation):
    script = Script(f=b"oldest").write("f", b"new", at=0).truncate("f", 3)
    assert name(script, violation, 2) == "overwritten_in_place"


def test_a_check_that_fails_between_two_synced_updates_is_not_blamed_on_overwriting():
    script = Script(f=b"aa").write("f", b"b", at=0).fsync("f").write("f", b"b", at=1)
    assert name(script, CHECK, 3) is None


def test_a_torn_append_has_no_diagnosis():
    script = Script(f=b"one\n").write("f", b"tw").write("f", b"o\n")
    assert name(script, CHECK, 2) is None


def test_moving_aside_and_writing_anew_is_one_cause():
    script = Script(f=b"old").rename("f", "f~").create("f").write("f", b"new")
    missing = diagnose(script, broken(Rule.MISSING), 2)
    assert missing == diagnose(script, broken(Rule.HYBRID), 3) == diagnose(script, CHECK, 2)
    assert missing.name == "removed_before_replacement"
    assert "moved to f~" in missing.explanation


def test_a_directory_moved_aside_is_cured_by_an_exchange():
    script = Script(d__f=b"old", e__f=b"new").rename("d", "old").rename("e", "d")
    assert "RENAME_EXCHANGE" in diagnose(script, broken(Rule.MISSING, "d/f"), 2).cure


def test_bytes_removed_before_their_copy_exists():
    script = Script(f=b"data").unlink("f").create("g").write("g", b"data")
    assert "only then remove f" in diagnose(script, broken(Rule.LOST), 2).cure


def test_two_whole_files_out_of_step():
    script = Script(a=b"1", b=b"1").replace("a", b"2").replace("b", b"2")
    names = [name(script, CHECK, point) for point in range(1, 8)]
    assert names == [None] * 3 + ["several_files_one_by_one"] * 3 + [None]
    assert "reached a and not yet b" in diagnose(script, CHECK, 5).explanation


def test_new_objects_before_the_reference_are_the_safe_order():
    script = Script(ref=b"1").replace("object", b"x").replace("ref", b"2")
    assert name(script, CHECK, 5) is None


def test_files_are_not_out_of_step_while_one_is_half_appended():
    script = Script(a=b"1", log=b"1\n").replace("a", b"2").write("log", b"2").write("log", b"\n")
    assert name(script, CHECK, 4) == "several_files_one_by_one"
    assert name(script, CHECK, 5) is None


def test_success_before_the_rename_names_that_call():
    script = Script(f=b"old").create("t").write("t", b"new").say(b"ok").rename("t", "f")
    diagnosis = diagnose(script, broken(Rule.NOT_DURABLE), 3, claimed=True)
    assert diagnosis.name == "success_claimed_too_early"
    assert "before call 3" in diagnosis.explanation
    assert name(script, CHECK, 3, claimed=True) is None


@pytest.mark.parametrize("violation", [broken(Rule.HYBRID), broken(Rule.NOT_DURABLE), CHECK])
def test_a_lost_write_under_a_kept_rename(violation):
    script = Script(f=b"old").replace("f", b"new")
    assert name(script, violation, lost=[2], claimed=True) == "renamed_before_sync"


def test_a_file_in_a_renamed_directory_needs_its_sync_too():
    script = Script().create("t", Kind.DIRECTORY).create("t/f").write("t/f", b"x").rename("t", "d")
    assert name(script, CHECK, lost=[3]) == "renamed_before_sync"


def test_a_lost_rename_of_a_synced_file_is_an_early_claim():
    script = Script(f=b"old").create("t").write("t", b"new").fsync("t").rename("t", "f").say(b"ok")
    for violation in (broken(Rule.NOT_DURABLE), CHECK):
        diagnosis = diagnose(script, violation, lost=[4], claimed=True)
        assert diagnosis.name == "success_claimed_too_early"
        assert "fsync" in diagnosis.cure
    assert name(script, CHECK, lost=[4]) is None


def test_a_write_after_the_rename_is_not_cured_by_a_sync_before_it():
    script = Script(f=b"old").replace("f", b"ne").write("f", b"w")
    assert name(script, broken(Rule.HYBRID), lost=[4]) is None


def test_a_database_that_loses_a_page_is_not_told_to_stop_overwriting():
    script = Script(db=b"aa").write("db", b"b", at=0).write("db", b"b", at=1)
    assert name(script, CHECK, lost=[1], claimed=True) is None


def test_publishing_after_a_failed_write():
    script = Script(f=b"old").create("t").fail(OpKind.WRITE, "t", ENOSPC).rename("t", "f")
    diagnosis = diagnose(script, broken(Rule.HYBRID), expected=NEW)
    assert diagnosis.name == "error_ignored"
    assert "ENOSPC" in diagnosis.explanation


def test_publishing_after_a_short_write():
    script = Script(f=b"old").create("t").write("t", b"ne", injected=True).rename("t", "f")
    assert "only part" in diagnose(script, CHECK, expected=NEW).explanation


def test_success_after_a_failed_sync_warns_against_retrying():
    script = Script(f=b"old").fail(OpKind.FSYNC, "f", EIO).say(b"ok")
    diagnosis = diagnose(script, broken(Rule.NOT_DURABLE), expected=NEW, claimed=True, marker=b"ok")
    assert diagnosis.name == "error_ignored"
    assert "retry" in diagnosis.cure


def test_a_claim_made_before_the_error_did_not_ignore_it():
    script = Script(f=b"old").create("t").say(b"ok").fail(OpKind.WRITE, "t", ENOSPC).say(b"oops")
    found = name(script, broken(Rule.NOT_DURABLE), expected=NEW, claimed=True, marker=b"ok")
    assert found == "success_claimed_too_early"


def test_a_reported_error_after_a_truncation_blames_the_truncation():
    script = Script(f=b"old").truncate("f").fail(OpKind.WRITE, "f", ENOSPC)
    assert name(script, broken(Rule.HYBRID), expected=NEW) == "truncated_then_written"
    ignored = diagnose(script, broken(Rule.HYBRID), expected=NEW, claimed=True, ended=True)
    assert ignored.name == "error_ignored"
    assert "temporary file" in ignored.cure


def test_status_0_after_a_failed_write_ignores_it_even_with_no_claim_declared():
    script = Script(f=b"old").truncate("f").fail(OpKind.WRITE, "f", ENOSPC)
    diagnosis = diagnose(script, broken(Rule.HYBRID), expected=NEW, ended=True)
    assert diagnosis.name == "error_ignored"
    assert "exits with status 0. Also: f is truncated" in diagnosis.explanation


def test_an_error_that_stops_the_program_between_two_files():
    script = Script(a=b"1", b=b"1").replace("a", b"2").fail(OpKind.OPEN, "tmp", ENOSPC)
    expected = Tree.from_files({b"a": b"2", b"b": b"2"})
    assert name(script, CHECK, expected=expected) == "several_files_one_by_one"


def test_an_answer_does_not_read_the_ops_again():
    class Counting(tuple):
        reads = 0

        def __getitem__(self, index):
            Counting.reads += 1
            return super().__getitem__(index)

        def __iter__(self):
            Counting.reads += len(self)
            return super().__iter__()

    script = Script(f=b"old").truncate("f")
    for _ in range(2000):
        script.write("f", b"x")
    world = script.world(1000)
    diagnoser = Diagnoser(replace(script.recording(), ops=Counting(script.ops)))
    diagnoser.diagnose(world, [CHECK], claimed=False)
    Counting.reads = 0
    assert diagnoser.diagnose(world, [CHECK], claimed=False)
    assert Counting.reads < 10


def test_calls_say_what_they_did():
    script = Script(f=b"old").truncate("f").write("f", b"new").truncate("f", 1).create("g")
    script.rename("g", "f").fail(OpKind.WRITE, "f", ENOSPC).fsync("")
    calls = [describe_call(point, op) for point, op in enumerate(script.ops, 1)]
    assert [(c.op, c.path, c.new_path, c.detail, c.error) for c in calls] == [
        ("open", "f", None, "truncates", None),
        ("write", "f", None, "3 bytes at 0", None),
        ("truncate", "f", None, "to 1 byte", None),
        ("open", "g", None, "creates", None),
        ("rename", "g", "f", "", None),
        ("write", "f", None, "", "ENOSPC"),
        ("fsync", ".", None, "", None),
    ]


steps = st.lists(
    st.tuples(
        st.sampled_from(["rewrite", "append", "patch", "remove", "move", "replace", "sync"]),
        st.sampled_from("abc"),
        st.sampled_from("abc"),
    ),
    max_size=7,
)


def scripted(steps):
    """Every replacement is synced before its rename."""
    script = Script(a=b"old a", b=b"old b")
    for number, (step, path, other) in enumerate(steps):
        data = b"new %d" % number
        if step == "replace":
            script.create("tmp").write("tmp", data).fsync("tmp").rename("tmp", path)
        elif script.tree.find(path.encode()) is None:
            script.create(path).write(path, data).fsync(path)
        elif step == "rewrite":
            script.truncate(path).write(path, data)
        elif step == "append":
            script.write(path, data)
        elif step == "patch":
            script.write(path, data[:2], at=0).write(path, data[2:], at=2)
        elif step == "remove":
            script.unlink(path)
        elif step == "move" and other != path:
            script.fsync(path).rename(path, other)
        else:
            script.fsync(path)
    return script


@settings(max_examples=100, derandomize=True, deadline=None, database=None)
@given(steps)
def test_no_diagnosis_names_a_mistake_that_the_program_does_not_make(steps):
    script = scripted(steps)
    recording, made = script.recording(), {step for step, _, _ in steps}
    needs = {
        "truncated_then_written": {"rewrite"},
        "overwritten_in_place": {"patch"},
        "removed_before_replacement": {"remove", "move"},
        "several_files_one_by_one": made if len(recording.ops) > 1 else set(),
    }
    diagnoser = Diagnoser(recording)
    rules = FileRules(recording.initial, recording.final, lambda path: False)
    power_loss = PowerLoss(recording, "posix", False, None)
    for world in power_loss.worlds(60):
        lost = power_loss.lost_calls(world.id)
        violations = rules.violations(world.tree, claimed=False, at_claim=None) or [CHECK]
        found = diagnoser.diagnose(world, violations, claimed=False, lost=lost)
        assert found is None or needs.get(found.name, set()) & made, found
