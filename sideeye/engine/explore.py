"""The main pipeline: set up, record, judge every world, confirm, explain."""

from __future__ import annotations

from collections.abc import Hashable, Iterator
from contextlib import closing

from sideeye.engine.conclusion import Explored, conclude, note_coverage
from sideeye.engine.confirm import Confirmed, confirm
from sideeye.engine.groups import Group, grouped, subject_of
from sideeye.engine.order import Order, initial_controls, new_order
from sideeye.engine.recorder import Recorder, consult_strace
from sideeye.engine.run import Notes, Run, reported, running
from sideeye.engine.sample import Budget
from sideeye.engine.setup import set_up
from sideeye.engine.summary import note_limits_of_method, note_witness
from sideeye.engine.sweep import Sweep, sweep
from sideeye.engine.ways import Distrust, Judging, Way
from sideeye.judge.answers import Answers
from sideeye.judge.judges import COMMAND_RULES
from sideeye.model.define import Define
from sideeye.model.options import Options
from sideeye.model.refusal import Refusal
from sideeye.model.report import Report
from sideeye.model.text import counted

FINDINGS_MAX = 20
"""For one order and fault. Each costs a confirmation and a saved case."""


def explore(define: Define, options: Options | None = None) -> Report:
    """Explore every world that the define's faults can leave, and return the verdict.

    Nothing is printed, and nothing but KeyboardInterrupt is raised: a refusal is a report too.
    The state directory is put back as it was found.
    """
    options = options or Options()

    def pipeline(notes: Notes) -> Report:
        with running(define, options, notes) as run:
            if options.recording is not None:
                from sideeye.engine.recordings import explore_saved

                return explore_saved(run)
            set_up(run)
            return explore_set_up(run)

    return reported(pipeline)


def explore_set_up(run: Run) -> Report:
    old = initial_controls(run)
    exploration = Exploration(run, Recorder(run))
    # A budget is shared among the orders, so then they must all be known first.
    has_budget = run.options.max_worlds is not None or run.options.time_budget_s is not None
    exploration.orders += _record_orders(exploration, old, settled=not has_budget)
    if run.options.oracle:
        consult_strace(run, exploration.recorder, [o.recording for o in exploration.orders])
    exploration.judge_new_orders()
    exploration.orders += _record_orders(exploration, old, settled=exploration.has_failed)
    exploration.judge_new_orders()
    return exploration.report()


def _record_orders(exploration: Exploration, old: Answers, *, settled: bool) -> list[Order]:
    """Each order's controls run at once, while all outside the state is as it left it."""
    run, recorder = exploration.run, exploration.recorder
    orders: list[Order] = []
    while recorder.wants_more(settled=settled):
        recording, is_new = recorder.record()
        number = len(exploration.orders) + len(orders) + 1
        if is_new and number <= run.options.max_orders:
            orders.append(new_order(run, number, recording, old))
    return orders


class Exploration:
    def __init__(self, run: Run, recorder: Recorder) -> None:
        self.run, self.recorder = run, recorder
        self.orders: list[Order] = []
        self._explored: list[Explored] = []
        self._forced: Way | None = None

    @property
    def has_failed(self) -> bool:
        return any(each.confirmed for each in self._explored)

    def judge_new_orders(self) -> None:
        while len(self._explored) < len(self.orders) and not self._should_stop():
            order = self.orders[len(self._explored)]
            try:
                with closing(Judging(order, self.recorder, self._forced)) as judging:
                    self._explored.append(self._judge(judging))
            except Distrust as distrust:
                # What was judged the distrusted way, passes included, counts for nothing.
                self._forced = distrust.way if self._forced_is_not_live() else self._forced
                self._explored.clear()
                for each in self.orders:
                    each.forget_answers()

    def report(self) -> Report:
        run, recorder = self.run, self.recorder
        if recorder.unverified:
            note_witness(run, recorder.unverified)
        note_coverage(run, self._explored)
        if recorder.distinct_orders > 1:
            run.notes.untested(
                f"other orders of the calls: {recorder.distinct_orders} came up in "
                f"{counted(recorder.count, 'recording')}, and {len(self._explored)} of them "
                "were explored (--recordings, --max-orders)"
            )
        note_limits_of_method(run, recorder.outside_changes)
        if run.options._timeline:
            from sideeye.engine.timeline import timeline

            run.notes.set(_timelines=tuple(timeline(e.order, e.sweeps) for e in self._explored))
        if not self.has_failed:
            return conclude(run, self._explored, (), None)
        from sideeye.engine.explain import explain_and_save

        return conclude(run, self._explored, *explain_and_save(self._explored))

    def _forced_is_not_live(self) -> bool:
        return self._forced is None or self._forced.name != "live"

    def _should_stop(self) -> bool:
        return self.run.options.fail_fast and self.has_failed

    def _judge(self, judging: Judging) -> Explored:
        explored, position = Explored(judging.order), len(self._explored)
        budget = Budget(self.run.options, self.run.plan.faults, position, len(self.orders))
        for fault in self.run.plan.faults:
            if self.run.options.fail_fast and explored.confirmed:
                self.run.notes.untested(f"{fault}: --fail-fast stopped the run")
                continue
            explored.sweeps.append(swept := sweep(judging, fault, budget))
            for result in self._confirm_groups(judging, swept, explored):
                if isinstance(result, Refusal):
                    explored.doubts.append(result)
                else:
                    explored.confirmed.append(result)
            if not self.has_failed and len(explored.sweeps) == 1:
                explored.first_by_check = _first_by_check(judging, swept, explored.confirmed)
        return explored

    def _confirm_groups(
        self, judging: Judging, swept: Sweep, explored: Explored
    ) -> Iterator[Confirmed | Refusal]:
        groups = grouped(judging.order, swept.fault, swept.failing, self.recorder.fixed_names)
        known = {_cause(c) for each in self._explored for c in each.confirmed}
        groups = [group for group in groups if (swept.fault, subject_of(group.lead)) not in known]
        if len(groups) > FINDINGS_MAX:
            self.run.notes.warn(
                f"{len(groups):,} groups of {swept.fault} worlds fail; the first {FINDINGS_MAX} "
                "are shown, and the rest will be once those are fixed"
            )
        crashes = {subject_of(c.group.lead) for c in explored.confirmed if c.fault == "crash"}
        for group in groups[:FINDINGS_MAX]:
            result = confirm(judging, swept.fault, group, is_live=swept.way.name == "live")
            if not (_is_mere_crash(result) and subject_of(group.lead) in crashes):
                yield result


def _cause(confirmed: Confirmed) -> Hashable:
    """A harm that one order has shown is not reported again for the next."""
    return confirmed.fault, subject_of(confirmed.group.lead)


def _is_mere_crash(result: Confirmed | Refusal) -> bool:
    if isinstance(result, Refusal) or result.fault != "power-loss":
        return False
    return not result.order.power_loss.lost_calls(result.scene.world.id)


def _first_by_check(judging: Judging, swept: Sweep, confirmed: list[Confirmed]) -> Confirmed | None:
    first = next((judged for judged in swept.failing if judged.judgement.commands_object), None)
    if first is None or not confirmed or any(c.group.members[0] is first for c in confirmed):
        return None
    lead = next(v for v in first.judgement.violations if v.rule in COMMAND_RULES)
    result = confirm(judging, swept.fault, Group(lead, [first]), is_live=swept.way.name == "live")
    return None if isinstance(result, Refusal) else result
