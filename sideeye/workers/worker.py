"""A worker: one directory that is moved from world to world, and the commands run on it."""

from __future__ import annotations

import os
from collections.abc import Collection, Iterator, Sequence
from contextlib import ExitStack, contextmanager

from msgspec.structs import replace

from sideeye.model.command import Excursion, Launch, Outcome
from sideeye.model.footprint import Observed
from sideeye.model.guard import Aftermath, Change, Guard, Trespass
from sideeye.model.options import Limits
from sideeye.model.tree import Tree
from sideeye.state.failures import unstorable
from sideeye.state.handles import fresh_name
from sideeye.state.site.scan import scan
from sideeye.state.site.site import Site
from sideeye.state.store.store import Store
from sideeye.workers import namespaces
from sideeye.workers.directory import private_directory
from sideeye.workers.output_file import OutputFile
from sideeye.workers.runners import Runner


class Worker:
    def __init__(
        self, site: Site, store: Store, state: str, output_file: OutputFile, runner: Runner
    ) -> None:
        self.site = site
        self.store = store
        self.state = state
        """The path at which commands see `site`."""
        self._output_file = output_file
        self._runner = runner
        self._watch_writes = False
        site.watch()

    def judge(self, tree: Tree, output: bytes, launch: Launch, *, timeout_s: float) -> Outcome:
        """Run a command on a world. Nothing that it does there reaches the next one."""
        self._show(tree, output)
        with self._undoing():
            return self._runner.run(
                self._with_output(launch), timeout_s, lambda: self._show(tree, output)
            )

    def excursion(
        self, tree: Tree, output: bytes, launch: Launch, *, timeout_s: float
    ) -> Excursion:
        """The same, traced. It is stopped before a move into the state, and begins again."""
        admitted: list[bytes] = []
        while True:
            self._show(tree, output)
            for path in admitted:
                self.site.admit(path, path)
            with self._undoing():
                answer = self._runner.excursion(self._with_output(launch), timeout_s, admitted)
            if isinstance(answer, Excursion):
                return answer
            admitted.append(answer.path)

    def observe(
        self, tree: Tree, output: bytes, launch: Launch, *, timeout_s: float
    ) -> Observed | None:
        """`judge`, with the run's footprint. If it has none, the run counts for nothing."""
        self._show(tree, output)
        with self._undoing():
            return self._runner.observe(self._with_output(launch), timeout_s)

    def run_guarded(
        self,
        tree: Tree,
        launches: Sequence[Launch],
        guard: Guard,
        *,
        timeout_s: float,
        limits: Limits,
        deny: Collection[str] = (),
        observed: bool = False,
    ) -> Aftermath | Trespass:
        """Run commands one after another on a world, in the machine's own network."""
        from sideeye.record.guard import run_guarded
        from sideeye.record.observer import Observer

        self._show(tree, b"", stable_order=True)
        outcomes: list[Outcome] = []
        observer = Observer(launches[0]) if observed else None
        for launch in launches:
            with self._undoing():
                result = run_guarded(
                    launch,
                    guard,
                    timeout_s=timeout_s,
                    limits=limits,
                    deny=deny,
                    watch_writes=self._watch_writes,
                    observer=None if outcomes else observer,
                )
            if isinstance(result, Trespass):
                if result.change is not Change.OPEN or self._watch_writes:
                    return result
                # It may only want to lock the file. Finding out costs a stop at every write.
                self._watch_writes = True
                return self.run_guarded(
                    tree,
                    launches,
                    guard,
                    timeout_s=timeout_s,
                    limits=limits,
                    deny=deny,
                    observed=observed,
                )
            outcomes.append(result)
            if result.timed_out:
                break
        # A store of its own, so that what was written takes space only as long as the tree lives.
        with Store(os.path.join(self.store.directory, fresh_name("aftermath-"))) as store:
            left = scan(self.site.path, store, limits, like=tree)
            return Aftermath(tuple(outcomes), left, observer.footprint() if observer else None)

    def cover_state(self) -> None:
        """See that `state` leads to this worker's directory and not to the user's.

        The kernel drops a mount, in every namespace, when the directory under it is removed.
        """
        if self.site.path != self.state and not _same_directory(self.site.path, self.state):
            namespaces.bind(self.site.path, self.state)

    def _show(self, tree: Tree, output: bytes, *, stable_order: bool = False) -> None:
        self.site.show(tree, stable_order=stable_order)
        self.cover_state()
        self._output_file.put(output)

    def _with_output(self, launch: Launch) -> Launch:
        return replace(launch, env={**launch.env, "SIDEEYE_OUTPUT": self._output_file.path})

    @contextmanager
    def _undoing(self) -> Iterator[None]:
        try:
            yield
            self.site.undo()
        except BaseException:
            self.site.disturbed()
            raise


@contextmanager
def worker_at(
    site: Site, store: Store, scratch: str, limits: Limits, private_network: bool
) -> Iterator[Worker]:
    """A worker in this process, at the site's real path."""
    with ExitStack() as stack:
        output_file = OutputFile(stack.enter_context(private_directory(scratch)))
        stack.callback(output_file.close)
        runner = stack.enter_context(
            Runner(site, site.path, limits, private_network=private_network)
        )
        yield Worker(site, store, site.path, output_file, runner)


def worker_on_copy(state: str, directory: str, limits: Limits, private_network: bool) -> Worker:
    """Make this helper a worker for the rest of its life, with its copy in `directory`."""
    store = Store(os.path.join(directory, "store"))
    copy = os.path.join(directory, "state")
    try:
        os.mkdir(copy)
    except OSError as error:
        raise unstorable(copy, error) from error
    namespaces.enter_mount_namespace()
    if not os.path.lexists(state):
        namespaces.make_privately(state)
    namespaces.bind(copy, state)
    _enter_cwd_again()
    site = Site(copy, store, limits)
    runner = Runner(site, state, limits, private_network=private_network)
    return Worker(site, store, state, OutputFile(directory), runner)


def _enter_cwd_again() -> None:
    """A working directory from before the mount would still lead to the real state."""
    try:
        os.chdir(os.getcwd())
    except OSError:
        os.chdir("/")


def _same_directory(one: str, other: str) -> bool:
    try:
        return os.path.samefile(one, other)
    except OSError:
        return False
