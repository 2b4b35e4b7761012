"""Detects changes in tensor core operations, asynchronous copies, unmodelled instructions and ptxas warnings."""

from collections.abc import Iterator

from msgspec.structs import replace

from sassdiff.analysis.execution_profile import ExecutionProfile
from sassdiff.analysis.instruction_classes import InstructionClass
from sassdiff.analysis.latency_model import get_pending_group_count
from sassdiff.impact.causes import instruction_counts as common
from sassdiff.impact.causes.profile_diff import Cause, ProfileDiff
from sassdiff.model import finding_kinds


def detect_tensor_core_change(diff: ProfileDiff) -> Iterator[Cause]:
    deltas = diff.find_group_deltas(InstructionClass.MMA)
    is_on_both_sides = all(
        side.total_counts.sum_class_costs(InstructionClass.MMA).execution_count for side in (diff.base, diff.head)
    )
    for cause in common.summarize_count_deltas(diff, finding_kinds.TENSOR_CORE, deltas, more_is_worse=is_on_both_sides):
        # A different kind of MMA also changes loads and layouts, so it must sort before those causes.
        is_different_kind = any(
            group not in diff.base.indices_by_group or group not in diff.head.indices_by_group for group in deltas
        )
        yield cause._replace(cycles=diff.max_cycles) if is_different_kind else cause
    if is_on_both_sides and not deltas and (wait_delta := diff.find_class_delta(InstructionClass.MMA_WAIT)):
        summary = "wgmma is serialized" if wait_delta.increased else "wgmma is serialized less"
        cause = diff.build_cause(
            finding_kinds.TENSOR_CORE,
            wait_delta,
            summary,
            f"{summary}: waits {wait_delta.counts_text}",
            wait_delta.increased,
        )
        yield cause._replace(is_modelled=False)


def detect_async_copy_change(diff: ProfileDiff) -> Iterator[Cause]:
    is_on_both_sides = all(
        side.total_counts.sum_class_costs(InstructionClass.ASYNC_COPY).execution_count
        for side in (diff.base, diff.head)
    )
    deltas = diff.find_group_deltas(InstructionClass.ASYNC_COPY)
    causes = list(
        common.mark_unmodelled(common.summarize_count_deltas(diff, finding_kinds.ASYNC_COPY, deltas, is_on_both_sides))
    )
    yield from causes
    base_wait, head_wait = (_find_hottest_copy_wait(side) for side in (diff.base, diff.head))
    if not causes and base_wait and head_wait and base_wait[0] != head_wait[0]:
        summary = f"{'fewer' if head_wait[0] < base_wait[0] else 'more'} asynchronous copies stay in flight"
        detail = f"a wait leaves {base_wait[0]} → {head_wait[0]} groups of asynchronous copies in flight"
        finding = diff.locate_finding(
            finding_kinds.ASYNC_COPY.make_finding("", summary, detail), head_wait[0] < base_wait[0], None, head_wait[1]
        )
        yield Cause(finding, diff.latency_delta_cycles, is_modelled=False)


def _find_hottest_copy_wait(profile: ExecutionProfile) -> tuple[int, int] | None:
    """Return the number of copy groups that the most executed wait in `profile` leaves in flight, and its index."""
    wait_indices = [
        index
        for form, indices in profile.listing.indices_by_form.items()
        if form.opcode == "DEPBAR"
        for index in indices
    ]
    if not wait_indices or not profile.total_counts.sum_class_costs(InstructionClass.ASYNC_COPY).execution_count:
        return None
    index = max(wait_indices, key=lambda index: profile.total_counts.instruction_counts[index])
    return get_pending_group_count(profile.listing.instructions[index]), index


def detect_unmodelled_instruction_change(diff: ProfileDiff) -> Iterator[Cause]:
    for cause in common.mark_unmodelled(
        common.summarize_count_deltas(
            diff, finding_kinds.OTHER_WORK, diff.find_group_deltas(InstructionClass.UNMODELLED)
        )
    ):
        yield cause._replace(finding=replace(cause.finding, worse=None))


def detect_ptxas_warning_change(diff: ProfileDiff) -> Iterator[Cause]:
    base_warnings, head_warnings = (set(side.listing.function.diagnostics) for side in (diff.base, diff.head))
    for warning in sorted(base_warnings ^ head_warnings):
        is_added = warning in head_warnings
        kind = finding_kinds.classify_ptxas_warning(warning)
        # A warning names the root cause of the other findings, so it sorts first.
        cycles = 0 if kind is finding_kinds.TENSOR_CORE and any(detect_tensor_core_change(diff)) else diff.max_cycles
        summary = "ptxas now warns" if is_added else "ptxas no longer warns"
        yield Cause(
            replace(kind.make_finding("", summary, f"{summary}: {warning}"), worse=is_added), cycles, is_modelled=False
        )
