"""A recording is of version 2 only if it needs to be, and such a one opens in every release.

`atomic.recording` is a real run on xfs. It reserves 32 KiB of a 16 KiB file of `o`, and overwrites
that with `n`, using RWF_ATOMIC and RWF_DSYNC. It is never made again.
"""

import json
import zipfile
from pathlib import Path

import pytest
from msgspec.structs import replace

import sideeye
from sideeye.engine.shards import record_to_file, saved_define
from sideeye.formats.recording import open_recordings
from sideeye.model.effects import Reserve
from tests.engine.project import outcome
from tests.formats.samples import LIMITS

FIXTURE = Path(__file__).parent / "fixtures/2.1.0/atomic.recording"


def version_of(path):
    with zipfile.ZipFile(path) as archive:
        return json.loads(archive.read("recording.json"))["recording_version"]


@pytest.mark.parametrize(
    ("operation", "version"),
    [("truncate -s 9 f", 1), ("fallocate -l 9 f", 2), ("echo new >> f; touch f", 2)],
)
def test_only_a_new_effect_raises_the_version(project, operation, version):
    path = project.directory / "saved.recording"
    record_to_file(*project.split(operation), path)
    assert version_of(path) == version


def test_the_fixture_keeps_its_reservation_and_its_write_whole(project):
    assert version_of(FIXTURE) == 2
    with open_recordings(FIXTURE, LIMITS) as saved:
        effects = [effect for op in saved.orders[0].ops for effect in op.effects]
    assert [effect.length for effect in effects if isinstance(effect, Reserve)] == [32768]

    define = replace(saved_define(FIXTURE, LIMITS), state=project.state, cwd=project.directory)
    report = sideeye.explore(define, project.options(recording=FIXTURE))
    assert (outcome(report), report.coverage[0].fault) == ("PASS", "power-loss")
