"""Detects changes in the access patterns of a warp: coalescing, bank conflicts and serialized constant reads."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

from sassdiff.analysis.execution_profile import ExecutionCost, ExecutionCounts, sum_access_costs
from sassdiff.analysis.machine_model import CONSTANT_REPLAY_CYCLES
from sassdiff.analysis.simulation.memory_traffic import MemoryTraffic
from sassdiff.impact.causes.profile_diff import Cause, Delta, ProfileDiff
from sassdiff.model import finding_kinds

_MIN_SIGNIFICANT_RATIO = 1.15


class _AccessTotals(NamedTuple):
    """The totals over a set of memory accesses."""

    transactions: float  # The sectors or wavefronts.
    required: float  # The requested bytes or the ideal wavefronts, against which `transactions` is measured.
    cycles: float
    worst: MemoryTraffic


type _TransactionCounter = Callable[[MemoryTraffic], tuple[float, float]]


def _count_sectors(traffic: MemoryTraffic) -> tuple[float, float]:
    """Return the sectors that `traffic` accesses and the bytes that it requests."""
    return traffic.pattern.sector_count, traffic.pattern.thread_count * traffic.size


def _count_wavefronts(traffic: MemoryTraffic) -> tuple[float, float]:
    """Return the actual and the ideal number of wavefronts of `traffic`."""
    return traffic.pattern.wavefront_count, traffic.pattern.ideal_wavefront_count


def detect_coalescing_change(diff: ProfileDiff) -> Iterator[Cause]:
    for operation in ("load", "store", "atomic"):
        if pattern_change := _find_largest_pattern_change(diff, "global", operation, _count_sectors):
            delta, base_traffic, head_traffic = pattern_change
            base_sectors, head_sectors = (
                round(side.pattern.sector_count / side.pattern.request_count) for side in (base_traffic, head_traffic)
            )
            summary = f"global {operation}s became {'less' if delta.increased else 'better'} coalesced"
            detail = (
                f"global {operation}s access {base_sectors} → {head_sectors} "
                f"sector{'s' if head_sectors > 1 else ''} per request"
            )
            if delta.increased and head_traffic.pattern.stride > head_traffic.size:
                detail += f": {describe_lane_stride(head_traffic)}"
            yield diff.build_cause(finding_kinds.COALESCING, delta, summary, detail, delta.increased)
    yield from _detect_address_dependence_change(diff)


def describe_lane_stride(traffic: MemoryTraffic) -> str:
    return (
        "run-time stride between lanes"
        if traffic.pattern.stride >= 1 << 15
        else f"stride of {traffic.pattern.stride:,} bytes between lanes"
    )


def _detect_address_dependence_change(diff: ProfileDiff) -> Iterator[Cause]:
    """Yield a cause if only one side of `diff` has global accesses with data-dependent addresses.

    If both sides have some, a different count is a change in memory traffic.
    """
    delta = diff.find_largest_delta(_measure_data_dependent_accesses)
    if delta and not min(delta.base.execution_count, delta.head.execution_count):
        summary = f"global addresses are {'now' if delta.increased else 'no longer'} data-dependent"
        detail = f"global accesses with data-dependent coalescing {delta.counts_text}"
        yield diff.build_cause(finding_kinds.COALESCING, delta, summary, detail, delta.increased)._replace(
            cycles=delta.cycles / 2, is_modelled=False
        )


def _measure_data_dependent_accesses(counts: ExecutionCounts) -> ExecutionCost:
    return sum_access_costs(
        [
            access
            for access in counts.accesses
            if (access.traffic.space, access.traffic.is_data_dependent) == ("global", True)
        ]
    )


def detect_constant_read_change(diff: ProfileDiff) -> Iterator[Cause]:
    if delta := diff.find_largest_delta(_measure_serialized_constant_reads):
        summary = f"a warp's threads {'now' if delta.increased else 'no longer'} read different constant addresses"
        detail = f"{summary}: serialized reads {delta.counts_text}"
        yield diff.build_cause(finding_kinds.CONSTANT_READS, delta, summary, detail, delta.increased)._replace(
            is_modelled=False
        )


def _measure_serialized_constant_reads(counts: ExecutionCounts) -> ExecutionCost:
    constant_reads = (access for access in counts.accesses if access.traffic.space == "constant")
    cost = sum_access_costs(
        [read for read in constant_reads if read.traffic.pattern.address_count > read.traffic.pattern.request_count]
    )
    return cost._replace(cycles=max(cost.cycles, cost.execution_count * CONSTANT_REPLAY_CYCLES))


def detect_bank_conflict_change(diff: ProfileDiff) -> Iterator[Cause]:
    for operation in ("load", "store", "atomic"):
        if pattern_change := _find_largest_pattern_change(diff, "shared", operation, _count_wavefronts):
            delta, base_traffic, head_traffic = pattern_change
            base_ways, head_ways = (
                round(side.pattern.wavefront_count / side.pattern.ideal_wavefront_count)
                for side in (base_traffic, head_traffic)
            )
            summary = f"bank conflicts {'increased' if delta.increased else 'decreased'}"
            detail = (
                f"a shared {operation} has {describe_bank_conflict(head_ways)} "
                f"(previously {describe_bank_conflict(base_ways, abbreviate=True)})"
            )
            if base_ways == head_ways:
                detail = f"shared {operation} wavefronts {delta.counts_text}"
            yield diff.build_cause(finding_kinds.BANK_CONFLICTS, delta, summary, detail, delta.increased)


def describe_bank_conflict(ways: int, abbreviate: bool = False) -> str:
    if ways < 2:
        return "none" if abbreviate else "no bank conflict"
    return f"{'an' if ways in (8, 11, 18) else 'a'} {ways}-way {'conflict' if abbreviate else 'bank conflict'}"


def _find_largest_pattern_change(
    diff: ProfileDiff, space: str, operation: str, count_transactions: _TransactionCounter
) -> tuple[Delta, MemoryTraffic, MemoryTraffic] | None:
    """Return the most expensive pattern change of `operation` in `space`, and the worst access of each side.

    A scope qualifies only if both its total transactions and its transactions per byte changed.
    """
    candidates = []
    for scope in diff.scopes:
        base, head = (
            _sum_accesses(counts, space, operation, count_transactions) for counts in (scope.base, scope.head)
        )
        if not base or not head:
            continue
        ratios = (
            head.transactions / base.transactions,
            head.transactions / head.required / (base.transactions / base.required),
        )
        if (
            min(ratios) >= _MIN_SIGNIFICANT_RATIO or max(ratios) <= 1 / _MIN_SIGNIFICANT_RATIO
        ) and _have_different_patterns(base.worst, head.worst, count_transactions):
            # This counts only the cost that is due to the access pattern, not to the number of accesses.
            excess_cycles = (1 - min(ratios[1], 1 / ratios[1])) * max(
                side.cycles + side.transactions / 8 for side in (base, head)
            )
            base_cost, head_cost = (
                ExecutionCost(side.transactions, excess_cycles * (side is head), side.worst.instruction_index)
                for side in (base, head)
            )
            candidates.append((Delta(scope, base_cost, head_cost), base.worst, head.worst))
    return max(candidates, key=lambda candidate: candidate[0].cycles, default=None)


def _have_different_patterns(base: MemoryTraffic, head: MemoryTraffic, count_transactions: _TransactionCounter) -> bool:
    """Return whether `base` and `head` differ in transactions per request.

    If an access was only split, each of its parts takes as many transactions as the unsplit access.
    """
    base_count, head_count = (count_transactions(side)[0] / side.pattern.request_count for side in (base, head))
    return max(base_count, head_count) / min(base_count, head_count) >= _MIN_SIGNIFICANT_RATIO


def _sum_accesses(
    counts: ExecutionCounts, space: str, operation: str, count_transactions: _TransactionCounter
) -> _AccessTotals | None:
    accesses = [
        access
        for access in counts.accesses
        if (access.traffic.space, access.traffic.operation) == (space, operation)
        and access.traffic.pattern.request_count
        and not access.traffic.is_data_dependent
    ]
    if not accesses:
        return None
    transactions = sum(access.execution_count * count_transactions(access.traffic)[0] for access in accesses)
    required = sum(access.execution_count * count_transactions(access.traffic)[1] for access in accesses)
    worst = max(
        accesses,
        key=lambda access: (
            access.execution_count * count_transactions(access.traffic)[0] ** 2 / count_transactions(access.traffic)[1]
        ),
    )
    return _AccessTotals(transactions, required, sum(access.cycles for access in accesses), worst.traffic)
