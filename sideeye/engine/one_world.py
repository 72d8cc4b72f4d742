"""Make one world of a run, named by number, whether or not it fails. Nothing is judged."""

from __future__ import annotations

import os
from collections.abc import Callable
from contextlib import ExitStack
from itertools import islice

from sideeye.engine.budget import Budget
from sideeye.engine.faults.catalogue import MODELS
from sideeye.engine.order import Order
from sideeye.engine.pipeline import holding
from sideeye.engine.recorder import Recorder
from sideeye.engine.results import Results
from sideeye.engine.setup import set_up
from sideeye.engine.workspace import Subject, Workspace
from sideeye.formats.recording import open_recordings
from sideeye.model.define import AnyPath, Define
from sideeye.model.options import Options
from sideeye.model.refusal import Reason, Refusal, Refused, refuse
from sideeye.model.text import counted, shown
from sideeye.model.tree import Tree
from sideeye.model.world import World, WorldId
from sideeye.state.custody.guards import is_inside


def write_world(
    define: Define,
    options: Options,
    directory: AnyPath,
    write: Callable[[Tree], object],
    *,
    point: int | None,
    number: int | None,
) -> WorldId:
    """The plain crash at `point`, or else world `number` of the fault. Raises Refused."""
    results = Results()
    with holding(define, options, results) as (job, at), ExitStack() as stack:
        if is_inside(os.path.realpath(directory), job.state):
            message = f"{shown(os.fspath(directory))} lies inside the state"
            raise refuse(Reason.DEFINE_INVALID, message, "check out somewhere else")
        if options.recording is None:
            subject = set_up(job, at, results)
            recording, _ = Recorder(job, subject, at).record()
        else:
            saved = stack.enter_context(open_recordings(options.recording, options.limits))
            recording = saved.orders[0]
            subject = Subject(job.launch("operation"), recording.initial)
        order = Order(job, subject, 1, recording, job.panel())
        world = _at_point(order, point or 0) if number is None else _numbered(order, number, at)
        write(world.tree)
        return world.id


def _at_point(order: Order, point: int) -> World:
    if not 1 <= point <= (end := order.recording.end):
        step = f"give 1 to {end:,}; the last is the state after a whole run"
        raise refuse(Reason.DEFINE_INVALID, f"the run has no crash point {point:,}", step)
    return order.at(point)


def _numbered(order: Order, number: int, at: Workspace) -> World:
    job, faults = order.job, order.job.plan.faults
    if len(faults) > 1:
        raise refuse(Reason.DEFINE_INVALID, "each fault numbers its own worlds", "give one --fault")
    model = MODELS[faults[0]](order)
    if model.why_live and job.options.recording is not None:
        message = f"{model.name} worlds come from real runs, not from a recording"
        raise refuse(Reason.DEFINE_INVALID, message, "name the config instead")
    if refusal := model.prepare(at):
        raise Refused(refusal)
    ids = list(islice(model.select(Budget(job.options, faults, 0, 1)).ids, number))
    if len(ids) < number:
        message = f"the run has {counted(len(ids), f'{model.name} world')}"
        raise refuse(Reason.DEFINE_INVALID, message, "give a smaller --world")
    worlds = model.worlds(ids[-1], at)
    if isinstance(worlds, Refusal):
        raise Refused(worlds)
    return worlds[0]
