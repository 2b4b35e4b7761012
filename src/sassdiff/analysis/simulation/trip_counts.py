"""Derives a loop's remaining trip count, and the final values of its induction variables, from sampled iterations."""

from collections.abc import Hashable, Sequence
from typing import NamedTuple

from sassdiff.analysis.occupancy import WARP_SIZE
from sassdiff.analysis.simulation.access_patterns import LaneMask
from sassdiff.analysis.simulation.values import DATA, DIVERGENT_DATA, Comparison, Registers, Value, get_first_lane
from sassdiff.sass.integer_semantics import MASK_32, Number, cast_to_signed

# An induction variable that is further from a data-dependent bound started from inconsistent sample values.
_MAX_DATA_DEPENDENT_DISTANCE = 1 << 20
type Strides = dict[Hashable, Number]
"""The stride of each induction variable, keyed by location."""


class RemainingTripCount(NamedTuple):
    instruction_index: int  # The comparison that ends the loop.
    per_thread: Number  # 0 if the induction variable moves away from its bound.
    per_warp: float  # The mean over the warps. A warp iterates as long as any of its threads does.
    stride: int
    dependence_mask: int


def find_induction_variables(first: Registers, second: Registers, third: Registers) -> Strides:
    """Return the stride of each register that advances linearly.

    `first`, `second` and `third` are the register states at the loop header in consecutive iterations. Two differences
    distinguish an induction variable from a register that doubles.
    """
    strides = {}
    for location, value in third.items():
        previous = second.get(location)
        if previous is None or previous is value or value.comparisons or location not in first:
            continue
        stride = value.concrete - previous.concrete & MASK_32
        if _are_lanes_equal(stride, previous.concrete - first[location].concrete & MASK_32):
            strides[location] = stride
    return strides


def _are_lanes_equal(left: Number, right: Number) -> bool:
    equal = left == right
    return equal if isinstance(equal, bool) else bool(equal.all())


def estimate_remaining_trip_count(
    samples: Sequence[Comparison], strides: Strides, lanes: LaneMask
) -> RemainingTripCount | None:
    """Return the remaining trip count that an exit condition implies, or None if it tests no induction variable.

    `samples` holds the same comparison in two or three consecutive iterations.
    """
    comparison, lane = samples[-1], int(lanes.argmax())
    differences = [cast_to_signed(sample.left - sample.right) for sample in samples]
    lane_differences = [
        _get_lane(difference, 0 if comparison.dependence_mask & DIVERGENT_DATA else lane) for difference in differences
    ]
    stride = lane_differences[-1] - lane_differences[-2]
    if len(samples) > 2:
        is_linear = stride == lane_differences[-2] - lane_differences[-3]
    else:
        is_linear = any(
            abs(cast_to_signed(_get_lane(candidate, lane))) == abs(stride) for candidate in strides.values()
        )
    if not stride or not is_linear:
        return None
    counts = _compute_remaining_trip_count(
        comparison.relation,
        lane_differences[-1] if comparison.dependence_mask & DIVERGENT_DATA else differences[-1],
        stride,
    )
    if comparison.dependence_mask & DATA:
        counts = counts * (abs(counts * stride) <= _MAX_DATA_DEPENDENT_DISTANCE)
    counts = counts * (counts > 0)
    return RemainingTripCount(
        comparison.instruction_index, *_aggregate_counts_by_warp(counts, lanes), abs(stride), comparison.dependence_mask
    )


def _get_lane(value: Number, lane: int) -> int:
    return value if isinstance(value, int) else int(value[lane])


def _compute_remaining_trip_count(relation: str, difference: Number, stride: int) -> Number:
    """Return the number of iterations until the result of `relation` changes.

    `difference` is the left operand minus the right operand, and it changes by `stride` in each iteration.
    """
    if relation in ("EQ", "NE"):
        return -(difference // stride)
    # The result of the comparison changes when the sign of `distance` does.
    distance = difference - 1 if relation in ("LE", "GT") else difference
    return -(distance // stride) * (distance < 0) + (distance // -stride + 1) * (distance >= 0)


def _aggregate_counts_by_warp(counts: Number, lanes: LaneMask) -> tuple[Number, float]:
    """Return the `counts` of the active `lanes`, and the mean of each active warp's maximum count."""
    if isinstance(counts, int) or _are_lanes_equal(counts[lanes], get_first_lane(counts[lanes])):
        count = _get_lane(counts, int(lanes.argmax()))
        return count, count
    warp_counts = (counts * lanes).reshape(-1, WARP_SIZE).max(1)
    return counts * lanes, float(warp_counts[lanes.reshape(-1, WARP_SIZE).any(1)].mean())


def select_earliest_exit(candidates: list[RemainingTripCount]) -> RemainingTripCount:
    """Return the one of `candidates` whose bound is reached first.

    A data-dependent bound is selected only if no other bound is reached.
    """
    return min(candidates, key=lambda count: (not count.per_warp, count.dependence_mask & DATA, count.per_warp))


def advance_induction_variables(registers: Registers, strides: Strides, remaining: RemainingTripCount) -> None:
    """Set each induction variable in `registers` to its value at the end of the loop."""
    for location, stride in strides.items():
        if value := registers.get(location):
            final_value = value.concrete + stride * remaining.per_thread & MASK_32
            registers[location] = Value(
                final_value, value.dependence_mask | remaining.dependence_mask & ~DIVERGENT_DATA
            )
