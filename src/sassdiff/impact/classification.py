"""Classifies the impact of a change by its estimated time ratio, and checks the result under alternative scenarios."""

from collections.abc import Iterator
from itertools import chain
from typing import NamedTuple

import numpy as np

from sassdiff.analysis.cost_model import ModelParameters, compute_weighted_sum, estimate_cycles
from sassdiff.analysis.execution_profile import ExecutionProfile
from sassdiff.analysis.simulation.path_state import Likelihood
from sassdiff.impact import uncertainty
from sassdiff.impact.causes.occupancy import describe_occupancy_assumptions
from sassdiff.impact.causes.profile_diff import Cause, ProfileDiff
from sassdiff.model.result import Estimate, Impact

MIN_SIGNIFICANT_RATIO = 1.1
_MIN_RATIO_WITH_DOMINANT_CAUSE = 1.07
MAX_NEGLIGIBLE_RATIO = 1.04
_MAX_ALTERNATIVE_NEGLIGIBLE_RATIO = 1.1  # The limit under each alternative scenario.
_MAX_OPPOSITE_RATIO = 1.03  # The limit under an alternative scenario, in the opposite direction.
_MIN_RATIO_WITH_ASSUMED_TRIP_COUNT = 1.25


class _Scenario(NamedTuple):
    """A set of assumptions under which the time of each side is estimated."""

    description: str = ""  # A phrase that completes "the result depends on".
    unreached_weight: float = 0  # The execution frequency of code that the sample arguments do not reach.
    data_dependent_weight: float = 1  # The execution frequency of code under a data-dependent condition.
    trip_count_factor: float = 1
    bandwidth_fraction: float = 1
    compute_factor: float = 1
    has_random_addresses: bool = False
    uses_assumed_occupancy: bool = False


_DEFAULT_SCENARIO = _Scenario()
_RANDOM_ADDRESS_SCENARIO = _Scenario("data-dependent addresses", has_random_addresses=True)
_BRANCHES_NOT_TAKEN_SCENARIO = _Scenario("data-dependent branches", data_dependent_weight=0)
_ALTERNATIVE_SCENARIOS = (
    _Scenario("data-dependent branches", data_dependent_weight=0.5),
    _Scenario("code that only some arguments reach", unreached_weight=1),
    _Scenario("its trip counts", trip_count_factor=1 / 8),
    _Scenario("its cache hit rate", bandwidth_fraction=0.6),
    _Scenario("its occupancy, and the launch configuration is unknown", uses_assumed_occupancy=True),
    _Scenario("how well its arithmetic overlaps other instructions", compute_factor=1.6),
    _RANDOM_ADDRESS_SCENARIO,
)


class Classification(NamedTuple):
    impact: Impact
    estimate: Estimate


def classify_unsupported(unsupported_reason: str) -> Classification:
    """Return the classification of a function that cannot be analysed because of `unsupported_reason`."""
    return Classification("unclear", Estimate(doubt=f"it was not analysed, as {unsupported_reason}", is_analysed=False))


def classify_impact(diff: ProfileDiff, causes: list[Cause], unmodelled_reason: str | None) -> Classification:
    """Return the impact of `diff` and the estimate that it is based on.

    `unmodelled_reason` describes a change outside the instructions of the function, if there is one.
    """
    if unsupported_reason := diff.base.unsupported_reason or diff.head.unsupported_reason:
        return classify_unsupported(unsupported_reason)
    ratio = _estimate_time_ratio(diff, _DEFAULT_SCENARIO)
    impact: Impact = (
        "negligible" if _get_magnitude(ratio) <= MAX_NEGLIGIBLE_RATIO else "slower" if ratio > 1 else "faster"
    )
    if uncertainty_reason := next(uncertainty.find_workload_uncertainties(diff, ratio, MIN_SIGNIFICANT_RATIO), None):
        return Classification("unclear", Estimate(doubt=uncertainty_reason))
    if impact == "negligible":
        reasons = chain(
            filter(None, [unmodelled_reason]),
            uncertainty.find_negligible_uncertainties(diff, causes),
            _check_negligible_sensitivity(diff),
        )
    else:
        reasons = chain(
            uncertainty.find_direction_uncertainties(diff, impact == "slower"),
            _check_direction_sensitivity(diff, causes, ratio),
        )
    uncertainty_reason = next(reasons, None)
    return Classification(
        "unclear" if uncertainty_reason else impact,
        Estimate(round(ratio, 2), tuple(_describe_assumptions(diff)), uncertainty_reason),
    )


def _get_magnitude(ratio: float) -> float:
    return max(ratio, 1 / ratio)


