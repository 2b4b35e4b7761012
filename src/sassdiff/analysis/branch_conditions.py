"""Finds the branch conditions that control a large part of a kernel, and that sample values cannot predict."""

from functools import reduce
from operator import or_
from typing import NamedTuple

import numpy as np

from sassdiff.analysis.execution_profile import ExecutionProfile
from sassdiff.analysis.simulation.trace import BlockExecution
from sassdiff.analysis.simulation.values import (
    ARGUMENTS,
    BLOCK_INDEX,
    BLOCK_X,
    BLOCK_Y,
    BLOCK_Z,
    DATA,
    GRID_SIZE,
    Value,
)

DATA_KIND = "data"
_AXIS_NAMES = {BLOCK_X: "blockIdx.x", BLOCK_Y: "blockIdx.y", BLOCK_Z: "blockIdx.z"}
_MIN_CONTROLLED_FRACTION = 0.3  # A fraction of the executed instructions.


class BranchConditions(NamedTuple):
    kinds: frozenset[str]  # Each completes "a condition on".
    # The index of the last significant data-dependent branch, or of the end of the last loop with a data-dependent
    # exit. It is 0 if there is neither.
    last_data_dependent_index: int
    # For random data, the largest fraction of threads that take the less frequent direction of such a branch.
    minority_fraction: float


def analyze_branch_conditions(profile: ExecutionProfile) -> BranchConditions:
    bound_mask = reduce(
        or_,
        (nest[-1].bound_dependence_mask for nest in {execution.loops for execution in profile.executions} if nest),
        0,
    )
    branches = {
        execution.indices: (execution, execution.branch_condition)
        for execution in profile.executions
        if execution.branch_condition and execution.likelihood
    }
    kinds: set[str] = set()
    last_index, minority_fraction = 0, 0.0
    for execution, condition in branches.values():
        branch_kinds = _classify_condition(condition, bound_mask)
        if DATA_KIND in branch_kinds and _is_in_data_dependent_loop(execution):
            last_index = max(last_index, _find_loop_end(profile, execution))
        elif branch_kinds and _is_significant_branch(profile, execution):
            kinds |= branch_kinds
            if DATA_KIND in branch_kinds:
                taken_fraction = float(np.mean(condition.concrete))
                last_index, minority_fraction = (
                    max(last_index, execution.indices[-1]),
                    max(minority_fraction, min(taken_fraction, 1 - taken_fraction)),
                )
    return BranchConditions(frozenset(kinds), last_index, minority_fraction)


def _classify_condition(condition: Value, bound_mask: int) -> set[str]:
    comparisons = [(comparison.dependence_mask, comparison.relation) for comparison in condition.comparisons] or [
        (condition.dependence_mask, "NE")
    ]
    return set(filter(None, (_classify_comparison(mask, relation, bound_mask) for mask, relation in comparisons)))


def _classify_comparison(dependence_mask: int, relation: str, bound_mask: int) -> str | None:
    """Return what a comparison depends on, as report text. `bound_mask` is what the loop bounds depend on.

    Return None for a bounds check or a check of a trip count, which passes for nearly all launched threads.
    """
    if dependence_mask & DATA:
        return DATA_KIND
    if dependence_mask & BLOCK_INDEX and not dependence_mask & (ARGUMENTS | GRID_SIZE):
        return " and ".join(name for axis, name in _AXIS_NAMES.items() if dependence_mask & axis)
    is_flag = dependence_mask & ARGUMENTS and not dependence_mask & bound_mask and relation in ("EQ", "NE")
    return "an argument" if is_flag else None


def _is_in_data_dependent_loop(execution: BlockExecution) -> bool:
    """Return whether the innermost loop of `execution` may exit early or has an unknown trip count."""
    return bool(execution.loops) and (
        execution.loops[-1].may_exit_early or not execution.loops[-1].has_known_trip_count
    )


def _find_loop_end(profile: ExecutionProfile, execution: BlockExecution) -> int:
    """Return the index after the last executed instruction of the innermost loop of `execution`."""
    return max(candidate.indices.stop for candidate in profile.executions if execution.loops[-1] in candidate.loops)


def _is_significant_branch(profile: ExecutionProfile, execution: BlockExecution) -> bool:
    """Return whether the branch that ends `execution` can skip a large fraction of the executed instructions."""
    index, table = execution.indices[-1], profile.execution_table
    jump = profile.listing.instructions[index].jump_offset
    is_skipped = (table.starts > index) & (table.starts < index + jump if jump else True)
    instruction_counts = (table.stops - table.starts) * table.warp_counts * table.execution_counts
    return bool(instruction_counts[is_skipped].sum() > _MIN_CONTROLLED_FRACTION * instruction_counts.sum())
