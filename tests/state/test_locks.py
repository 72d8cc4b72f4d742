"""Two runs exclude each other however they reach the directory."""

import os
import subprocess
import sys

import pytest

from tests.state.helpers import assert_runs, fingerprint, other_run, refusal_of, shell

_SECOND_RUN = """
import sys
from tests.state.helpers import refusal_of
print(refusal_of(sys.argv[1], work=sys.argv[2]).message)
"""


@pytest.mark.parametrize("bound_first", [False, True])
@pytest.mark.parametrize(
    ("direct", "bound"), [("state", "state"), ("state", "state/sub"), ("state/sub", "state")]
)
def test_a_bind_mount_is_no_way_round(
    place, state, with_private_mounts, direct, bound, bound_first
):
    def scenario():
        shell(f"mkdir alias; mount --bind {bound} alias", place)
        first, second = (place / "alias", place / direct)[:: 1 if bound_first else -1]
        with other_run(first, work=str(place / "a")) as pid:
            message = refusal_of(second, work=str(place / "b")).message
        assert f"is in use by another run of sideeye: pid {pid} " in message

    (state / "sub/twin").unlink()
    before = fingerprint(state)
    with_private_mounts(scenario)
    assert fingerprint(state) == before


@pytest.mark.parametrize("script", ["true", "rm -rf state; mkdir state"], ids=["kept", "remade"])
def test_another_container_on_the_volume_is_refused(place, state, with_private_mounts, script):
    (place / "volume").mkdir()
    inside = 'mount --bind "$0/state" "$0/volume" && exec "$1" -c "$2" "$0/volume" "$0/b"'
    container = ["unshare", "-mpnf", "--mount-proc", "sh", "-c", inside, place, sys.executable]
    env = os.environ | {"XDG_STATE_HOME": str(place / "other"), "TMPDIR": "/var/tmp"}
    with other_run(state, lambda _: shell(script, place)) as pid:
        said = subprocess.check_output([*container, _SECOND_RUN], env=env, text=True)
    assert said.endswith(f"is in use by another run of sideeye: pid {pid} in another container\n")


def test_a_neighbour_through_a_bind_mount_runs(place, state, with_private_mounts):
    def scenario():
        shell("mkdir alias state-2; mount --bind state-2 alias", place)
        with other_run(state, work=str(place / "a")):
            assert_runs(place / "alias", work=str(place / "b"))

    with_private_mounts(scenario)
