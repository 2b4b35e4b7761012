"""Detects the causes of a change to a function, and describes them in terms of its source code.

To add a cause, write a function that takes a `ProfileDiff` and yields `Cause` objects, and add it to `CODE_DETECTORS`.
"""

from sassdiff.impact.causes import (
    access_patterns,
    accesses,
    arithmetic,
    async_units,
    control,
    local_memory,
    loops,
    occupancy,
)
from sassdiff.impact.causes.profile_diff import Cause, ProfileDiff

CODE_DETECTORS = (
    local_memory.detect_spill_change,
    local_memory.detect_local_array_change,
    local_memory.detect_register_indexing_change,
    accesses.detect_address_space_change,
    accesses.detect_read_only_change,
    accesses.detect_access_width_change,
    access_patterns.detect_coalescing_change,
    access_patterns.detect_bank_conflict_change,
    access_patterns.detect_constant_read_change,
    accesses.detect_atomic_change,
    accesses.detect_memory_order_change,
    accesses.detect_memory_traffic_change,
    arithmetic.detect_division_change,
    arithmetic.detect_math_function_change,
    arithmetic.detect_fp64_change,
    arithmetic.detect_fma_contraction_change,
    async_units.detect_tensor_core_change,
    async_units.detect_async_copy_change,
    async_units.detect_unmodelled_instruction_change,
    control.detect_call_change,
    control.detect_assert_change,
    control.detect_printf_change,
    control.detect_barrier_change,
    control.detect_divergence_change,
    loops.detect_unrolling_change,
    loops.detect_instruction_count_change,
)
METADATA_DETECTORS = (occupancy.detect_occupancy_change, async_units.detect_ptxas_warning_change)


def find_causes(diff: ProfileDiff) -> list[Cause]:
    """Return the causes of `diff` in descending order of cost, with repeated finding codes last."""
    detectors = METADATA_DETECTORS if diff.base.trace is diff.head.trace else CODE_DETECTORS + METADATA_DETECTORS
    causes = sorted((cause for detect in detectors for cause in detect(diff)), key=lambda cause: -cause.cycles)
    # A second finding with the same code is less informative than the first with another code.
    first_by_code = {cause.finding.code: cause for cause in reversed(causes)}
    return sorted(causes, key=lambda cause: cause is not first_by_code[cause.finding.code])
