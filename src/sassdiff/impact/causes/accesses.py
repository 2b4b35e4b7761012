"""Detects changes in the kind and the number of memory accesses."""

from collections import defaultdict
from collections.abc import Iterator
from functools import partial

import numpy as np

from sassdiff.analysis.execution_profile import ExecutionCost, ExecutionCounts, sum_access_costs
from sassdiff.analysis.instruction_classes import (
    InstructionClass,
    InstructionGroup,
    Variant,
    classify_form,
    make_access_group,
)
from sassdiff.impact.causes.instruction_counts import mark_unmodelled, mark_unmodelled_if_large, summarize_count_deltas
from sassdiff.impact.causes.profile_diff import Cause, Delta, ProfileDiff, Scope
from sassdiff.model import finding_kinds
from sassdiff.sass.operand_widths import get_access_bits

_MIN_WIDTH_CHANGE_FRACTION = 0.05  # The fraction of an opcode's bytes that must change width.
_MIN_CONTENTION_RATIO = 1.5
_TRAFFIC_WEIGHT = 0.5  # Memory traffic is a general cause, so it sorts after a specific cause of similar cost.


def detect_address_space_change(diff: ProfileDiff) -> Iterator[Cause]:
    delta = diff.find_class_delta(InstructionClass.GENERIC_ACCESS)
    opposite_deltas = {
        group: group_delta
        for group, group_delta in diff.find_group_deltas(InstructionClass.LOAD_STORE).items()
        if delta and group_delta.increased != delta.increased
    }
    if delta and opposite_deltas:
        space = next(iter(opposite_deltas)).space
        summary = f"{space} accesses became generic" if delta.increased else f"generic accesses became {space}"
        yield diff.build_cause(
            finding_kinds.ADDRESS_SPACE,
            delta,
            summary,
            f"{summary}: generic accesses {delta.counts_text}",
            delta.increased,
        )


def detect_read_only_change(diff: ProfileDiff) -> Iterator[Cause]:
    delta, global_loads = diff.find_class_delta(InstructionClass.READ_ONLY_LOAD), make_access_group("global", "load")
    if not delta or diff.find_class_delta(InstructionClass.ASYNC_COPY):
        return
    base_loads, head_loads = (
        counts.costs_by_group.get(global_loads, ExecutionCost()) for counts in (delta.scope.base, delta.scope.head)
    )
    base_coherent_count, head_coherent_count = (
        base_loads.execution_count - delta.base.execution_count,
        head_loads.execution_count - delta.head.execution_count,
    )
    if (
        abs(head_coherent_count - base_coherent_count)
        < abs(delta.head.execution_count - delta.base.execution_count) / 8
        or (head_coherent_count > base_coherent_count) == delta.increased
    ):
        return
    summary = "loads became read-only" if delta.increased else "loads are no longer read-only"
    detail = f"{summary}, as when __restrict__ is {'added' if delta.increased else 'removed'}"
    load_delta = Delta(delta.scope, base_loads, head_loads)
    detail += (
        f": global loads {load_delta.counts_text}"
        if abs(head_loads.execution_count - base_loads.execution_count) > base_loads.execution_count / 8
        else f": read-only loads {delta.counts_text}"
    )
    cause = diff.build_cause(finding_kinds.READ_ONLY, load_delta, summary, detail, worse=not delta.increased)
    yield cause._replace(cycles=load_delta.cycles + head_loads.execution_count / 4)


def detect_access_width_change(diff: ProfileDiff) -> Iterator[Cause]:
    for opcode in sorted(_find_mixed_width_opcodes(diff)):
        candidates = (_find_width_change(diff, scope, opcode) for scope in diff.scopes)
        if cause := max(filter(None, candidates), key=lambda cause: cause.cycles, default=None):
            yield cause


def _find_mixed_width_opcodes(diff: ProfileDiff) -> set[str]:
    """Return the load and store opcodes that have more than one access width across the sides of `diff`."""
    widths_by_opcode = defaultdict(set)
    for form in diff.base.listing.form_counts | diff.head.listing.form_counts:
        if any(group.instruction_class is InstructionClass.LOAD_STORE for group in classify_form(form)):
            widths_by_opcode[form.opcode].add(get_access_bits(form))
    return {opcode for opcode, widths in widths_by_opcode.items() if len(widths) > 1}


def _measure_accesses_by_width(counts: ExecutionCounts, opcode: str) -> defaultdict[int, ExecutionCost]:
    indices_by_width: defaultdict[int, list[int]] = defaultdict(list)
    for form, indices in counts.profile.listing.indices_by_form.items():
        if form.opcode == opcode and not form.never_executes:
            indices_by_width[get_access_bits(form)] += indices
    return defaultdict(
        ExecutionCost,
        {bits: counts.sum_instruction_costs(np.array(indices)) for bits, indices in indices_by_width.items()},
    )


