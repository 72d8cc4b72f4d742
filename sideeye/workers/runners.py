"""Where commands start from: helpers, so that the caller is free to watch the doorway.

The host must not be a subreaper either, and an ordinary user cannot return from a private network,
while the operation must stay in the machine's own.
"""

from __future__ import annotations

from collections.abc import Callable, Collection
from functools import partial
from typing import Any

from msgspec.structs import replace

from sideeye.model.command import Excursion, Function, Launch, Outcome
from sideeye.model.footprint import Observed
from sideeye.model.guard import Trespass
from sideeye.model.options import Limits
from sideeye.process.executor import Executor
from sideeye.process.guardian import Handler
from sideeye.process.helper import Helper, stop_all
from sideeye.state.site.site import Site
from sideeye.workers import namespaces
from sideeye.workers.doorway import Doorway, NeedsPrivilege

# Paid for each world by a check that leaves an agent or a server running, hence short.
_CHECK_GRACE_S = 0.05
_CHANGE_GRACE_S = 0.5

_Trace = Callable[[Launch, float, Limits], object]
_Request = tuple[Launch | str, int | None, float, _Trace | None]
"""The launch, or its role if it is that role's last one again; its function's index; the timeout;
and what runs it if it is to be traced."""


class Runner:
    """Runs commands on a site, which learns of all that they are about to move in."""

    def __init__(
        self,
        site: Site,
        state: str,
        limits: Limits,
        *,
        private_network: bool = False,
        grace_s: float = _CHECK_GRACE_S,
    ) -> None:
        self._site = site
        self._watched = _Starter(limits, private_network, grace_s, partial(Doorway, site, state))
        self._plain = _Starter(limits, private_network, grace_s, None)
        self._unwatched_roles: set[str] = set()
        if private_network:
            namespaces.prepare_networks()

    def __enter__(self) -> Runner:
        return self

    def __exit__(self, _type: object, error: BaseException | None, _traceback: object) -> None:
        try:
            self._watched.stop(error)
        finally:
            self._plain.stop(error)

    def run(self, launch: Launch, timeout_s: float, reset: Callable[[], None]) -> Outcome:
        """`reset` undoes a first attempt, which had to be stopped in front of a setuid program."""
        if launch.role not in self._unwatched_roles:
            try:
                if self._watched.can_watch(launch):
                    return self._watched.run(launch, timeout_s)
            except NeedsPrivilege:
                self._site.disturbed()
                self._site.restarted.add(launch.role)
                reset()
            self._unwatched_roles.add(launch.role)
        self._site.expect_unwatched()
        return self._plain.run(launch, timeout_s)

    def excursion(
        self, launch: Launch, timeout_s: float, admitted: Collection[bytes]
    ) -> Excursion | Trespass:
        from sideeye.record.excursion import excursion_unless_moving

        trace = partial(excursion_unless_moving, admitted=admitted)
        answer: Excursion | Trespass = self._plain.ask(launch, timeout_s, trace)
        return answer

    def observe(self, launch: Launch, timeout_s: float) -> Observed | None:
        from sideeye.record.observed_run import run_observed

        trace = partial(run_observed, grace_s=_CHECK_GRACE_S)
        answer: Observed | None = self._plain.ask(launch, timeout_s, trace)
        return answer


def change(site: Site, launch: Launch, *, timeout_s: float, limits: Limits) -> Outcome:
    """Run a command whose changes are wanted, such as setup, on what the real path holds."""
    before = site.known_tree()

    def reset() -> None:
        if before is not None:
            site.show(before)

    try:
        with Runner(site, site.path, limits, grace_s=_CHANGE_GRACE_S) as runner:
            return runner.run(launch, timeout_s, reset)
    finally:
        site.disturbed()


class _Starter:
    """Its helper is forked at the first command, and again for a function that it lacks."""

    def __init__(
        self,
        limits: Limits,
        private_network: bool,
        grace_s: float,
        new_doorway: Callable[[], Doorway] | None,
    ) -> None:
        self._limits, self._private_network, self._grace_s = limits, private_network, grace_s
        self._new_doorway = new_doorway
        self._functions: list[Function] = []
        self._helper: Helper | None = None
        self._doorway: Doorway | None = None
        self._sent: dict[str, Launch] = {}

    def can_watch(self, launch: Launch) -> bool:
        self._helper_for(launch)
        if self._doorway is None or self._doorway.listener is None:
            self.stop(None)
            return False
        return self._doorway.suits(launch)

    def run(self, launch: Launch, timeout_s: float) -> Outcome:
        outcome: Outcome = self.ask(launch, timeout_s)
        return outcome

    def ask(self, launch: Launch, timeout_s: float, trace: _Trace | None = None) -> Any:
        helper, index = self._helper_for(launch), None
        if callable(launch.program):
            index = self._functions.index(launch.program)
            launch = replace(launch, program=())
        is_known = self._sent.get(launch.role) == launch
        if not is_known:
            launch = self._sent[launch.role] = replace(launch, env=dict(launch.env))
        request = (launch.role if is_known else launch, index, timeout_s, trace)
        doorway = self._doorway
        meanwhile = {doorway.listener.fd: doorway.serve} if doorway and doorway.listener else {}
        try:
            if doorway is not None:
                doorway.begin()
            return helper.call(request, meanwhile)
        except BaseException as error:
            self.stop(error)
            raise

    def stop(self, error: BaseException | None) -> None:
        try:
            if self._helper is not None:
                stop_all([self._helper], error)
        finally:
            if self._doorway is not None:
                self._doorway.close()
            self._helper = self._doorway = None
            self._sent.clear()

    def _helper_for(self, launch: Launch) -> Helper:
        if callable(launch.program) and launch.program not in self._functions:
            self.stop(None)
            self._functions.append(launch.program)
        if self._helper is None:
            try:
                self._doorway = self._new_doorway() if self._new_doorway else None
                self._helper = Helper(f"the process that runs the {launch.role}", self._start)
                self._helper.__enter__()
                if self._doorway is not None:
                    self._helper.call(None)
                    self._doorway.connect()
            except BaseException as error:
                self.stop(error)
                raise
        return self._helper

    def _start(self) -> Handler:
        if self._doorway is not None:
            # The user namespace that this may enter lets calls be held with no privilege given up.
            if self._private_network:
                namespaces.enter_new_network()
            self._doorway.install()
        executor = Executor(self._limits, grace_s=self._grace_s)
        known: dict[str, Launch] = {}

        def answer(request: _Request | None) -> object:
            if request is None:
                return None
            sent, index, timeout_s, trace = request
            launch = known[sent] if isinstance(sent, str) else sent
            known[launch.role] = launch
            if index is not None:
                launch = replace(launch, program=self._functions[index])
            if self._private_network:
                namespaces.enter_new_network()
            if trace is None:
                return executor.run(launch, timeout_s=timeout_s)
            return trace(launch, timeout_s, self._limits)

        return answer
