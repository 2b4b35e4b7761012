"""Detects the performance problems that one kernel shows without a comparison.

To add a rule, write a function that takes an `ExecutionProfile` and yields `RuleResult`s, and list it in `run_rules`.
"""

from collections.abc import Iterator
from typing import NamedTuple

from msgspec.structs import replace

from sassdiff.analysis.execution_profile import AccessCost, ExecutionCost, ExecutionProfile, sum_access_costs
from sassdiff.analysis.instruction_classes import SPILLS, InstructionClass, Variant
from sassdiff.analysis.machine_model import SECTOR_BYTES
from sassdiff.impact.causes.access_patterns import describe_bank_conflict, describe_lane_stride
from sassdiff.model import finding_kinds
from sassdiff.model.finding_kinds import FindingKind
from sassdiff.model.result import Finding
from sassdiff.normalizer.function_properties import get_stack_bytes

_MIN_EXECUTION_FREQUENCY = 0.05  # In executions per warp. A slow path has a lower frequency.
_MIN_COST_FRACTION = 0.02  # A fraction of the kernel's cycles.
_MIN_EXCESS_RATIO = 2  # The ratio of an access's wavefronts or sectors to the ideal number.
_WARNING_COST_FRACTION = 0.5


class RuleResult(NamedTuple):
    finding: Finding
    cost_fraction: float  # A fraction of the kernel's cycles.


def run_rules(profile: ExecutionProfile) -> list[RuleResult]:
    """Return the results of all rules for `profile`, the most expensive first."""
    rules = (
        _detect_local_memory_use,
        _detect_bank_conflicts,
        _detect_uncoalesced_accesses,
        _detect_serialized_constant_reads,
        _detect_fp64_promotion,
        _detect_slow_operations,
        _detect_compiler_warnings,
    )
    return sorted((result for rule in rules for result in rule(profile)), key=lambda result: -result.cost_fraction)


def _make_result(
    profile: ExecutionProfile, kind: FindingKind, cost: ExecutionCost, title: str, detail_template: str
) -> RuleResult:
    """Return a result for the instruction of `cost`. The `{}` in `detail_template` becomes " in a loop" or nothing."""
    in_loop = _is_in_loop(profile, cost)
    loop_suffix = " in a loop" if in_loop else ""
    finding = replace(
        kind.make_finding("", title + loop_suffix, detail_template.format(loop_suffix)),
        worse=True,
        in_loop=in_loop,
        position=cost.instruction_index,
    )
    return RuleResult(finding, _compute_cost_fraction(profile, cost))


def _compute_cost_fraction(profile: ExecutionProfile, cost: ExecutionCost) -> float:
    return min(1, cost.cycles / (profile.total_cycles or 1))


def _is_in_loop(profile: ExecutionProfile, cost: ExecutionCost) -> bool:
    return cost.instruction_index is not None and profile.listing.loop_depths[cost.instruction_index] > 0


def _is_frequent(profile: ExecutionProfile, cost: ExecutionCost) -> bool:
    return cost.execution_count >= _MIN_EXECUTION_FREQUENCY * profile.trace.warp_count


def _detect_local_memory_use(profile: ExecutionProfile) -> Iterator[RuleResult]:
    stack_summary = f"the stack frame is {get_stack_bytes(profile.listing.function):,} bytes"
    if (spill_cost := profile.total_counts.sum_class_costs(InstructionClass.SPILL)).execution_count:
        spill_count = len(profile.indices_by_group[SPILLS])
        detail = f"registers spill{{}}: {spill_count:,} spill loads and stores, and {stack_summary}"
        yield _make_result(profile, finding_kinds.SPILL, spill_cost, "registers spill", detail)
    array_cost = profile.total_counts.sum_class_costs(InstructionClass.LOCAL_ARRAY)
    if (
        _is_frequent(profile, array_cost)
        and not profile.unsupported_reason
        and not profile.total_counts.sum_class_costs(InstructionClass.PRINTF).execution_count
    ):
        detail = f"an array or a struct in local memory is accessed{{}}; {stack_summary}"
        yield _make_result(profile, finding_kinds.LOCAL_ARRAY, array_cost, "array in local memory", detail)


def _select_regular_accesses(profile: ExecutionProfile, space: str) -> list[AccessCost]:
    """Return the frequently executed accesses to `space` whose addresses are not data-dependent."""
    accesses = (access for access in profile.total_counts.accesses if access.traffic.space == space)
    return [
        access
        for access in accesses
        if access.traffic.pattern.request_count
        and not access.traffic.is_data_dependent
        and access.execution_count >= _MIN_EXECUTION_FREQUENCY
    ]


def _detect_bank_conflicts(profile: ExecutionProfile) -> Iterator[RuleResult]:
    def get_conflict_degree(access: AccessCost) -> int:
        return access.traffic.pattern.wavefront_count // max(1, access.traffic.pattern.ideal_wavefront_count)

    if conflicts := [
        access
        for access in _select_regular_accesses(profile, "shared")
        if get_conflict_degree(access) >= _MIN_EXCESS_RATIO
    ]:
        worst = max(conflicts, key=lambda access: access.cycles)
        title = describe_bank_conflict(get_conflict_degree(worst))
        detail = f"a shared {worst.traffic.operation}{{}} has {title}"
        yield _make_result(profile, finding_kinds.BANK_CONFLICTS, sum_access_costs(conflicts), title, detail)


