"""`checkout` of a world that no case names."""

from tests.support.cli import BY_RENAME, files_in, sideeye, write_config


def test_a_crash_point_of_a_config_and_a_world_of_a_recording(tmp_path):
    config = write_config(tmp_path, BY_RENAME)
    done = sideeye("checkout", config, "point", "--point=3", cwd=tmp_path)
    assert files_in(tmp_path / "point") == {"f": b"old\n", "tmp": b"new\n"}, done.stderr
    assert not (tmp_path / "state" / "f").exists()

    assert sideeye("record", "-o", "run", cwd=tmp_path).returncode == 0
    sideeye("checkout", "run", "second", "--world=2", cwd=tmp_path)
    assert files_in(tmp_path / "second") == {"f": b"old\n", "tmp": b""}
    done = sideeye("checkout", "run", "none", "--world=999", "--fault=power-loss", cwd=tmp_path)
    assert done.returncode == 3 and "power-loss worlds" in done.stderr
    assert not (tmp_path / "none").exists()


def test_a_world_is_not_written_into_the_state(tmp_path):
    config = write_config(tmp_path, BY_RENAME)
    done = sideeye("checkout", config, "state/out", "--point=1", cwd=tmp_path)
    assert done.returncode == 3 and "inside the state" in done.stderr
