"""Detects changes in register spills, arrays in local memory and dynamically indexed arrays in registers."""

from collections.abc import Iterator

from sassdiff.analysis.instruction_classes import InstructionClass
from sassdiff.impact.causes.instruction_counts import mark_unmodelled_if_large
from sassdiff.impact.causes.profile_diff import Cause, ProfileDiff
from sassdiff.model import finding_kinds
from sassdiff.normalizer.function_properties import get_stack_bytes


def detect_spill_change(diff: ProfileDiff) -> Iterator[Cause]:
    if not (delta := diff.find_class_delta(InstructionClass.SPILL)):
        return
    base_count, head_count = (
        side.total_counts.sum_class_costs(InstructionClass.SPILL).execution_count for side in (diff.base, diff.head)
    )
    if delta.increased:
        summary = "registers spill more" if base_count else "registers start to spill"
    else:
        summary = "registers spill less" if head_count else "registers no longer spill"
    cause = diff.build_cause(
        finding_kinds.SPILL, delta, summary, f"{summary}: spill loads and stores {delta.counts_text}", delta.increased
    )
    yield from mark_unmodelled_if_large(diff, [cause])


def detect_local_array_change(diff: ProfileDiff) -> Iterator[Cause]:
    delta = diff.find_class_delta(InstructionClass.LOCAL_ARRAY)
    if not delta or delta.is_rarely_executed or _is_caused_by_printf(diff):
        return
    base_bytes, head_bytes = (get_stack_bytes(side.listing.function) for side in (diff.base, diff.head))
    base_count, head_count = (
        side.total_counts.sum_class_costs(InstructionClass.LOCAL_ARRAY).execution_count
        for side in (diff.base, diff.head)
    )
    if not base_count:
        summary, detail = (
            "an array moved to local memory",
            f"an array or a struct moved to local memory ({head_bytes:,} bytes)",
        )
    elif not head_count:
        summary, detail = (
            "an array moved out of local memory",
            f"an array or a struct moved out of local memory ({base_bytes:,} bytes)",
        )
    else:
        summary = detail = f"an array in local memory is accessed {'more' if delta.increased else 'less'}"
    detail += f": local loads and stores {delta.counts_text}"
    yield from mark_unmodelled_if_large(
        diff, [diff.build_cause(finding_kinds.LOCAL_ARRAY, delta, summary, detail, delta.increased)]
    )


def detect_register_indexing_change(diff: ProfileDiff) -> Iterator[Cause]:
    """Yield a cause if dynamic indexing of an array in registers was added or removed.

    The finding code is that of an array in local memory, because both result from the same edit and have the same fix.
    """
    if (delta := diff.find_class_delta(InstructionClass.REGISTER_INDEXING)) and not delta.is_rarely_executed:
        summary = f"an array in registers is {'now' if delta.increased else 'no longer'} indexed by a variable"
        detail = f"{summary}: index comparisons {delta.counts_text}"
        yield diff.build_cause(finding_kinds.LOCAL_ARRAY, delta, summary, detail, delta.increased)


def _is_caused_by_printf(diff: ProfileDiff) -> bool:
    """Return whether the local accesses of `diff` only pass arguments to printf, which is then the reported cause."""
    printf_delta, local_delta = (
        diff.find_class_delta(InstructionClass.PRINTF),
        diff.find_class_delta(InstructionClass.LOCAL_ARRAY),
    )
    return bool(printf_delta and local_delta and local_delta.cycles < printf_delta.cycles)
