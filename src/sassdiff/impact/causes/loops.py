"""Detects changes in loop unrolling, and in the instruction count per iteration or per thread."""

from collections.abc import Iterator

from sassdiff.analysis.cost_model import LATENCY, compute_resource_cycles
from sassdiff.analysis.hot_loops import HotLoop, count_work_opcodes
from sassdiff.analysis.machine_model import BRANCH_CYCLES, ISSUE_SLOTS
from sassdiff.impact.causes.profile_diff import Cause, ProfileDiff
from sassdiff.impact.loop_matching import LoopPair, compute_jaccard_index
from sassdiff.model import finding_kinds

# The cycles per iteration to increment, compare, advance a pointer and branch.
_LOOP_OVERHEAD_CYCLES = 4 / ISSUE_SLOTS + BRANCH_CYCLES
_MIN_COMMON_OPERATION_FRACTION = 0.6
_MIN_INSTRUCTION_DELTA_FRACTION = 0.02
_GENERAL_CAUSE_WEIGHT = 0.25  # Every specific cause also changes the instruction count, and must sort before it.


def detect_unrolling_change(diff: ProfileDiff) -> Iterator[Cause]:
    candidates = [
        _find_unroll_factor_change(diff, pair) if len(pair.sides) == 2 else _find_full_unrolling_change(diff, pair)
        for pair in diff.loop_pairs
    ]
    candidates.append(_find_constant_bound_change(diff))
    if cause := max(filter(None, candidates), key=lambda cause: cause.cycles, default=None):
        yield cause


def _find_unroll_factor_change(diff: ProfileDiff, pair: LoopPair) -> Cause | None:
    base, head = pair.sides
    if base.has_run_time_bound != head.has_run_time_bound or pair.may_differ_in_workload:
        return None
    if not (ratio := pair.iteration_ratio) or not _is_unrolled_version(
        *sorted(pair.sides, key=lambda loop: loop.iteration_count)
    ):
        return None
    base_factor, head_factor = (round(pair.source_iterations / loop.iteration_count) for loop in (base, head))
    if base_factor == head_factor:
        return None
    if head_factor == 1 < base_factor:
        summary, detail = "a loop is no longer unrolled", f"the loop is no longer unrolled {base_factor} times"
    elif base_factor == 1 < head_factor:
        summary, detail = "a loop is now unrolled", f"the loop is now unrolled {head_factor} times"
    else:
        summary = f"a loop is unrolled {'less' if ratio > 1 else 'more'}"
        detail = f"unroll factor {base_factor} → {head_factor}"
    finding = diff.locate_finding(
        finding_kinds.UNROLLING.make_finding("", summary, detail), ratio > 1, None, head.latch_index
    )
    overhead_cycles = abs(head.iteration_count - base.iteration_count) * _LOOP_OVERHEAD_CYCLES
    is_only_change = (
        abs(head.exclusive_counts.warp_instructions - base.exclusive_counts.warp_instructions) / ISSUE_SLOTS
        <= 3 * overhead_cycles
    )
    return Cause(
        finding,
        overhead_cycles + _estimate_unrolling_latency_delta(diff, base, head) if is_only_change else overhead_cycles,
    )


def _is_unrolled_version(candidate: HotLoop, original: HotLoop) -> bool:
    """Return whether `candidate`, which has fewer iterations than `original`, is an unrolled version of it.

    A loop that only terminates earlier has the same body. A vectorized loop has no more loads in its body.
    """
    candidate_size, original_size = (
        loop.inclusive_counts.warp_instructions / loop.iteration_count for loop in (candidate, original)
    )
    common_opcodes = [opcode for opcode in candidate.work_counts if opcode in original.work_counts]
    is_count_preserved = [
        abs(candidate.work_counts[opcode] / original.work_counts[opcode] - 1) < 0.2 for opcode in common_opcodes
    ]
    return any(is_count_preserved) if common_opcodes else candidate_size > 1.2 * original_size


def _estimate_unrolling_latency_delta(diff: ProfileDiff, base: HotLoop, head: HotLoop) -> float:
    """Return the part of the difference in stall cycles between `base` and `head` that is attributed to unrolling.

    Unrolling lets loads overlap, but other causes can lengthen stalls too, so only a fraction is attributed to it.
    """
    base_cycles, head_cycles = (
        compute_resource_cycles(loop.inclusive_counts.pressure, diff.base.model_parameters)[LATENCY]
        for loop in (base, head)
    )
    return _GENERAL_CAUSE_WEIGHT * float(abs(head_cycles - base_cycles))


def _find_full_unrolling_change(diff: ProfileDiff, pair: LoopPair) -> Cause | None:
    """Return a cause if the only loop of `pair` has a constant trip count and the other side has its operations."""
    (loop,) = pair.sides
    opposite_counts = count_work_opcodes((diff.base if pair.head else diff.head).total_counts)
    is_on_both_sides = (
        loop.work_counts & opposite_counts
    ).total() >= _MIN_COMMON_OPERATION_FRACTION * loop.work_counts.total()
    if (
        loop.has_run_time_bound
        or not is_on_both_sides
        or compute_jaccard_index(count_work_opcodes(loop.profile.total_counts), opposite_counts) < 0.25
    ):
        return None
    trip_count = round(loop.iteration_count / loop.entry_count)
    if pair.head:
        summary, detail = (
            "a loop is no longer unrolled",
            f"a loop of {trip_count} iterations is no longer fully unrolled",
        )
    else:
        summary, detail = "a loop is now unrolled", f"a loop of {trip_count} iterations is now fully unrolled"
    indices = (None, loop.latch_index) if pair.head else (loop.latch_index, None)
    return Cause(
        diff.locate_finding(finding_kinds.UNROLLING.make_finding("", summary, detail), bool(pair.head), *indices),
        loop.iteration_count * _LOOP_OVERHEAD_CYCLES,
    )


