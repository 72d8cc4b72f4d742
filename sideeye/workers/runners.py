"""Where a worker's commands start from: its own process, or a helper that it keeps."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, Literal, Protocol

from msgspec.structs import replace

from sideeye.model.command import Footprint, Function, Launch, Outcome
from sideeye.model.options import Limits
from sideeye.process.executor import Executor
from sideeye.process.guardian import Handler
from sideeye.process.helper import Helper, stop_all
from sideeye.workers import namespaces

# Paid for each world by a check that leaves an agent or a server running, hence short.
_GRACE_S = 0.05

_Action = Literal["run", "footprint"]


class Runner(Protocol):
    def run(self, launch: Launch, timeout_s: float) -> Outcome: ...

    def footprint(self, launch: Launch, timeout_s: float) -> Footprint: ...


class DirectRunner:
    """For a process that is a helper already."""

    def __init__(self, limits: Limits) -> None:
        self._limits = limits
        self._executor = Executor(limits, grace_s=_GRACE_S)

    def run(self, launch: Launch, timeout_s: float) -> Outcome:
        return self._executor.run(launch, timeout_s=timeout_s)

    def footprint(self, launch: Launch, timeout_s: float) -> Footprint:
        from sideeye.record.footprint import footprint

        return footprint(launch, timeout_s=timeout_s, limits=self._limits)


class HelperRunner:
    """For the host, which must not be a subreaper, and wherever each command gets a network: an
    ordinary user cannot return from one, and the operation must stay in the machine's own.

    The helper is forked at the first command, and again for a function that it has not inherited.
    """

    def __init__(self, limits: Limits, private_network: bool) -> None:
        self._limits = limits
        self._private_network = private_network
        self._functions: list[Function] = []
        self._helper: Helper | None = None
        if private_network:
            namespaces.prepare_networks()

    def run(self, launch: Launch, timeout_s: float) -> Outcome:
        outcome: Outcome = self._ask("run", launch, timeout_s)
        return outcome

    def footprint(self, launch: Launch, timeout_s: float) -> Footprint:
        footprint: Footprint = self._ask("footprint", launch, timeout_s)
        return footprint

    def stop(self, error: BaseException | None) -> None:
        if self._helper is not None:
            try:
                stop_all([self._helper], error)
            finally:
                self._helper = None

    def _ask(self, action: _Action, launch: Launch, timeout_s: float) -> Any:
        function_index = None
        if callable(launch.program):
            function_index = self._index_of(launch.program)
            launch = replace(launch, program=())
        if type(launch.env) is not dict:
            launch = replace(launch, env=dict(launch.env))
        try:
            if self._helper is None:
                self._helper = Helper(f"the process that runs the {launch.role}", self._start)
                self._helper.__enter__()
            return self._helper.call((action, launch, function_index, timeout_s))
        except BaseException as error:
            self.stop(error)
            raise

    def _index_of(self, function: Function) -> int:
        if function not in self._functions:
            self.stop(None)
            self._functions.append(function)
        return self._functions.index(function)

    def _start(self) -> Handler:
        direct = DirectRunner(self._limits)
        actions: dict[_Action, Callable[[Launch, float], object]]
        actions = {"run": direct.run, "footprint": direct.footprint}

        def answer(request: tuple[_Action, Launch, int | None, float]) -> object:
            action, launch, function_index, timeout_s = request
            if function_index is not None:
                launch = replace(launch, program=self._functions[function_index])
            if self._private_network:
                namespaces.enter_new_network()
            return actions[action](launch, timeout_s)

        return answer
