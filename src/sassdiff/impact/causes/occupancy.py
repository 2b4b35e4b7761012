"""Detects a change in occupancy, and reports its limiter."""

from collections.abc import Iterator

from msgspec.structs import replace

from sassdiff.analysis.cost_model import estimate_cycles
from sassdiff.impact.causes.profile_diff import Cause, ProfileDiff
from sassdiff.model import finding_kinds
from sassdiff.model.finding_kinds import Rank

# With this minimum cost, occupancy sorts before negligible causes even if the model predicts no effect.
_MIN_TIME_FRACTION = 0.01


def detect_occupancy_change(diff: ProfileDiff) -> Iterator[Cause]:
    base, head = diff.base, diff.head
    if not base.occupancy or not head.occupancy or base.occupancy.fraction == head.occupancy.fraction:
        return
    decreased = head.occupancy.fraction < base.occupancy.fraction
    lower_occupancy = (head if decreased else base).occupancy
    assert lower_occupancy
    verb = "decreased" if decreased else "increased"
    percentages = f"from {base.occupancy.fraction:.0%} to {head.occupancy.fraction:.0%}"
    reason = f"{'now' if decreased else 'previously'} limited by {lower_occupancy.limiter}"
    if assumptions := describe_occupancy_assumptions(diff):
        detail = f"occupancy would change {percentages}, {reason}, if {assumptions}"
        finding = finding_kinds.OCCUPANCY.make_finding("", "occupancy may have changed", detail, Rank.ASSUMED_OCCUPANCY)
        yield Cause(replace(finding, worse=decreased), 0)
        return
    finding = finding_kinds.OCCUPANCY.make_finding("", f"occupancy {verb}", f"occupancy {verb} {percentages}, {reason}")
    cycles_at_base_occupancy, cycles_at_head_occupancy = (
        estimate_cycles(head.total_counts.pressure, side.model_parameters) for side in (base, head)
    )
    yield Cause(
        replace(finding, worse=decreased),
        max(abs(cycles_at_head_occupancy - cycles_at_base_occupancy), _MIN_TIME_FRACTION * diff.max_cycles),
    )


def describe_occupancy_assumptions(diff: ProfileDiff) -> str | None:
    """Return the assumed launch parameters that the occupancy in `diff` depends on, or None if there are none."""
    assumptions = []
    if diff.head.launch.source == "default":
        assumptions.append(f"blocks have {diff.head.launch.thread_count} threads")
    if diff.base.lacks_dynamic_shared or diff.head.lacks_dynamic_shared:
        assumptions.append("its dynamic shared memory is small")
    return " and ".join(assumptions) or None