def _find_constant_bound_change(diff: ProfileDiff) -> Cause | None:
    if not (loop := diff.normalized_loop):
        return None
    is_in_head = loop.profile.listing is diff.head.listing
    summary = "a loop's trip count is no longer constant" if is_in_head else "a loop's trip count is now constant"
    detail = f"{summary}, so the loop {'cannot' if is_in_head else 'can'} be fully unrolled"
    indices = (None, loop.latch_index) if is_in_head else (loop.latch_index, None)
    return Cause(
        diff.locate_finding(finding_kinds.UNROLLING.make_finding("", summary, detail), is_in_head, *indices),
        _GENERAL_CAUSE_WEIGHT * diff.max_cycles,
    )


def detect_instruction_count_change(diff: ProfileDiff) -> Iterator[Cause]:
    causes = [
        cause for pair in diff.loop_pairs if len(pair.sides) == 2 and (cause := _find_loop_body_change(diff, pair))
    ]
    causes += [
        _build_unmatched_loop_cause(diff, pair)
        for pair in diff.loop_pairs
        if len(pair.sides) == 1 and not _find_full_unrolling_change(diff, pair)
    ]
    # A change to an inner loop also appears in its enclosing loops, which precede it in `causes`.
    if causes:
        max_cycles = max(cause.cycles for cause in causes)
        yield [cause for cause in causes if cause.cycles >= 0.9 * max_cycles][-1]
    elif not diff.loop_pairs:
        yield from _detect_loop_free_change(diff)


def _find_loop_body_change(diff: ProfileDiff, pair: LoopPair) -> Cause | None:
    base, head = pair.sides
    base_count, head_count = (loop.exclusive_counts.warp_instructions / pair.source_iterations for loop in (base, head))
    if abs(head_count - base_count) <= _MIN_INSTRUCTION_DELTA_FRACTION * base_count:
        return None
    summary = f"a loop executes {'more' if head_count > base_count else 'fewer'} instructions"
    detail = f"instructions {round(base_count, 1):,g} → {round(head_count, 1):,g} per iteration"
    if pair.may_differ_in_workload or pair.differs_only_in_trip_count:
        trip_counts = (round(loop.source_iteration_count / loop.entry_count) for loop in (base, head))
        trip_count_detail = "trip count {:,} → {:,}".format(*trip_counts)
        detail = "the loop's bound or stride changed" if pair.has_runtime_bound else trip_count_detail
    finding = diff.locate_finding(
        finding_kinds.LOOP_WORK.make_finding("", summary, detail), head_count > base_count, None, head.latch_index
    )
    return Cause(
        finding,
        _GENERAL_CAUSE_WEIGHT
        * abs(head.exclusive_counts.warp_instructions - base.exclusive_counts.warp_instructions)
        / ISSUE_SLOTS,
    )


def _build_unmatched_loop_cause(diff: ProfileDiff, pair: LoopPair) -> Cause:
    (loop,) = pair.sides
    summary = "a loop was added" if pair.head else "a loop was removed"
    body_size = round(loop.exclusive_counts.warp_instructions / loop.source_iteration_count)
    detail = f"{summary}, with {body_size:,} instructions per iteration"
    indices = (None, loop.latch_index) if pair.head else (loop.latch_index, None)
    finding = diff.locate_finding(finding_kinds.LOOP_WORK.make_finding("", summary, detail), bool(pair.head), *indices)
    instruction_delta = abs(diff.head.total_counts.warp_instructions - diff.base.total_counts.warp_instructions)
    return Cause(
        finding, _GENERAL_CAUSE_WEIGHT * min(instruction_delta, loop.inclusive_counts.warp_instructions) / ISSUE_SLOTS
    )


def _detect_loop_free_change(diff: ProfileDiff) -> Iterator[Cause]:
    """Yield a cause if the instruction count per thread changed. Without a loop, a thread counts as an iteration."""
    (scope,) = diff.scopes
    base_count, head_count = scope.base.warp_instructions, scope.head.warp_instructions
    if (
        abs(head_count - base_count) > 0.1 * base_count
        and not diff.base.unsupported_reason
        and not diff.head.unsupported_reason
    ):
        summary = f"each thread executes {'more' if head_count > base_count else 'fewer'} instructions"
        detail = f"instructions {scope.format_count(base_count)} → {scope.format_count(head_count)} per thread"
        finding = diff.locate_finding(
            finding_kinds.LOOP_WORK.make_finding("", summary, detail), head_count > base_count, None, None
        )
        yield Cause(finding, _GENERAL_CAUSE_WEIGHT * abs(head_count - base_count) / ISSUE_SLOTS)
