import ast
import os

import pytest

from sideeye.process.helper import Helper
from sideeye.workers import namespaces as private
from tests.process.support import output_as_nobody, output_of_host
from tests.support.needs import need_program, need_root

pytestmark = pytest.mark.usefixtures("namespaces")

# Each check starts its server, waits until the other's is up too, and only then reads back.
REDIS_SIDE_BY_SIDE = """
    from tests.workers.support import Place
    place = Place(here)
    def task(worker, n):
        return place.judge(worker, n, f'''
            redis-server --bind 127.0.0.1 --port 46379 --dir state --daemonize yes \\
                --pidfile "$PWD/state/pid" >/dev/null
            until redis-cli -p 46379 -x set key < state/value 2>&1 | grep -q OK; do sleep 0.01; done
            touch up{n}; until [ -e up{n ^ 1} ]; do sleep 0.01; done
            redis-cli -p 46379 get key
        ''').stdout
    with place.pool(task, private_network=True) as pool:
        values = [int(value) for _, value in pool.map([0, 1])]
    assert place.is_untouched()
    with place.worker_at(private_network=True) as worker:
        print([*values, int(task(worker, 0))])
"""


def test_redis_servers_share_a_fixed_port(tmp_path):
    need_program("redis-server", "redis-cli")
    assert output_of_host(REDIS_SIDE_BY_SIDE, tmp_path) == "[0, 1, 0]\n"


def test_redis_servers_share_a_fixed_port_for_an_ordinary_user():
    need_program("redis-server", "redis-cli")
    assert output_as_nobody(REDIS_SIDE_BY_SIDE) == "[0, 1, 0]\n"


def test_an_ordinary_user_keeps_its_id_and_gains_no_access():
    code = """
        from tests.workers.support import Place
        place = Place(here)
        def read_forbidden(state):
            (state / "value").chmod(0)
            (state / "value").read_text()
        def task(worker, _):
            denied = b"PermissionError" in place.judge(worker, 1, read_forbidden).stderr
            return denied, int(place.judge(worker, 1, "id -u").stdout) == uid
        uid = os.getuid()
        with place.pool(task, 1) as pool:
            print(pool.on_each(None), place.is_untouched())
    """
    assert output_as_nobody(code) == "[(True, True)] True\n"


def test_root_can_still_give_files_away(place):
    need_root()
    check = "chown 1234 state/value"
    assert place.with_worker("pool", lambda worker: place.judge(worker, 1, check)).succeeded


def test_a_workers_mount_does_not_spread_through_a_shared_mount(place):
    need_root()

    def with_shared_mounts(_):
        private.enter_mount_namespace()
        private.bind(str(place.directory), str(place.directory))
        shared = 1 << 20
        private.libc.call("mount", None, bytes(place.directory), None, shared, None)
        with place.pool(lambda worker, n: place.judge(worker, n, "true"), 1) as pool:
            pool.on_each(1)
            return os.listdir(place.state)

    with Helper("a host", lambda: with_shared_mounts) as helper:
        assert helper.call(None) == ["users"]


def test_where_namespaces_are_forbidden_only_the_real_path_works():
    code = """
        from sideeye.model.refusal import Refused
        from sideeye.linux import libc, processes
        from sideeye.workers import namespaces
        from tests.workers.support import Place

        # Inside a user namespace of our own, forbid any further one and give up its privileges.
        uid, gid = os.getuid(), os.getgid()
        libc.call("unshare", 0x10000000)
        Path("/proc/self/setgroups").write_text("deny")
        Path("/proc/self/uid_map").write_text(f"{uid} {uid} 1")
        Path("/proc/self/gid_map").write_text(f"{gid} {gid} 1")
        Path("/proc/sys/user/max_user_namespaces").write_text("0")
        libc.call("capset", (0x20080522).to_bytes(8, sys.byteorder), bytes(24))

        place = Place(here)
        def attempt(way, private_network):
            try:
                use = lambda worker: place.judge(worker, 1, "cat state/value").stdout
                return place.with_worker(way, use, private_network)
            except Refused as refused:
                return refused.refusal.message
        print([namespaces.namespaces_unavailable(), attempt("pool", False),
               attempt("real path", True), attempt("real path", False)])
    """
    why_not, pool, network, plain = ast.literal_eval(output_as_nobody(code))
    assert "mount namespace" in why_not and "mount namespace" in pool
    assert "private_network" in network
    assert plain == b"1"
