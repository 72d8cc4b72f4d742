"""Once an old file's bytes are nowhere, the new files that took its place are whole."""

import pytest

from tests.engine.project import outcome, python

DATA = "seq 300 > data"
PACK = "gzip -n < data > data.gz"


def explore(project, operation, setup=DATA, fault="power-loss", **keys):
    return project.explore(operation, setup=setup, fault=fault, recordings=1, **keys)


@pytest.mark.parametrize(
    "operation",
    [
        f"{PACK}; rm data",
        "gzip -n < data > archive; rm data",
        "tar cf archive data; rm data",
        "tar czf archive data; rm data",
        "{ printf '\\050\\265\\057\\375'; echo packed by zstd; } > archive; rm data",
        "tr '\\n' , < data > merged.csv; rm data",
        "base64 data > data.txt; rm data",
        "gzip -n < data > tmp; mv tmp data.gz; rm data",
    ],
)
def test_an_unsynced_successor_is_lost_in_a_power_cut(project, operation):
    finding = explore(project, operation).findings[0]
    assert (finding.violation, finding.subject) == ("lost", "data")
    assert finding.diagnosis.name == "removed_before_replacement"
    assert finding.diagnosis.explanation.endswith("is synced.")
    assert outcome(project.replay(finding.case, stored=True)) == "FAIL"


def test_the_advised_syncs_come_before_the_removal(project):
    report = explore(project, f"{PACK}; rm data; sync . data.gz", durable=True)
    cut = report.findings[0].power_cut
    assert cut.fix_outcome == "confirmed"
    assert "data.gz" in {sync.path for sync in cut.fix}
    assert {sync.after.op for sync in cut.fix} == {"write"}


def test_a_removal_before_the_last_write_fails_in_a_crash(project):
    report = explore(project, "exec 3< data 4> data.gz; rm data; gzip -n <&3 >&4", fault="crash")
    assert report.findings[0].observed == "data is gone, and data.gz is empty"
    assert report.findings[0].diagnosis.name == "removed_before_replacement"


def test_a_removal_after_an_ignored_error_fails(project):
    report = explore(project, f"{PACK} || true; rm data", fault="disk-full")
    assert report.findings[0].violation == "lost"


@pytest.mark.parametrize(
    "operation",
    [
        f"{PACK}; sync data.gz .; rm data",
        "gzip -n < data > tmp; sync tmp .; rm data; mv tmp data.gz",
        f"{PACK}; sync data.gz .; rm data; echo more | gzip -n >> data.gz",
    ],
)
def test_a_synced_successor_passes(project, operation):
    assert outcome(explore(project, operation)) == "PASS"


def test_each_old_file_answers_for_its_own_successor(project):
    operation = "for f in a b; do gzip -n < $f > $f.gz; done; sync b.gz .; rm b; sync a.gz; rm a"
    assert outcome(explore(project, operation, "seq 50 > a; seq 60 > b")) == "PASS"


def test_a_copy_that_is_left_keeps_the_bytes(project):
    assert outcome(explore(project, f"{PACK}; rm data", f"{DATA}; cp data copy")) == "PASS"


@pytest.mark.parametrize(
    "operation",
    [
        "echo removing data > log; rm data",
        "echo started > notes; rm data; echo ended >> notes",
        "echo ok > data.done; rm data",
        "rm data; seq 9 | gzip -n > cache",
        "echo unrelated | gzip -n > cache; rm data",
        "head -c 9999 /dev/zero > index.bin; rm data",
    ],
)
def test_a_file_that_is_no_successor_is_not_judged(project, operation):
    assert outcome(explore(project, operation)) == "nothing_could_fail"


@pytest.mark.parametrize(("row", "verdict"), [("open('notes').read()", "FAIL"), ("'a b'", "PASS")])
def test_a_new_database_is_the_successor_of_what_it_took_in(project, row, verdict):
    operation = python(
        "import sqlite3; db = sqlite3.connect('store', isolation_level=None)\n"
        "db.executescript('PRAGMA synchronous = OFF; PRAGMA journal_mode = OFF')\n"
        f"db.execute('CREATE TABLE t AS SELECT ?, ?', {row}.split())\n"
        "db.close(); os.unlink('notes'); open('f', 'a').write('more')"
    )
    assert outcome(explore(project, operation, "echo buy milk > notes; echo 1 > f")) == verdict


@pytest.mark.parametrize("name", ["data.enc", "data.$$"])
def test_output_that_varies_passes_in_live_worlds(project, name):
    operation = f"head -c 999 /dev/urandom > {name}; rm data; echo done > log"
    assert outcome(explore(project, operation, fault="disk-full")) == "PASS"


def test_a_saved_world_is_not_held_to_a_file_that_came_after_the_removal(project):
    operation, check = "rm data; seq 9 | gzip -n > cache", "grep -q 1 f; test -e data -o -s cache"
    setup = f"{DATA}; echo 1 > f"
    case = explore(project, operation, setup, "crash", check=check).findings[0].case
    assert outcome(project.replay(case, operation, check="grep -q 1 f", stored=True)) == "PASS"


def test_the_next_run_does_not_make_a_lost_conversion_look_healed(project):
    operation = f"if test -e data; then {PACK}; rm data; fi"
    finding = explore(project, operation, rerun=True).findings[0]
    assert (finding.violation, finding.harm) == ("lost", "data-loss")
