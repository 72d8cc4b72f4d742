import itertools
import os
import signal
import time

import psutil
import pytest

from sideeye.model.options import Limits
from sideeye.model.refusal import Reason, Refused, refuse
from tests.process.support import DAEMON, PATIENCE_S, host, is_gone, pid_in
from tests.support.needs import need_program, need_root
from tests.workers.support import world

pytestmark = pytest.mark.usefixtures("namespaces")


@pytest.mark.parametrize("jobs", [1, 3])
def test_results_come_in_order_and_the_real_state_is_left_alone(place, jobs):
    def task(worker, number):
        return place.judge(worker, number, "cat state/value; rm -r state/*").stdout

    with place.pool(task, jobs) as pool:
        assert list(pool.map(range(40))) == [(n, b"%d" % n) for n in range(40)]
    assert place.is_untouched()


def test_workers_see_their_own_worlds_at_the_same_moment(place):
    def task(worker, n):
        meet = f"touch at{n}; until [ -e at{1 - n} ]; do sleep 0.01; done; cat state/value"
        return place.judge(worker, n, meet).stdout

    with place.pool(task) as pool:
        assert dict(pool.map([0, 1])) == {0: b"0", 1: b"1"}


def test_a_working_directory_in_the_state_leads_to_the_copy(place, monkeypatch):
    monkeypatch.chdir(place.state)

    def task(worker, _):
        outcome = place.judge(worker, 5, "cat value", cwd=str(place.state))
        return outcome.stdout, sorted(os.listdir())

    with place.pool(task, 1) as pool:
        assert pool.on_each(None) == [(b"5", ["deep", "value"])]


def test_the_copy_is_put_back_over_a_state_that_was_made_anew(place):
    with place.pool(lambda worker, n: place.judge(worker, n, "rm state/*e").succeeded, 1) as pool:
        (place.state / "users").rename(place.directory / "users")
        place.state.rmdir()
        place.state.mkdir()
        (place.directory / "users").rename(place.state / "users")
        assert pool.on_each(1) == [True]
    assert place.is_untouched()


def test_a_missing_state_is_shown_without_being_made(place):
    (place.directory / "neighbour").write_text("near")
    (place.directory / "link").symlink_to("neighbour")
    place.state = place.directory / "far/away"
    with place.pool(lambda worker, n: place.judge(worker, n, "cat far/away/value link")) as pool:
        assert [outcome.stdout for outcome in pool.on_each(3)] == [b"3near"] * 2
    assert not (place.directory / "far").exists()


def test_a_state_with_no_ancestor_is_refused(place):
    place.state = "/sideeye-no-such-directory/state"
    with pytest.raises(Refused, match="no part of"), place.pool(max):
        pass
    assert os.listdir(place.scratch) == []


def test_on_each_reaches_every_worker(place):
    with place.pool(lambda _worker, _item: os.getpid(), 3) as pool:
        assert len(set(pool.on_each(None))) == 3


def test_short_items_go_to_a_worker_in_runs(place):
    with place.pool(lambda _worker, _item: os.getpid()) as pool:
        pids = [pid for _, pid in pool.map(range(5000))]
    assert len(set(pids)) == 2
    assert len(list(itertools.groupby(pids))) < 500


def test_an_endless_input_can_be_abandoned_and_the_pool_used_again(place):
    with place.pool(lambda _worker, item: -item) as pool:
        endless = pool.map(itertools.count())
        assert list(itertools.islice(endless, 300)) == [(n, -n) for n in range(300)]
        assert list(pool.map([7, 8])) == [(7, -7), (8, -8)]
        assert pool.on_each(9) == [-9, -9]
        assert next(endless) == (300, -300)
        assert list(pool.map([])) == []


def test_input_is_not_read_far_beyond_an_item_that_is_stuck(place):
    source = itertools.count()
    with place.pool(lambda _worker, item: time.sleep(0.5) if item == 0 else None) as pool:
        next(pool.map(source))
    assert next(source) < 3000


