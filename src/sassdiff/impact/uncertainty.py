"""Finds changes that a simulation on sample values cannot evaluate, and that make a time estimate uncertain."""

import math
import re
from collections import Counter
from collections.abc import Iterator

from sassdiff.analysis.branch_conditions import DATA_KIND, analyze_branch_conditions
from sassdiff.analysis.execution_profile import ExecutionProfile
from sassdiff.analysis.instruction_classes import InstructionClass, Variant
from sassdiff.analysis.machine_model import SECTOR_BYTES
from sassdiff.analysis.simulation.values import ARGUMENTS, BLOCK_INDEX, DATA
from sassdiff.impact.causes.accesses import measure_unconditional_atomics
from sassdiff.impact.causes.profile_diff import Cause, ProfileDiff

_MAX_WORKLOAD_RATIO = 1.3  # The largest ratio between the bytes that a block accesses on each side.
_MAX_PROBABILITY_DELTA = 0.25
_MIN_REDUCTION_RATIO = 16  # A reduction reads more than this many bytes per byte that it writes.
_INSTRUCTION_CACHE_CAPACITY = 2048  # The capacity in instructions.
_MAX_ADDRESS_RANGE_BYTES = 128 << 20  # No cache is larger than this.
_LARGE_TIME_FRACTION = 0.15
_OPAQUE_OPCODES = ("TEX", "TLD", "TLD4", "TXD", "SULD", "SUST", "SUATOM", "SURED", "UCGABAR_WAIT")
_VARIABLE_COST_OPCODES = ("NANOSLEEP", "UBLKCP", "UBLKRED")  # The cost of these depends on their operands.
_IMMEDIATE_PATTERN = re.compile(r"(?<= )[-+]?[\d.][\w.+-]*")


def find_workload_uncertainties(diff: ProfileDiff, time_ratio: float, min_significant_ratio: float) -> Iterator[str]:
    """Yield the reasons why the sides of `diff` may not have the same workload.

    `min_significant_ratio` is the smallest time ratio that is classified as slower or faster.
    """
    verb, workload_ratio = _compute_block_workload_ratio(diff)
    min_ratio, max_ratio = sorted((time_ratio, time_ratio / workload_ratio))
    if (
        max(workload_ratio, 1 / workload_ratio) > _MAX_WORKLOAD_RATIO
        and min_ratio < min_significant_ratio
        and max_ratio > 1 / min_significant_ratio
    ):
        yield f"a block {verb} {workload_ratio:.2g} times as many bytes, so the launch configuration may have changed"
    if any(pair.may_differ_in_workload for pair in diff.loop_pairs):
        yield "a loop's trip count changed, and is known only at run time"
    if not diff.has_equal_workload:
        yield "a loop with a run-time bound has no match on the other side"
    if any(len({loop.invocation.may_exit_early for loop in pair.sides}) > 1 for pair in diff.loop_pairs):
        yield "an early loop exit was added or removed"


def _compute_block_workload_ratio(diff: ProfileDiff) -> tuple[str, float]:
    """Return "writes" and the ratio of the bytes that a block writes in the head to those in the base.

    For a reduction without a run-time loop, return "reads" and the ratio of the bytes that a block reads.
    """
    stores, loads = (
        [_count_bytes_by_array(side, operation) for side in (diff.base, diff.head)] for operation in ("store", "load")
    )
    has_runtime_loop = any(pair.has_runtime_bound for pair in diff.loop_pairs)
    bytes_written, bytes_read = _get_largest_array_bytes(*stores), _get_largest_array_bytes(*loads)
    if not has_runtime_loop and max(bytes_written) * _MIN_REDUCTION_RATIO < min(bytes_read):
        return "reads", bytes_read[1] / bytes_read[0]
    return "writes", bytes_written[1] / bytes_written[0] if all(bytes_written) else 1


def _get_largest_array_bytes(base_bytes: Counter[int], head_bytes: Counter[int]) -> tuple[int, int]:
    """Return the largest byte count in `base_bytes` and the largest in `head_bytes`.

    Only the arrays that both sides access are considered if that gives closer counts, because an added or removed
    array does not imply a different launch configuration.
    """
    pairs = [
        (
            max((base_bytes[array] for array in arrays), default=0),
            max((head_bytes[array] for array in arrays), default=0),
        )
        for arrays in (base_bytes | head_bytes, base_bytes & head_bytes or base_bytes | head_bytes)
    ]
    return min(pairs, key=lambda pair: max(pair) / max(1, min(pair)))


def _count_bytes_by_array(profile: ExecutionProfile, operation: str) -> Counter[int]:
    """Return the distinct global bytes that a block accesses with `operation`, keyed by address dependence mask."""
    bytes_by_array: Counter[int] = Counter()
    for access in profile.total_counts.accesses:
        traffic = access.traffic
        if (traffic.space, traffic.operation) == ("global", operation) and not traffic.dependence_mask & DATA:
            new_bytes = (
                traffic.new_bytes
                if operation == "store"
                else min(traffic.new_bytes, traffic.new_sector_count * SECTOR_BYTES)
            )
            bytes_by_array[traffic.dependence_mask & (ARGUMENTS | BLOCK_INDEX)] += round(
                access.execution_count * new_bytes
            )
    return bytes_by_array