def _estimate_time_ratio(diff: ProfileDiff, scenario: _Scenario) -> float:
    """Return the estimated time of the head divided by that of the base, under `scenario`."""
    resident_blocks = [side.model_parameters.resident_blocks for side in (diff.base, diff.head)]
    if describe_occupancy_assumptions(diff) and not scenario.uses_assumed_occupancy:
        warps_per_block = [side.trace.warp_count for side in (diff.base, diff.head)]
        min_resident_warps = min(blocks * warps for blocks, warps in zip(resident_blocks, warps_per_block, strict=True))
        resident_blocks = [min_resident_warps / warps for warps in warps_per_block]
    return _estimate_time(diff.head, scenario, resident_blocks[1]) / _estimate_time(
        diff.base, scenario, resident_blocks[0]
    )


def _estimate_time(profile: ExecutionProfile, scenario: _Scenario, resident_blocks: float) -> float:
    table, weight_by_likelihood = (
        profile.execution_table,
        np.array([scenario.unreached_weight, scenario.data_dependent_weight, 1]),
    )
    weights = weight_by_likelihood[table.likelihoods]
    if scenario.trip_count_factor != 1:
        weights = weights * scenario.trip_count_factor**table.in_run_time_loop
    conditions = ModelParameters(
        resident_blocks,
        profile.trace.warp_count,
        scenario.bandwidth_fraction,
        scenario.compute_factor,
        scenario.has_random_addresses,
    )
    return estimate_cycles(compute_weighted_sum(weights, profile.cost_model.pressures), conditions)


def _check_direction_sensitivity(diff: ProfileDiff, causes: list[Cause], ratio: float) -> Iterator[str]:
    """Yield an uncertainty reason if `ratio` is too close to 1, and for each scenario that does not confirm it."""
    if _get_magnitude(ratio) < _select_min_ratio(diff, causes, is_slower=ratio > 1):
        yield "the estimated difference is too small to classify"
    for scenario in _ALTERNATIVE_SCENARIOS:
        scenario_ratio = _estimate_time_ratio(diff, scenario)
        directed_ratio = scenario_ratio if ratio > 1 else 1 / scenario_ratio
        if directed_ratio < (_MAX_OPPOSITE_RATIO if scenario is _RANDOM_ADDRESS_SCENARIO else 1 / _MAX_OPPOSITE_RATIO):
            yield f"the result depends on {scenario.description}"


def _select_min_ratio(diff: ProfileDiff, causes: list[Cause], is_slower: bool) -> float:
    """Return the smallest time ratio at which `diff` is classified as slower or faster.

    Measurements show that a cause that takes much of the time overlaps other work less than the model predicts.
    """
    if diff.normalized_loop:
        return _MIN_RATIO_WITH_ASSUMED_TRIP_COUNT
    has_dominant_cause = any(
        cause.finding.worse == is_slower and cause.cycles >= diff.max_cycles / 2 for cause in causes[:1]
    )
    return _MIN_RATIO_WITH_DOMINANT_CAUSE if has_dominant_cause else MIN_SIGNIFICANT_RATIO


def _check_negligible_sensitivity(diff: ProfileDiff) -> Iterator[str]:
    """Yield an uncertainty reason for each scenario and each loop in which `diff` is not negligible."""
    for scenario in (*_ALTERNATIVE_SCENARIOS, _BRANCHES_NOT_TAKEN_SCENARIO):
        if _get_magnitude(_estimate_time_ratio(diff, scenario)) > _MAX_ALTERNATIVE_NEGLIGIBLE_RATIO:
            yield f"the result depends on {scenario.description}"
    for pair in diff.loop_pairs:
        if pair.has_runtime_bound and len(pair.sides) == 2:
            base_cycles, head_cycles = (
                estimate_cycles(loop.inclusive_counts.pressure, diff.base.model_parameters) for loop in pair.sides
            )
            if _get_magnitude(head_cycles / base_cycles) > _MAX_ALTERNATIVE_NEGLIGIBLE_RATIO:
                yield "one of its loops changed, and the result depends on that loop's trip count"


def _describe_assumptions(diff: ProfileDiff) -> Iterator[str]:
    head = diff.head
    if any(pair.has_runtime_bound for pair in diff.loop_pairs):
        yield "run-time trip counts are large"
    if diff.normalized_loop:
        yield "the run-time trip count of one side equals the constant of the other"
    if head.launch.block_shape is None:
        yield f"blocks have {' x '.join(str(size) for size in head.block_shape if size > 1)} threads"
    if any(execution.likelihood is Likelihood.DATA_DEPENDENT for execution in head.executions):
        yield "data-dependent branches take both paths"
    if not head.cost_model.machine.is_validated:
        yield "this generation's published throughputs apply"
