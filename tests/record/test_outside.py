"""What commands do outside the state: changes, arrivals and excursions."""

import os
import signal
import socket
import subprocess
import uuid
from contextlib import suppress

import pytest

from sideeye.model.options import Limits
from sideeye.model.refusal import Refused
from sideeye.record.excursion import excursion
from tests.record.bench import in_child
from tests.support.needs import need, need_program


def below(bench, paths):
    top = bytes(bench.top) + b"/"
    return {path.removeprefix(top).decode() for path in paths if path.startswith(top)}


def test_outside_changes(bench):
    for name in ("read", "opened", "appended", "removed", "moved", "chmodded"):
        (bench.top / name).write_text("old")
    recording = bench.record(
        "cat read > /dev/null; : >> opened; echo >> appended; rm removed; mv moved here; "
        "chmod 600 chmodded; : > created; mkdir __pycache__; : > __pycache__/x; : > state/in; "
        "rmdir absent || true"
    )
    expected = {"appended", "removed", "moved", "here", "chmodded", "created"}
    assert below(bench, recording.outside_changes) == expected
    assert len(recording.outside_changes) == len(expected)


class Arrivals(list):
    def __init__(self, bench):
        (bench.top / "inbox").mkdir()
        (bench.top / "inbox" / "mail").write_text("precious")
        self._bench = bench

    def __call__(self, path, tree, inode, _now_at):
        node = tree[inode]
        held = tree[node.entries[b"mail"]] if node.entries else node
        assert held.content.read() == b"precious"
        self.extend(below(self._bench, [path]))


@pytest.mark.parametrize(
    ("script", "origins"),
    [
        ("mv inbox/mail state; echo changed > state/mail", ["inbox/mail"]),
        ("mv inbox state/box", ["inbox"]),
        ("mv inbox work; mv work/mail work/new; mv work/new state", ["inbox/mail"]),
        ("mkdir new; : > new/made; mv inbox/mail new; mv new state", ["inbox/mail"]),
        ("ln inbox/mail state; rm inbox/mail", ["inbox/mail"]),
        ("ln inbox/mail state", []),
        (": > made; mv made state", []),
        (": > state/f; mv state/f out; mv out state/g", []),
    ],
)
def test_only_what_was_outside_before_the_run_has_arrived(bench, script, origins):
    arrivals = Arrivals(bench)
    bench.record(script, on_arrival=arrivals)
    assert arrivals == origins


def test_an_arrival_in_another_mount_namespace_has_its_path_in_ours(bench, tmp_path_factory):
    need_program("unshare", "mount")
    need(subprocess.call(["unshare", "-Urm", "true"]) == 0, "user namespaces")
    view, told = tmp_path_factory.mktemp("view"), []
    (bench.top / "inbox").mkdir()
    (bench.top / "inbox" / "letter").touch()
    (bench.top / "note").touch()
    script = f"mount --bind . {view}; cd {view}; : > made; mv made note inbox/letter state"
    bench.record(
        ["unshare", "-Urm", "sh", "-ec", script], on_arrival=lambda path, *_: told.append(path)
    )
    assert told == [bytes(bench.top / "note"), bytes(bench.top / "inbox" / "letter")]


def test_an_arrival_is_told_although_the_run_is_refused(bench):
    arrivals = Arrivals(bench)
    with pytest.raises(Refused):
        bench.trace("mv inbox/mail state/m; mv state gone", on_arrival=arrivals)
    assert arrivals == ["inbox/mail"]


def test_nothing_is_moved_in_before_it_has_been_told(bench):
    arrivals, interrupts = Arrivals(bench), [signal.SIGINT]

    def on_arrival(*arrival):
        if interrupts:
            signal.raise_signal(interrupts.pop())
        arrivals(*arrival)

    def check():
        signal.signal(signal.SIGINT, signal.default_int_handler)
        with pytest.raises(KeyboardInterrupt):
            bench.trace("mv inbox/mail state/m; sleep 600", on_arrival=on_arrival)
        assert arrivals == []
        assert (bench.state.parent / "inbox" / "mail").exists()

    in_child(check)


def trace_check(bench, program, **env):
    return excursion(bench.launch(program, "check", **env), timeout_s=120, limits=Limits())


def test_an_excursion_holds_what_was_named_and_what_was_changed(bench):
    (bench.top / "link").symlink_to("target")
    (bench.top / "output").touch()
    found = trace_check(
        bench,
        "test -e absent || cat link no/such/file || echo > scratch; echo > state/f; "
        "cat $SIDEEYE_OUTPUT /proc/self/stat > /dev/null; echo said; exit 3",
        SIDEEYE_OUTPUT=str(bench.top / "output"),
    )
    assert below(bench, found.named) == {"absent", "link", "target", "no/such/file", "scratch"}
    assert found.changed == {bytes(bench.top / "scratch")}
    assert not any(path.startswith((b"/proc/", b"/dev/")) for path in found.named)
    assert (found.outcome.exit_code, found.outcome.stdout, found.ports) == (3, b"said\n", set())


def test_an_excursion_holds_fixed_ports_only(bench):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]

        def check(_):
            socket.socket().bind(("127.0.0.1", 0))
            socket.socket(socket.AF_UNIX).bind(f"\0{uuid.uuid4()}")
            socket.socket(socket.AF_UNIX).bind("socket")
            with suppress(OSError):
                socket.socket().bind(("127.0.0.1", port))

        found = trace_check(bench, check)
    assert found.ports == {port, -1}
    assert found.changed == {os.fsencode(bench.top / "socket")}
