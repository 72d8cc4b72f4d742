"""`scratch` takes patterns, and an entry that names a path means that path."""

import pytest

from tests.engine.project import BY_RENAME, outcome


def explore(project, damaged, scratch, also="true"):
    setup = f"echo old > f; mkdir -p d/e; echo old > '{damaged}'; {also}"
    operation = f"{BY_RENAME}; echo new > '{damaged}'"
    return project.explore(operation, setup=setup, scratch=[scratch], recordings=1)


@pytest.mark.parametrize(
    "damaged, scratch, verdict",
    [
        ("a.log", "*.log", "PASS"),
        ("d/e/a.log", "**/*.log", "PASS"),
        ("d/e/a.log", "?/e", "PASS"),
        ("d/a.log", "*.log", "FAIL"),
        ("a[1]", "a[1]", "PASS"),
    ],
)
def test_what_an_entry_covers(project, damaged, scratch, verdict):
    assert outcome(explore(project, damaged, scratch)) == verdict


@pytest.mark.parametrize("entry", ["a[1]", "a*"])
def test_the_name_of_a_file_is_no_pattern(project, entry):
    assert outcome(explore(project, "a1", entry, f"touch '{entry}'")) == "FAIL"


def test_a_pattern_that_matches_nothing_is_a_warning(project):
    (warning,) = explore(project, "a.log", "*.lgo").warnings
    assert "*.lgo" in warning
    assert not explore(project, "a.log", "t?p").warnings