def _find_width_change(diff: ProfileDiff, scope: Scope, opcode: str) -> Cause | None:
    base_costs, head_costs = (
        _measure_accesses_by_width(scope.base, opcode),
        _measure_accesses_by_width(scope.head, opcode),
    )
    bit_deltas = {
        bits: bits * (head_costs[bits].execution_count - base_costs[bits].execution_count)
        for bits in {*base_costs, *head_costs}
    }
    min_bit_delta = _MIN_WIDTH_CHANGE_FRACTION * sum(bits * cost.execution_count for bits, cost in base_costs.items())
    base_width, head_width = (
        min(bit_deltas, key=bit_deltas.__getitem__, default=0),
        max(bit_deltas, key=bit_deltas.__getitem__, default=0),
    )
    if not bit_deltas or min(-bit_deltas[base_width], bit_deltas[head_width]) <= min_bit_delta:
        return None
    summary = "became narrower" if head_width < base_width else "became wider"
    removed_count, added_count = (
        scope.format_count(-bit_deltas[base_width] / base_width),
        scope.format_count(bit_deltas[head_width] / head_width),
    )
    detail = f"{removed_count} {opcode}.{base_width} became {added_count} {opcode}.{head_width} {scope.unit}"
    cause = diff.build_cause(
        finding_kinds.ACCESS_WIDTH,
        Delta(scope, base_costs[head_width], head_costs[head_width]),
        summary,
        detail,
        head_width < base_width,
        opcode,
    )
    cycles = sum(cost.cycles for cost in head_costs.values()) - sum(cost.cycles for cost in base_costs.values())
    return cause._replace(
        cycles=abs(cycles) + abs(bit_deltas[head_width] / head_width + bit_deltas[base_width] / base_width) / 2
    )


def detect_atomic_change(diff: ProfileDiff) -> Iterator[Cause]:
    deltas = diff.find_group_deltas(InstructionClass.ATOMIC)
    causes = summarize_count_deltas(diff, finding_kinds.ATOMICS, deltas)
    # The retry count of a compare-and-swap depends on the other threads.
    has_retries = any(group.variant is Variant.COMPARE_AND_SWAP for group in deltas)
    yield from mark_unmodelled(causes) if has_retries else mark_unmodelled_if_large(diff, causes)
    if deltas or not diff.get_groups(InstructionClass.ATOMIC):
        return
    if delta := diff.find_largest_delta(measure_unconditional_atomics):
        summary = f"atomics are {'no longer' if delta.increased else 'now'} conditional"
        detail = f"atomics with no data-dependent condition {delta.counts_text}"
        yield from mark_unmodelled_if_large(
            diff, [diff.build_cause(finding_kinds.ATOMICS, delta, summary, detail, delta.increased)]
        )
    elif (delta := diff.find_largest_delta(_measure_atomic_cycles)) and max(
        delta.base.execution_count, delta.head.execution_count
    ) > _MIN_CONTENTION_RATIO * min(delta.base.execution_count, delta.head.execution_count):
        summary = f"atomic contention {'increased' if delta.increased else 'decreased'}"
        detail = f"{summary}: estimated cycles {delta.counts_text}"
        yield from mark_unmodelled_if_large(
            diff, [diff.build_cause(finding_kinds.ATOMICS, delta, summary, detail, delta.increased)]
        )


def measure_unconditional_atomics(counts: ExecutionCounts) -> ExecutionCost:
    return sum_access_costs(
        [
            access
            for access in counts.accesses
            if access.traffic.operation == "atomic" and not access.traffic.is_conditional
        ]
    )


def _measure_atomic_cycles(counts: ExecutionCounts) -> ExecutionCost:
    cost = sum_access_costs([access for access in counts.accesses if access.traffic.operation == "atomic"])
    return cost._replace(execution_count=cost.cycles)


def detect_memory_order_change(diff: ProfileDiff) -> Iterator[Cause]:
    yield from mark_unmodelled(
        summarize_count_deltas(
            diff, finding_kinds.MEMORY_ORDER, diff.find_group_deltas(InstructionClass.MEMORY_ORDERING)
        )
    )


def detect_memory_traffic_change(diff: ProfileDiff) -> Iterator[Cause]:
    """Yield causes for the changes in the bytes accessed, which ignores accesses that were only split or merged."""
    if any(detect_address_space_change(diff)):
        return
    byte_deltas = {
        group: diff.find_largest_delta(partial(_measure_bytes, group))
        for group in diff.get_groups(InstructionClass.LOAD_STORE)
    }
    for group, delta in sorted(
        ((group, delta) for group, delta in byte_deltas.items() if delta), key=lambda item: -item[1].cycles
    )[:2]:
        count_delta = Delta(
            delta.scope,
            *(side.costs_by_group.get(group, ExecutionCost()) for side in (delta.scope.base, delta.scope.head)),
        )
        if (
            count_delta.increased == delta.increased
            and count_delta.base.execution_count != count_delta.head.execution_count
        ):
            detail = f"{group.label} {count_delta.counts_text}"
        else:
            detail = f"bytes of {group.label} {delta.counts_text}"
        cause = diff.build_cause(
            finding_kinds.MEMORY_TRAFFIC, delta, f"{group.label} {delta.direction_text}", detail, delta.increased
        )
        # This counts only the part of the cost that is proportional to the bytes.
        byte_fraction = abs(delta.head.execution_count - delta.base.execution_count) / max(
            delta.head.execution_count, delta.base.execution_count
        )
        cycles = _TRAFFIC_WEIGHT * min(delta.cycles, byte_fraction * max(delta.base.cycles, delta.head.cycles))
        yield from mark_unmodelled_if_large(diff, [cause._replace(cycles=cycles)])


def _measure_bytes(group: InstructionGroup, counts: ExecutionCounts) -> ExecutionCost:
    byte_count = sum(
        count * get_access_bits(form) / 8
        for form, count in counts.counts_by_form.items()
        if group in classify_form(form)
    )
    return counts.costs_by_group.get(group, ExecutionCost())._replace(execution_count=byte_count)
