"""Builds the table of base and head metrics for the loops of a kernel."""

from msgspec.structs import replace

from sassdiff.model.result import Kernel, Loop, LoopMeasures
from sassdiff.report.document import Table, Text

MAX_DISPLAYED_LOOPS = 4
_COUNT_COLUMNS = {
    "instructions": "instructions",
    "loads": "loads",
    "stores": "stores",
    "spills": "spills",
    "mmas": "MMAs",
}


def build_loops_table(kernel: Kernel, show_all: bool = False) -> Table | None:
    """Return a table of the first `MAX_DISPLAYED_LOOPS` changed loops of `kernel`, or of every loop if `show_all`."""
    loops = list(enumerate(kernel.loops, 1))
    loops = (
        loops
        if show_all
        else [(ordinal, loop) for ordinal, loop in loops if _has_loop_changed(loop)][:MAX_DISPLAYED_LOOPS]
    )
    if not loops:
        return None
    columns = select_loop_columns([side for _, loop in loops for side in (loop.base, loop.head) if side])
    rows: list[list[Text]] = [
        [[loop.source or f"loop {ordinal}"], *([_format_loop_cell(loop, field)] for field in columns)]
        for ordinal, loop in loops
    ]
    return Table(["per iteration of", *columns.values()], rows)


def select_loop_columns(loops: list[LoopMeasures]) -> dict[str, str]:
    """Return the column titles by field name, omitting the fields that have a trivial value in all of `loops`."""
    columns = {"unrolled": "unrolled"} if any(loop.unrolled != 1 for loop in loops) else {}
    columns |= {field: title for field, title in _COUNT_COLUMNS.items() if any(getattr(loop, field) for loop in loops)}
    return columns | {"estimated_cycles": "est. cycles", "bound": "bottleneck"}


def _has_loop_changed(loop: Loop) -> bool:
    if not loop.base or not loop.head:
        return True
    base_cycles, head_cycles = loop.base.estimated_cycles, loop.head.estimated_cycles
    has_same_counts = (
        replace(loop.base, position=loop.head.position, estimated_cycles=head_cycles, step=loop.head.step) == loop.head
    )
    return not has_same_counts or abs(head_cycles - base_cycles) > 0.02 * base_cycles


def _format_loop_cell(loop: Loop, field: str) -> str:
    base_text, head_text = (
        format_loop_metric(getattr(side, field)) if side else "none" for side in (loop.base, loop.head)
    )
    return head_text if base_text == head_text else f"{base_text} → {head_text}"


def format_loop_metric(value: float | str) -> str:
    if isinstance(value, str):
        return value
    return f"{round(value):,}" if value >= 20 else f"{round(value, 1 if value >= 1 else 2):g}"
