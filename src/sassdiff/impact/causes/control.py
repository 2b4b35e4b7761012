"""Detects changes in calls, asserts, printf, barriers and warp divergence."""

from collections.abc import Iterator

from sassdiff.analysis.execution_profile import ExecutionCost, ExecutionCounts
from sassdiff.analysis.instruction_classes import InstructionClass
from sassdiff.analysis.occupancy import WARP_SIZE
from sassdiff.impact.causes.instruction_counts import mark_unmodelled, mark_unmodelled_if_large, summarize_count_deltas
from sassdiff.impact.causes.profile_diff import Cause, ProfileDiff
from sassdiff.model import finding_kinds

_LOW_RESIDENT_BLOCK_COUNT = 4
_MAX_REPORTED_CALLEES = 3
_MIN_INACTIVE_FRACTION = 0.15


def detect_call_change(diff: ProfileDiff) -> Iterator[Cause]:
    if _are_callees_only_renamed(diff):
        return
    for group, delta in list(diff.find_group_deltas(InstructionClass.CALL, InstructionClass.OPAQUE_CALL).items())[
        :_MAX_REPORTED_CALLEES
    ]:
        if group not in diff.base.indices_by_group:
            summary = "is now called, not inlined"
        else:
            summary = (
                f"is called {'more' if delta.increased else 'less'}"
                if group in diff.head.indices_by_group
                else "was inlined or removed"
            )
        detail = f"{group.label} {summary}: calls {delta.counts_text}"
        cause = diff.build_cause(finding_kinds.CALL, delta, summary, detail, delta.increased, group.label)
        yield cause._replace(is_modelled=group.instruction_class is InstructionClass.CALL)


def _are_callees_only_renamed(diff: ProfileDiff) -> bool:
    base_costs, head_costs = (side.total_counts.costs_by_group for side in (diff.base, diff.head))
    call_counts = [
        sorted(
            cost.execution_count for group, cost in costs.items() if group.instruction_class is InstructionClass.CALL
        )
        for costs in (base_costs, head_costs)
    ]
    return call_counts[0] == call_counts[1] and not diff.find_group_deltas(InstructionClass.OPAQUE_CALL)


def detect_assert_change(diff: ProfileDiff) -> Iterator[Cause]:
    if delta := diff.find_class_delta(InstructionClass.ASSERT):
        summary = "an assert was added" if delta.increased else "an assert was removed"
        yield diff.build_cause(finding_kinds.ASSERT, delta, summary, f"asserts {delta.counts_text}", delta.increased)


def detect_printf_change(diff: ProfileDiff) -> Iterator[Cause]:
    yield from mark_unmodelled(
        summarize_count_deltas(diff, finding_kinds.PRINTF, diff.find_group_deltas(InstructionClass.PRINTF))
    )


def detect_barrier_change(diff: ProfileDiff) -> Iterator[Cause]:
    causes = summarize_count_deltas(diff, finding_kinds.BARRIERS, diff.find_group_deltas(InstructionClass.BARRIER))
    # With few resident blocks to hide the stall, the cost of a barrier depends on the skew of the warps' arrival times.
    yield from (
        mark_unmodelled(causes)
        if diff.head.model_parameters.resident_blocks <= _LOW_RESIDENT_BLOCK_COUNT
        else mark_unmodelled_if_large(diff, causes)
    )


def detect_divergence_change(diff: ProfileDiff) -> Iterator[Cause]:
    yield from summarize_count_deltas(
        diff, finding_kinds.DIVERGENCE, diff.find_group_deltas(InstructionClass.DIVERGENCE_FALLBACK)
    )
    if (
        not (delta := diff.find_largest_delta(_estimate_divergence_cost))
        or delta.cycles < _MIN_INACTIVE_FRACTION * diff.max_cycles
    ):
        return
    base_fraction, head_fraction = (
        _compute_inactive_fraction(counts) for counts in (delta.scope.base, delta.scope.head)
    )
    if (
        abs(head_fraction - base_fraction) >= _MIN_INACTIVE_FRACTION
        and (head_fraction > base_fraction) == delta.increased
    ):
        summary = f"warps diverge {'more' if delta.increased else 'less'}"
        detail = f"{summary}: inactive threads {base_fraction:.0%} → {head_fraction:.0%} per warp on average"
        yield diff.build_cause(finding_kinds.DIVERGENCE, delta, summary, detail, delta.increased)


def _compute_inactive_fraction(counts: ExecutionCounts) -> float:
    return 1 - counts.thread_instructions / (WARP_SIZE * counts.warp_instructions) if counts.warp_instructions else 0


def _estimate_divergence_cost(counts: ExecutionCounts) -> ExecutionCost:
    fraction = _compute_inactive_fraction(counts)
    if fraction <= 0:
        return ExecutionCost()
    table = counts.profile.execution_table
    worst_index = (
        (WARP_SIZE * table.warp_counts - table.thread_counts) * (table.stops - table.starts) * counts.block_counts
    ).argmax()
    return ExecutionCost(
        fraction * counts.warp_instructions, fraction * float(counts.cycles.sum()), int(table.starts[worst_index])
    )
