"""Whether the operation's output is what claims success, and whether it came in time to do so."""

from __future__ import annotations

from sideeye.engine.order import Order
from sideeye.engine.workspace import Workspace

_BUFFER_BYTES = 4096
"""What stdio gives a pipe. Other runtimes use a multiple of it."""


def judges_read_output(order: Order, at: Workspace) -> bool:
    """Whether the view or the check looks at SIDEEYE_OUTPUT once the operation has ended."""
    recording, panel = order.recording, order.panel
    output = recording.outcome.stdout
    return bool(output) and any(
        at.excursion(recording.final, output, launch, panel.timeout_s).names_output
        for launch in panel.checks
    )


def late_output_warning(order: Order, *, is_read: bool) -> str | None:
    """A claim that waits in a buffer looks late however early it was made, and so never fails."""
    ops, output = order.recording.ops, order.recording.outcome.stdout
    is_prompt = any(op.output_size % _BUFFER_BYTES for op in ops)
    if order.subject.launch.terminal or is_prompt or not ops:
        return None
    seen = ops[-1].output_size
    if is_read and len(output) > seen:
        what = "no acknowledgement in SIDEEYE_OUTPUT"
    elif (order.claim_size or 0) > seen:
        what = "no marker"
    else:
        return None
    came = "in whole buffers, and the rest" if seen else "all"
    return (
        f"the operation's output came {came} after its last call. If it was held in a buffer, "
        f"{what} that is printed too early can be caught. To be sure, declare terminal = true "
        "(--terminal), and flush each claim if the program buffers on a terminal too"
    )