def test_items_that_turn_slow_are_shared_out_again(place):
    def task(_worker, item):
        time.sleep(0.13 if item >= 1000 else 0)
        return os.getpid()

    with place.pool(task) as pool:
        pids = [pid for _, pid in pool.map(range(1006))]
    assert len(pids) == 1006
    assert len(set(pids[1000:])) == 2


def test_large_items_and_results_do_not_deadlock(place):
    items = [bytes([n]) * 1_000_000 for n in range(12)]
    with place.pool(lambda _worker, item: item) as pool:
        assert [result for _, result in pool.map(items)] == items


@pytest.mark.parametrize("error", [refuse(Reason.STORE_CORRUPTED, "a", "b"), KeyError("bug")])
def test_an_error_is_raised_after_the_results_before_it(place, error):
    def task(_worker, item):
        if item >= 100:
            raise error

    seen = []
    with place.pool(task) as pool:
        with pytest.raises(type(error)) as raised:
            seen.extend(item for item, _ in pool.map(itertools.count()))
        assert list(pool.map([1])) == [(1, None)]
    assert seen == list(range(100))
    assert raised.value.args == error.args


def test_a_worker_that_dies_is_a_refusal_from_then_on(place):
    def task(_worker, item):
        if item == 50:
            os.kill(os.getpid(), signal.SIGKILL)

    with place.pool(task) as pool:
        with pytest.raises(Refused, match="a worker was killed by SIGKILL"):
            list(pool.map(range(100)))
        with pytest.raises(Refused):
            list(pool.map([1]))


def test_leaving_the_pool_stops_a_check_that_is_under_way(place):
    def task(worker, item):
        return place.judge(worker, item, DAEMON + "sleep 600" if item else "true", timeout_s=600)

    with place.pool(task) as pool:
        next(pool.map([0, 1]))
        daemon = pid_in(place.directory / "daemon")
    assert is_gone(daemon)


@pytest.mark.parametrize("private_network", [False, True])
def test_nothing_survives_sigkill_of_the_hosts_group(tmp_path, private_network):
    code = f"""
        from tests.workers.support import Place
        place = Place(here)
        task = lambda worker, n: place.judge(worker, n, DAEMON + "sleep 600")
        with place.pool(task, private_network={private_network}) as pool:
            list(pool.map([0]))
    """
    with host(code, tmp_path) as process:
        daemon = pid_in(tmp_path / "daemon")
        family = [child.pid for child in psutil.Process(process.pid).children(recursive=True)]
        os.killpg(process.pid, signal.SIGKILL)
        assert daemon in family
        assert all(is_gone(pid, PATIENCE_S) for pid in family)


def test_operations_are_recorded_side_by_side(place):
    from sideeye.record.tracer import record

    def task(worker, number):
        tree = world(number)
        worker.site.show(tree, stable_order=True)
        operation = place.launch("cat state/value > state/copy", role="operation")
        recording = record(
            operation, worker.site, tree, worker.store, timeout_s=PATIENCE_S, limits=Limits()
        )
        check = place.launch("cat state/copy")
        copied = worker.judge(recording.final, b"", check, timeout_s=PATIENCE_S).stdout
        return copied, place.judge(worker, number, "ls state").stdout

    with place.pool(task) as pool:
        assert dict(pool.map(range(4))) == {n: (b"%d" % n, b"deep\nvalue\n") for n in range(4)}
    assert place.is_untouched()


def test_a_mount_that_a_check_makes_in_the_state_is_refused_and_left_alone(place):
    need_root()
    need_program("mount")
    outside = place.directory / "outside"
    outside.mkdir()
    (outside / "kept").write_text("kept")
    with place.pool(lambda worker, program: place.judge(worker, 1, program), 1) as pool:
        assert pool.on_each("mount --bind outside state/deep")[0].succeeded
        with pytest.raises(Refused, match="mount"):
            pool.on_each("true")
    assert (outside / "kept").read_text() == "kept"