def find_direction_uncertainties(diff: ProfileDiff, is_slower: bool) -> Iterator[str]:
    """Yield the reasons why the side of `diff` with the longer estimated time may not be the slower one.

    The estimate counts conditional code in full, so a side that can skip code may be faster than estimated.
    """
    slower, faster = (diff.head, diff.base) if is_slower else (diff.base, diff.head)
    if (
        condition_kinds := analyze_branch_conditions(slower).kinds
        - analyze_branch_conditions(faster).kinds
        - {DATA_KIND}
    ):
        yield f"much of one side executes only under a condition on {min(condition_kinds)}"
    if (
        (delta := diff.find_largest_delta(measure_unconditional_atomics))
        and delta.increased != is_slower
        and not diff.find_class_delta(InstructionClass.ATOMIC)
    ):
        yield "the atomics of one side execute only under a data-dependent condition"


def find_negligible_uncertainties(diff: ProfileDiff, causes: list[Cause]) -> Iterator[str]:
    """Yield the reasons why `diff` may affect performance although its estimated impact is negligible."""
    yield from (
        f"this change ({cause.finding.code}) is not covered by the cost model"
        for cause in causes
        if not cause.is_modelled
    )
    if {True, False} <= {
        cause.finding.worse for cause in causes if cause.cycles > _LARGE_TIME_FRACTION * diff.max_cycles
    }:
        yield "it has both regressions and improvements"
    if not diff.are_loops_matched or diff.normalized_loop:
        yield "its loops could not be matched"
    if diff.base.trace is not diff.head.trace:
        yield from _find_branch_uncertainties(diff)
        yield from _find_operand_uncertainties(diff)
        yield from _find_instruction_cache_uncertainties(diff)


def _find_branch_uncertainties(diff: ProfileDiff) -> Iterator[str]:
    base_conditions, head_conditions = analyze_branch_conditions(diff.base), analyze_branch_conditions(diff.head)
    if kinds := base_conditions.kinds ^ head_conditions.kinds:
        yield f"a condition on {min(kinds)} that guards much of its code was added or removed"
    if abs(base_conditions.minority_fraction - head_conditions.minority_fraction) > _MAX_PROBABILITY_DELTA:
        yield "the probability of a data-dependent branch changed"
    if _has_replaced_immediate(
        diff, base_conditions.last_data_dependent_index, head_conditions.last_data_dependent_index
    ):
        yield "a constant changed before a data-dependent branch, so the control flow may differ"


def _find_operand_uncertainties(diff: ProfileDiff) -> Iterator[str]:
    base_bits, head_bits = _compute_address_range_bits(diff.base), _compute_address_range_bits(diff.head)
    if any(abs(base_bits[kind] - head_bits[kind]) > 1 for kind in base_bits | head_bits):
        yield "the range of data-dependent addresses changed"
    opcodes = {form.opcode for form in diff.head.listing.form_counts}
    if opaque_opcodes := opcodes.intersection(_OPAQUE_OPCODES):
        yield f"the operands of {min(opaque_opcodes)} are not simulated"
    if any(group.variant is Variant.INDIRECT_CALL for group in diff.get_groups(InstructionClass.OPAQUE_CALL)):
        yield "it calls through a function pointer"
    instruction_counts = (len(side.listing.instructions) for side in (diff.base, diff.head))
    if (variable_cost_opcodes := opcodes.intersection(_VARIABLE_COST_OPCODES)) and _has_replaced_immediate(
        diff, *instruction_counts
    ):
        yield f"a constant changed, and the operands of {min(variable_cost_opcodes)} are not simulated"


def _has_replaced_immediate(diff: ProfileDiff, base_count: int, head_count: int) -> bool:
    """Return whether each side has an immediate operand that the other lacks.

    Only the first `base_count` instructions of the base and the first `head_count` of the head are compared.
    """
    sides = zip((diff.base, diff.head), (base_count, head_count), strict=True)
    texts_per_side = (
        {instruction.alignment_key for instruction in side.listing.instructions[:count]} for side, count in sides
    )
    base_immediates, head_immediates = (set(_IMMEDIATE_PATTERN.findall(" ".join(texts))) for texts in texts_per_side)
    return bool(base_immediates - head_immediates and head_immediates - base_immediates)


def _compute_address_range_bits(profile: ExecutionProfile) -> Counter[tuple[str, str]]:
    """Return the bit length of the range of data-dependent addresses in `profile`, by address space and operation."""
    range_bits: Counter[tuple[str, str]] = Counter()
    for traffic in (access.traffic for access in profile.cost_model.accesses):
        if traffic.address_span < math.inf:
            kind = traffic.space, traffic.operation
            range_bits[kind] = max(
                range_bits[kind], int(min(traffic.address_span, _MAX_ADDRESS_RANGE_BYTES)).bit_length()
            )
    return range_bits


def _find_instruction_cache_uncertainties(diff: ProfileDiff) -> Iterator[str]:
    base_length, head_length = (
        max((loop.latch_index - loop.header_index for loop in loops if loop), default=0)
        for loops in ([pair.base for pair in diff.loop_pairs], [pair.head for pair in diff.loop_pairs])
    )
    if (
        max(base_length, head_length) > _INSTRUCTION_CACHE_CAPACITY
        and abs(head_length - base_length) > max(base_length, head_length) / 4
    ):
        yield "a large loop body changed size, and the instruction cache is not covered by the cost model"
