"""Builds the common form of a cause: the count of an instruction group changed, or one group replaced another."""

from collections.abc import Iterable, Iterator

from sassdiff.analysis.instruction_classes import InstructionGroup
from sassdiff.impact.causes.profile_diff import Cause, Delta, ProfileDiff
from sassdiff.model.finding_kinds import FindingKind

_LARGE_TIME_FRACTION = 0.1


def summarize_count_deltas(
    diff: ProfileDiff, kind: FindingKind, deltas: dict[InstructionGroup, Delta], more_is_worse: bool = True
) -> Iterator[Cause]:
    """Yield one cause that describes the first of `deltas` and has the net cost of all of them."""
    if not deltas:
        return
    first_group, first_delta = next(iter(deltas.items()))
    net_cycles = sum(delta.head.cycles - delta.base.cycles for delta in deltas.values())
    opposite_group = next(
        (
            group
            for group, delta in deltas.items()
            if delta.increased != first_delta.increased and delta.scope is first_delta.scope
        ),
        None,
    )
    if opposite_group is None:
        summary, detail = (
            f"{first_group.label} {first_delta.direction_text}",
            f"{first_group.label} {first_delta.counts_text}",
        )
        cause = diff.build_cause(kind, first_delta, summary, detail, worse=first_delta.increased == more_is_worse)
    else:
        base_group, head_group = (
            (opposite_group, first_group) if first_delta.increased else (first_group, opposite_group)
        )
        detail = f"{head_group.label} {deltas[head_group].counts_text}, replacing {base_group.label}"
        cause = diff.build_cause(
            kind, deltas[head_group], f"{base_group.label} became {head_group.label}", detail, worse=net_cycles > 0
        )
    yield cause._replace(cycles=max(abs(net_cycles), first_delta.cycles / 2))


def mark_unmodelled_if_large(diff: ProfileDiff, causes: Iterable[Cause]) -> Iterator[Cause]:
    """Return `causes`, with those that take a large fraction of the time of `diff` marked as unmodelled.

    This is for instructions that may overlap others less than the model predicts, as they stall threads or fill L1.
    """
    return (
        cause._replace(is_modelled=cause.is_modelled and cause.cycles < _LARGE_TIME_FRACTION * diff.max_cycles)
        for cause in causes
    )


def mark_unmodelled(causes: Iterator[Cause]) -> Iterator[Cause]:
    return (cause._replace(is_modelled=False) for cause in causes)
