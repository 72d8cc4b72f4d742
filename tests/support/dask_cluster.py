"""A real Dask scheduler and workers, each a process of its own that listens on 127.0.0.1 only."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.process.support import ROOT, wait_until
from tests.support.needs import need_module

# HTTP listens even without a dashboard, by default on every interface.
LOOPBACK_ONLY = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]


class DaskCluster:
    """`address` is the scheduler's; `workers` are the Popen objects, to be killed at will."""

    def __init__(self, directory):
        self.directory = Path(directory)
        self.workers = []
        self.scheduler = None

    def __enter__(self):
        need_module("distributed")
        contact = self.directory / "scheduler.json"
        self.scheduler = self._start("scheduler", "--port", "0", "--scheduler-file", contact)
        try:
            wait_until(lambda: contact.exists() and contact.read_text().rstrip().endswith("}"))
        except BaseException:
            self.__exit__()
            raise
        self.address = json.loads(contact.read_text())["address"]
        return self

    def __exit__(self, *_):
        for process in (*self.workers, self.scheduler):
            process.kill()
            process.wait()

    def add_workers(self, count, threads=1, env=None):
        """Returns them once the scheduler knows them."""
        from distributed import Client

        first = len(self.workers)
        names = {f"worker{number}" for number in range(first, first + count)}
        options = ["--no-nanny", "--nthreads", str(threads), "--local-directory", self.directory]
        for name in sorted(names):
            self.workers.append(
                self._start("worker", self.address, "--name", name, *options, env=env)
            )
        with Client(self.address, set_as_default=False) as client:

            def present():
                return {each["name"] for each in client.scheduler_info(-1)["workers"].values()}

            wait_until(lambda: names <= present())
        return self.workers[first:]

    def _start(self, role, *arguments, env=None):
        with open(self.directory / f"{role}.log", "ab") as log:
            return subprocess.Popen(
                [sys.executable, "-m", f"distributed.cli.dask_{role}", *LOOPBACK_ONLY, *arguments],
                cwd=self.directory,
                env={**os.environ, "PYTHONPATH": str(ROOT), **(env or {})},
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
            )


@pytest.fixture
def dask_cluster(tmp_path_factory):
    """Two workers with one thread each."""
    with DaskCluster(tmp_path_factory.mktemp("dask")) as cluster:
        cluster.add_workers(2)
        yield cluster
