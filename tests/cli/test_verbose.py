from tests.support.cli import sideeye, write_config


def test_verbose_tells_the_second_finding_in_full(tmp_path):
    setup = ["sh", "-c", "echo old > state/a; echo old > state/b"]
    operation = ["sh", "-c", "echo new > state/a; rm state/b; echo new > t; mv t state/b"]
    write_config(tmp_path, operation, setup=setup)
    short, whole = (sideeye("explore", *flags, cwd=tmp_path) for flags in ((), ("--verbose",)))
    assert (short.returncode, whole.returncode) == (1, 1)
    assert "Finding 2: " in short.stdout
    assert (short.stdout.count("---- crash"), whole.stdout.count("---- crash")) == (1, 2)
