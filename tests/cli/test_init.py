"""`sideeye init` writes a config that gives the right verdict straight away."""

import os

import pytest
import tomli

from tests.support.cli import files_in, sideeye
from tests.support.needs import need_program


@pytest.fixture
def home(tmp_path, monkeypatch):
    (tmp_path / "home").mkdir()
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    monkeypatch.delenv("XDG_CONFIG_HOME", raising=False)
    return tmp_path / "home"


@pytest.fixture
def project(tmp_path, home):
    path = tmp_path / "my project"
    (path / "data").mkdir(parents=True)
    (path / "data/notes").write_text("old\n")
    return path


def init(project, *words):
    run = sideeye("init", *words, cwd=project)
    assert run.returncode == 0, run.stderr
    assert run.stdout.startswith("Running this once, for real")
    return tomli.loads((project / "sideeye.toml").read_text())


def explored(project, *flags):
    return sideeye("explore", *flags, cwd=project).stdout.split()[0]


def test_an_edit_that_has_nothing_to_do_twice_is_explored_from_the_old_file(project):
    script = 'grep -q old data/notes && echo "new é" > data/notes'
    config = init(project, "--", "sh", "-c", script)
    assert config["world"]["state"] == "./data"
    assert config["define"]["operation"] == ["sh", "-c", script]
    assert explored(project) == "FAIL"
    assert files_in(project / "data") == {"notes": "new é\n".encode()}


def test_a_command_that_consumes_its_input_gets_it_back(project):
    need_program("gzip")
    init(project, "--", "gzip", "data/notes")
    check = 'check = ["sh", "-c", "grep -q old data/notes || gzip -t data/notes.gz"]'
    config = project / "sideeye.toml"
    config.write_text(config.read_text().replace("[define]", f"[define]\n{check}"))
    assert explored(project, "--no-rerun") == "PASS"
    assert list(files_in(project / "data")) == ["notes.gz"]


def test_the_old_files_keep_their_modes_and_times_and_directories_come_back(project):
    (project / "data/sub").mkdir()
    (project / "data/sub/link").symlink_to("../notes")
    (project / "data/notes").chmod(0o640)
    os.utime(project / "data/notes", (1000, 1000))
    as_before = '[ "$(stat -Lc %a.%Y data/sub/link)" = 640.1000 ]'
    init(project, "--", "sh", "-c", f"{as_before} && mv data/sub data/moved && : > data/notes")
    assert explored(project, "--no-rerun") == "PASS"


def test_files_beside_the_config_make_the_project_the_state(project):
    (project / "it's here").write_text("old\n")
    config = init(project, "--", "sed", "-i", "s/old/new/", "it's here")
    assert config["world"]["state"] == "."
    assert explored(project) == "PASS"


def test_data_wins_over_a_cache_and_the_cache_is_named(project, home):
    data, cache = home / ".local/share/app", home / ".cache/app"
    data.mkdir(parents=True)
    cache.mkdir(parents=True)
    (data / "db").write_text("0\n")
    script = "echo 1$(cat ~/.local/share/app/db) > ~/.local/share/app/db; touch ~/.cache/app/a b"
    config = init(project, "--", "sh", "-c", script.replace(" b", " ~/.cache/app/b"))
    assert config["world"]["state"] == str(data)
    assert "setup" not in config["define"]
    text = (project / "sideeye.toml").read_text()
    assert str(cache / "a") in text and "add a setup" in " ".join(text.replace("#", "").split())
    assert explored(project) == "FAIL"


def test_a_dotfile_in_the_home_is_explored_in_a_home_of_its_own(project, home):
    (home / ".apprc").write_text("0\n")
    config = init(project, "--", "sh", "-c", "echo 1$(cat ~/.apprc) > ~/.apprc")
    assert config["define"]["env"] == {"HOME": "${SIDEEYE_STATE_DIR}"}
    assert explored(project) == "FAIL"
    assert files_in(home) == {".apprc": b"10\n"}


def test_a_given_state_another_output_and_an_exit_status_are_kept(project):
    (project / "crash").mkdir()
    script = 'echo new > "$SIDEEYE_STATE_DIR/notes"; echo ran >> log; exit 4'
    words = ("--state", "data", "-o", "crash/a.toml", "--", "sh", "-c", script)
    run = sideeye("init", *words, cwd=project)
    assert run.stdout.splitlines()[-1] == "sideeye explore --config crash/a.toml"
    assert (project / "log").read_text() == "ran\n"
    assert sideeye("explore", "--config", "crash/a.toml", cwd=project).returncode == 1


def test_an_existing_config_is_kept_and_the_command_is_not_run(project):
    (project / "sideeye.toml").write_text("mine")
    run = sideeye("init", "--", "touch", "data/ran", cwd=project)
    assert (run.returncode, run.stdout) == (3, "")
    assert files_in(project) == {"sideeye.toml": b"mine", "data/notes": b"old\n"}


@pytest.mark.parametrize(
    ("words", "complaint"),
    [
        (["--", "sh", "-c", "echo no such note >&2; exit 1"], "no such note"),
        (["--", "./missing"], "does not exist"),
        (["--", "sh", "-c", "kill -9 $$"], "SIGKILL"),
        (["--operation-timeout", "0.1", "--", "sleep", "600"], "still running"),
        (["--", "touch", os.fsdecode(b"data/\xff")], "not UTF-8"),
        (["--", "touch", "HOME/named"], "cannot be a state"),
        ([], "after `--`"),
    ],
)
def test_a_command_that_gives_no_config_says_why(project, home, words, complaint):
    run = sideeye("init", *(word.replace("HOME", str(home)) for word in words), cwd=project)
    assert (run.returncode, files_in(project)) == (3, {"data/notes": b"old\n"})
    assert complaint in run.stderr


def test_a_command_that_may_have_failed_is_pointed_out_and_judged_by_its_next_run(project):
    script = "echo x > data/new; echo no such flag >&2; exit 2"
    said = " ".join(sideeye("init", "--", "sh", "-c", script, cwd=project).stdout.split())
    assert "it said: no such flag" in said
    assert "rerun = true" in (project / "sideeye.toml").read_text()
    assert explored(project) == "PASS"


def test_a_database_with_a_journal_is_told_to_get_a_view(project):
    need_program("sqlite3")
    run = sideeye("init", "--", "sqlite3", "data/db", "CREATE TABLE t(x)", cwd=project)
    assert "keeps a journal (db-journal)" in " ".join(run.stdout.split())
