"""A worker: one directory that is moved from world to world, and the commands run on it."""

from __future__ import annotations

import os
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import TypeVar

from msgspec import Struct
from msgspec.structs import replace

from sideeye.model.command import Footprint, Launch, Outcome
from sideeye.model.guard import Change, Guard, Trespass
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
from sideeye.workers.runners import DirectRunner, HelperRunner, Runner

_Answer = TypeVar("_Answer")


class Aftermath(Struct, frozen=True):
    """How guarded commands ended, and what they left."""

    outcomes: tuple[Outcome, ...]
    """None follows one that timed out."""
    tree: Tree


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
        return self._on_world(self._runner.run, tree, output, launch, timeout_s)

    def footprint(
        self, tree: Tree, output: bytes, launch: Launch, *, timeout_s: float
    ) -> Footprint:
        """The same, traced."""
        return self._on_world(self._runner.footprint, tree, output, launch, timeout_s)

    def run_guarded(
        self,
        tree: Tree,
        output: bytes,
        launches: Sequence[Launch],
        guard: Guard,
        *,
        timeout_s: float,
        limits: Limits,
        deny: Collection[str] = (),
    ) -> Aftermath | Trespass:
        """Run commands one after another on a world, in the machine's own network."""
        from sideeye.record.guard import run_guarded

        self._show(tree, output, stable_order=True)
        outcomes = []
        for launch in launches:
            with self._undoing():
                result = run_guarded(
                    self._with_output(launch),
                    guard,
                    timeout_s=timeout_s,
                    limits=limits,
                    deny=deny,
                    watch_writes=self._watch_writes,
                )
            if isinstance(result, Trespass):
                if result.change is not Change.OPEN or self._watch_writes:
                    return result
                # It may only want to lock the file. Finding out costs a stop at every write.
                self._watch_writes = True
                return self.run_guarded(
                    tree, output, launches, guard, timeout_s=timeout_s, limits=limits, deny=deny
                )
            outcomes.append(result)
            if result.timed_out:
                break
        # A store of its own, so that what was written takes space only as long as the tree lives.
        with Store(os.path.join(self.store.directory, fresh_name("aftermath-"))) as store:
            return Aftermath(tuple(outcomes), scan(self.site.path, store, limits, like=tree))

    def cover_state(self) -> None:
        """See that `state` leads to this worker's directory and not to the user's.

        The kernel drops a mount, in every namespace, when the directory under it is removed.
        """
        if self.site.path != self.state and not _same_directory(self.site.path, self.state):
            namespaces.bind(self.site.path, self.state)

    def _on_world(
        self,
        action: Callable[[Launch, float], _Answer],
        tree: Tree,
        output: bytes,
        launch: Launch,
        timeout_s: float,
    ) -> _Answer:
        self._show(tree, output)
        with self._undoing():
            return action(self._with_output(launch), timeout_s)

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
        runner = HelperRunner(limits, private_network)
        stack.push(lambda _type, error, _traceback: runner.stop(error))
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
    runner = HelperRunner(limits, private_network) if private_network else DirectRunner(limits)
    return Worker(Site(copy, store, limits), store, state, OutputFile(directory), runner)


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
