import os
from contextlib import contextmanager

from sideeye.model.content import Content
from sideeye.model.options import Limits
from sideeye.model.tree import Tree
from sideeye.state.site.site import Site
from sideeye.state.store.store import Store
from sideeye.workers.pool import open_pool
from sideeye.workers.worker import worker_at
from tests.process.support import PATIENCE_S, launch


def _owned_by_us(tree):
    for _, inode, _ in tree.walk():
        tree = tree.edit(inode, uid=os.geteuid(), gid=os.getegid())
    return tree


BASE = _owned_by_us(Tree.from_files({b"value": b"", b"deep/other": b"other"}))


def world(number):
    return BASE.edit(BASE.find(b"value"), content=Content.of(b"%d" % number))


class Place:
    """A state with one file of the user's, and a work directory."""

    def __init__(self, directory):
        self.directory = directory
        self.state = directory / "state"
        self.scratch = directory / "scratch"
        self.scratch.mkdir()
        self.state.mkdir()
        (self.state / "users").write_text("mine")

    def is_untouched(self):
        return {path.name: path.read_text() for path in self.state.iterdir()} == {"users": "mine"}

    def launch(self, program, **fields):
        return launch(program, self.directory, state=str(self.state), **fields)

    def judge(self, worker, number, program, output=b"", timeout_s=PATIENCE_S, **fields):
        check = self.launch(program, **fields)
        return worker.judge(world(number), output, check, timeout_s=timeout_s)

    def pool(self, task, jobs=2, private_network=False):
        return open_pool(
            task,
            jobs=jobs,
            state=str(self.state),
            scratch=str(self.scratch),
            limits=Limits(),
            private_network=private_network,
        )

    @contextmanager
    def worker_at(self, private_network=False):
        with Store(str(self.directory / "store")) as store:
            site = Site(str(self.state), store, Limits())
            with worker_at(site, store, str(self.scratch), Limits(), private_network) as worker:
                yield worker

    def with_worker(self, way, use, private_network=False):
        """What `use(worker)` returns, at the real path or in a pool."""
        if way == "real path":
            with self.worker_at(private_network) as worker:
                return use(worker)
        with self.pool(lambda worker, _: use(worker), 1, private_network) as pool:
            return pool.on_each(None)[0]
