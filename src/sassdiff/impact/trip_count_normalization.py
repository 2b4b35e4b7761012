"""Makes the sides comparable when the trip count of a loop is a constant on one side and an argument on the other."""

import statistics

from sassdiff.analysis.execution_profile import ExecutionProfile
from sassdiff.analysis.hot_loops import HotLoop, count_work_opcodes
from sassdiff.impact.causes.profile_diff import ProfileDiff

_MAX_FACTOR_RATIO = 1.3  # The largest ratio between the scale factors that the opcodes of a loop imply.
# Unrolling also eliminates these, so they are used only if the sides have no other opcode in common.
_OVERHEAD_OPCODES = ("LDL", "STL", "LDS", "LDG", "LD")


def normalize_trip_counts(diff: ProfileDiff) -> ProfileDiff:
    """Return `diff` with its unmatched run-time loop scaled so that both sides have the same workload.

    This assumes that the argument that bounds the loop equals the constant on the other side.
    """
    runtime_loops_per_pair = [[loop for loop in pair.sides if loop.has_run_time_bound] for pair in diff.loop_pairs]
    unmatched_loops = [loops[0] for loops in runtime_loops_per_pair if len(loops) == 1]
    if diff.has_equal_workload or len(unmatched_loops) != 1:
        return diff
    (loop,) = unmatched_loops
    is_in_head = loop.profile is diff.head
    if not (factor := _estimate_scale_factor(loop, diff.base if is_in_head else diff.head)):
        return diff
    scaled_profile = loop.profile.scale_trip_counts(
        {part.header_index for part in (loop, *loop.remainder_loops)}, factor
    )
    base, head = (diff.base, scaled_profile) if is_in_head else (scaled_profile, diff.head)
    return ProfileDiff(base, head, normalized_loop=loop)


def _estimate_scale_factor(loop: HotLoop, reference: ExecutionProfile) -> float | None:
    """Return the factor below 1 that scales `loop` to the operation counts of `reference`, or None if there is none."""
    reference_counts, counts_outside_loop = (
        count_work_opcodes(reference.total_counts),
        count_work_opcodes(loop.profile.total_counts) - loop.work_counts,
    )
    common_opcodes = [opcode for opcode in loop.work_counts if reference_counts[opcode] > counts_outside_loop[opcode]]
    opcodes = [opcode for opcode in common_opcodes if opcode not in _OVERHEAD_OPCODES] or common_opcodes
    factors = [
        (reference_counts[opcode] - counts_outside_loop[opcode]) / loop.work_counts[opcode] for opcode in opcodes
    ]
    if not factors or max(factors) > _MAX_FACTOR_RATIO * min(factors):
        return None
    factor = statistics.median(factors)
    return factor if factor < 1 and factor * loop.source_iteration_count >= 1.5 * loop.entry_count else None
