import pytest
from msgspec.structs import replace

from sideeye.diagnose.side_effects import side_effects
from tests.explain.script import Script


@pytest.mark.parametrize("stays", [True, False], ids=["a backup", "a staged replacement"])
def test_a_public_file_over_a_private_one_warns_unless_it_is_a_backup(stays):
    script = Script(a=b"public", b=b"private").rename("a", "b")
    recording = (script.create("a") if stays else script).recording()
    initial = recording.initial.edit(recording.initial.find(b"b"), mode=0o600)
    warnings = list(side_effects(replace(recording, initial=initial)))
    assert warnings == ([] if stays else ["a successful run widens the mode of b (0600 to 0644)"])
