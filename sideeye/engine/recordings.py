"""Save recordings to a file, and explore one that was saved, whole or one shard of it."""

from __future__ import annotations

import os
from hashlib import sha256

import msgspec

from sideeye.engine.explore import Exploration
from sideeye.engine.order import initial_controls, new_order
from sideeye.engine.preflight import accepted, first_recording
from sideeye.engine.recorder import Recorder, consult_strace, require_expected_end, require_marker
from sideeye.engine.run import Notes, Run, describe_program, reported, running
from sideeye.engine.setup import require_cwd, set_up
from sideeye.formats.output import output_file
from sideeye.formats.recording import SavedRecordings, open_recordings, write_recordings
from sideeye.model.define import AnyPath, Define
from sideeye.model.options import Limits, Options
from sideeye.model.refusal import Reason, refuse
from sideeye.model.report import Preflight, Report, Shard
from sideeye.model.text import shown
from sideeye.state.custody.guards import is_inside

OTHER_SHARDS = "the worlds of the other shards; `sideeye merge` gives the verdict on all"


class _Facts(msgspec.Struct):
    """What was learnt from the recordings that were not kept."""

    recordings: int
    distinct_orders: int
    oracle: str
    oracle_operations_agreed: int | None = None
    unverified: str | None = None


def record_to_file(define: Define, options: Options, path: AnyPath) -> Preflight | Report:
    def pipeline(notes: Notes) -> Preflight:
        with running(define, options, notes) as run:
            if is_inside(os.path.realpath(path), run.state):
                message = (
                    f"{shown(os.fspath(path))} lies inside the state, which is put back as found"
                )
                raise refuse(Reason.DEFINE_INVALID, message, "write the recording somewhere else")
            set_up(run)
            recorder = Recorder(run)
            orders = [first_recording(run, recorder)]
            while recorder.wants_more(settled=False):
                recording, is_new = recorder.record()
                if is_new and len(orders) < options.max_orders:
                    orders.append(recording)
            if options.oracle:
                consult_strace(run, recorder, orders)
            report = notes.report()
            facts = _Facts(
                recorder.count,
                recorder.distinct_orders,
                report.oracle,
                report.oracle_operations_agreed,
                recorder.unverified,
            )
            saved = SavedRecordings(
                define=run.plan.define, orders=tuple(orders), facts=msgspec.to_builtins(facts)
            )
            with output_file(path) as file:
                write_recordings(file, saved)
            return accepted(run)

    return reported(pipeline)


def saved_define(path: AnyPath, limits: Limits) -> Define:
    with open_recordings(path, limits) as saved:
        return saved.define


def explore_saved(run: Run) -> Report:
    assert run.options.recording is not None
    saved = run.keep_open(open_recordings(run.options.recording, run.limits))
    facts = _read_facts(saved)
    require_cwd(run)
    run.initial = saved.orders[0].initial
    if saved.orders[0].state != run.state:
        run.notes.warn(
            f"the recording was made at {shown(saved.orders[0].state)}; "
            "any path that the program stored in its files still points there"
        )
    if run.options.shard is not None:
        index, count = run.options.shard
        run.notes.set(shard=Shard(index=index, count=count, identity=_identity(run, saved)))
        if count > 1:
            run.notes.untested(OTHER_SHARDS)
    recorder = Recorder(run)
    exploration, old = Exploration(run, recorder), initial_controls(run)
    for number, recording in enumerate(saved.orders[: run.options.max_orders], 1):
        require_expected_end(run, recording)
        require_marker(run, recording)
        recorder.adopt(recording)
        exploration.orders.append(new_order(run, number, recording, old))
    recorder.count, recorder.distinct_orders = facts.recordings, facts.distinct_orders
    recorder.unverified = recorder.unverified or facts.unverified
    run.notes.set(
        recordings=facts.recordings,
        oracle=facts.oracle,
        oracle_operations_agreed=facts.oracle_operations_agreed,
        oracle_witness=None if facts.oracle_operations_agreed is None else "strace",
    )
    exploration.judge_new_orders()
    return exploration.report()


def _read_facts(saved: SavedRecordings) -> _Facts:
    try:
        return msgspec.convert(saved.facts, _Facts)
    except msgspec.ValidationError as error:
        message = f"the recording is damaged: {shown(str(error))}"
        raise refuse(
            Reason.DEFINE_INVALID, message, "make it again with `sideeye record`"
        ) from None


def _identity(run: Run, saved: SavedRecordings) -> str:
    """Shards belong together only if they cut the same worlds and judge them alike."""
    plan, options = run.plan, run.options
    judges = [describe_program(plan, key) for key in ("view", "check") if key in plan.programs]
    same = (
        saved.digest,
        [judge.replace(plan.cwd, "").replace(run.state, "") for judge in judges],
        (plan.faults, plan.define.filesystem, plan.define.strict, plan.define.durable),
        (plan.marker, plan.builtin, plan.scratch, sorted(plan.define.env.items())),
        (options.max_worlds, options.max_orders, options.worlds),
    )
    return sha256(ascii(same).encode()).hexdigest()[:32]
