"""Detects changes in arithmetic: division, math functions, FP64 operations and FMA contraction."""

from collections.abc import Iterator

from sassdiff.analysis.execution_profile import ExecutionCost
from sassdiff.analysis.instruction_classes import (
    ADDS,
    FP64_CONVERSIONS,
    MULTIPLIES,
    InstructionClass,
    InstructionGroup,
    Variant,
)
from sassdiff.impact.causes.instruction_counts import summarize_count_deltas
from sassdiff.impact.causes.profile_diff import Cause, Delta, ProfileDiff
from sassdiff.model import finding_kinds

_SIDE_EFFECT_WEIGHT = 0.2  # A math function or a division expands to instructions of other classes too.


def detect_division_change(diff: ProfileDiff) -> Iterator[Cause]:
    deltas = _remove_side_effect_deltas(diff.find_group_deltas(InstructionClass.DIVISION))
    is_side_effect = all(group.variant is Variant.HARDWARE_APPROXIMATION for group in deltas) and any(
        detect_math_function_change(diff)
    )
    for cause in summarize_count_deltas(diff, finding_kinds.DIVISION, deltas):
        yield cause._replace(cycles=cause.cycles * _SIDE_EFFECT_WEIGHT) if is_side_effect else cause


def detect_math_function_change(diff: ProfileDiff) -> Iterator[Cause]:
    yield from summarize_count_deltas(
        diff,
        finding_kinds.MATH_FUNCTION,
        _remove_side_effect_deltas(diff.find_group_deltas(InstructionClass.MATH_FUNCTION)),
    )


def _remove_side_effect_deltas(deltas: dict[InstructionGroup, Delta]) -> dict[InstructionGroup, Delta]:
    """Return `deltas` without the groups that only accompany a precise function.

    A precise function refines a hardware approximation and has a slow path, so those are added and removed with it.
    """
    directions = {delta.increased for group, delta in deltas.items() if group.overhead_cycles}
    return {
        group: delta for group, delta in deltas.items() if group.overhead_cycles or delta.increased not in directions
    }


def detect_fp64_change(diff: ProfileDiff) -> Iterator[Cause]:
    """Yield a cause if FP64 operations were added or removed.

    If both sides have a comparable count, this is only an instruction count change, unless the conversions changed too.
    """
    delta = diff.find_class_delta(InstructionClass.FP64)
    if not delta or delta.is_rarely_executed:
        return
    min_count, max_count = sorted((delta.base.execution_count, delta.head.execution_count))
    if min_count < max_count / 4 or FP64_CONVERSIONS in diff.find_group_deltas(InstructionClass.FP64):
        summary = f"double-precision operations {delta.direction_text}"
        yield diff.build_cause(
            finding_kinds.FP64, delta, summary, f"double-precision operations {delta.counts_text}", delta.increased
        )


def detect_fma_contraction_change(diff: ProfileDiff) -> Iterator[Cause]:
    if not (delta := diff.find_class_delta(InstructionClass.FMA)):
        return
    base_costs, head_costs = (side.costs_by_group for side in (delta.scope.base, delta.scope.head))
    removed_fma_count = delta.base.execution_count - delta.head.execution_count
    added_counts = [
        head_costs.get(group, ExecutionCost()).execution_count - base_costs.get(group, ExecutionCost()).execution_count
        for group in (MULTIPLIES, ADDS)
    ]
    if all(count / removed_fma_count > 0.3 for count in added_counts):
        summary = "multiplies and adds were fused" if delta.increased else "multiply-adds are no longer fused"
        yield diff.build_cause(
            finding_kinds.FMA, delta, summary, f"{summary}: FMAs {delta.counts_text}", not delta.increased
        )