def _detect_uncoalesced_accesses(profile: ExecutionProfile) -> Iterator[RuleResult]:
    def count_ideal_sectors(access: AccessCost) -> int:
        traffic = access.traffic
        return -(-traffic.pattern.thread_count * traffic.size // (SECTOR_BYTES * traffic.pattern.request_count))

    def count_actual_sectors(access: AccessCost) -> int:
        return access.traffic.pattern.sector_count // access.traffic.pattern.request_count

    strided = (
        access
        for access in _select_regular_accesses(profile, "global")
        if access.traffic.pattern.stride > access.traffic.size
    )
    if uncoalesced := [
        access for access in strided if count_actual_sectors(access) >= _MIN_EXCESS_RATIO * count_ideal_sectors(access)
    ]:
        worst = max(uncoalesced, key=lambda access: access.cycles)
        operation = worst.traffic.operation
        detail = (
            f"a global {operation}{{}} touches {count_actual_sectors(worst)} sectors per request "
            f"(ideal: {count_ideal_sectors(worst)}): {describe_lane_stride(worst.traffic)}"
        )
        yield _make_result(
            profile, finding_kinds.COALESCING, sum_access_costs(uncoalesced), f"uncoalesced global {operation}s", detail
        )


def _detect_serialized_constant_reads(profile: ExecutionProfile) -> Iterator[RuleResult]:
    accesses = _select_regular_accesses(profile, "constant")
    if serialized := [
        access
        for access in accesses
        if access.traffic.pattern.address_count >= _MIN_EXCESS_RATIO * access.traffic.pattern.request_count
    ]:
        detail = "a warp's threads read different constant addresses{}, so the reads are serialized"
        yield _make_result(
            profile, finding_kinds.CONSTANT_READS, sum_access_costs(serialized), "serialized constant reads", detail
        )


def _detect_fp64_promotion(profile: ExecutionProfile) -> Iterator[RuleResult]:
    """Yield a result if floats are converted to double and the results are converted back.

    A sum that stays in double precision is taken to be intentional.
    """
    conversion_counts = {
        form.mnemonic: count for form, count in profile.total_counts.counts_by_form.items() if form.opcode == "F2F"
    }
    widening_count, narrowing_count = (
        sum(count for mnemonic, count in conversion_counts.items() if suffix in mnemonic)
        for suffix in (".F64.F32", ".F32.F64")
    )
    if (
        _is_frequent(profile, ExecutionCost(min(widening_count, narrowing_count)))
        and narrowing_count >= widening_count / 8
    ):
        detail = "floats are promoted to double precision{}, for example by a literal such as 0.5 instead of 0.5f"
        yield _make_result(
            profile,
            finding_kinds.FP64,
            profile.total_counts.sum_class_costs(InstructionClass.FP64),
            "implicit FP64 promotion",
            detail,
        )


def _detect_slow_operations(profile: ExecutionProfile) -> Iterator[RuleResult]:
    """Yield a result for each group of slow operations in a loop, and for printf anywhere.

    Outside a loop, the other operations are too common to report.
    """
    kinds = {
        InstructionClass.DIVISION: finding_kinds.DIVISION,
        InstructionClass.GENERIC_ACCESS: finding_kinds.ADDRESS_SPACE,
        InstructionClass.ATOMIC: finding_kinds.ATOMICS,
        InstructionClass.CALL: finding_kinds.CALL,
        InstructionClass.OPAQUE_CALL: finding_kinds.CALL,
        InstructionClass.ASSERT: finding_kinds.ASSERT,
        InstructionClass.PRINTF: finding_kinds.PRINTF,
    }
    for group, cost in profile.total_counts.costs_by_group.items():
        is_slow = (
            group.instruction_class in kinds
            and group.overhead_cycles
            and (group.instruction_class is not InstructionClass.ATOMIC or group.variant is Variant.COMPARE_AND_SWAP)
        )
        is_significant = (
            _is_in_loop(profile, cost)
            and _compute_cost_fraction(profile, cost) >= _MIN_COST_FRACTION
            and not profile.unsupported_reason
        )
        if is_slow and (is_significant or group.instruction_class is InstructionClass.PRINTF):
            is_call = kinds[group.instruction_class] is finding_kinds.CALL
            label = f"calls of {group.label}" if is_call else group.label
            detail = "it has " + label.replace("{", "{{").replace("}", "}}") + "{}"
            yield _make_result(profile, kinds[group.instruction_class], cost, label, detail)


def _detect_compiler_warnings(profile: ExecutionProfile) -> Iterator[RuleResult]:
    for message in profile.listing.function.diagnostics:
        kind = finding_kinds.classify_ptxas_warning(message)
        yield RuleResult(
            replace(kind.make_finding("", "ptxas warns", f"ptxas warns: {message}"), worse=True), _WARNING_COST_FRACTION
        )
