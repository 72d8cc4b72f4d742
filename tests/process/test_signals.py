import signal

import pytest

from tests.process.support import output_of_host

SHOW = """
    from sideeye.process.signals import remember_original
    {before}
    remember_original()
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGPIPE):
        signal.signal(number, lambda *_: None)
    signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGUSR2])
    print(outcome_of(("grep", "^Sig[BI]", "/proc/self/status"), here).stdout.decode())
"""


def start_plain():
    for number in signal.valid_signals() - {signal.SIGKILL, signal.SIGSTOP}:
        signal.signal(number, signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_SETMASK, [])


def blocked_and_ignored(before, directory):
    words = output_of_host(SHOW.format(before=before), directory, preexec_fn=start_plain).split()
    return tuple(
        {number for number in signal.valid_signals() if int(mask, 16) >> (number - 1) & 1}
        for mask in words[1::2]
    )


def test_a_command_gets_neither_pythons_signal_state_nor_sideeyes(tmp_path):
    assert blocked_and_ignored("", tmp_path) == (set(), set())


@pytest.mark.parametrize("number", [signal.SIGHUP, signal.SIGCHLD])
def test_a_signal_ignored_at_start_is_ignored_in_a_command(tmp_path, number):
    before = f"signal.signal({int(number)}, signal.SIG_IGN)"
    assert blocked_and_ignored(before, tmp_path) == (set(), {number})


@pytest.mark.parametrize("number", [signal.SIGUSR1, signal.SIGCHLD])
def test_a_signal_blocked_at_start_is_blocked_in_a_command(tmp_path, number):
    before = f"signal.pthread_sigmask(signal.SIG_BLOCK, [{int(number)}])"
    assert blocked_and_ignored(before, tmp_path) == ({number}, set())


def test_a_function_runs_no_handler_of_the_host(tmp_path):
    code = """
        signal.signal(signal.SIGTERM, lambda *_: print("the host's handler"))
        print(outcome_of(lambda _: signal.raise_signal(signal.SIGTERM), here).signal)
    """
    assert output_of_host(code, tmp_path) == f"{int(signal.SIGTERM)}\n"
