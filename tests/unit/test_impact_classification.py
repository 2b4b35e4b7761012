"""Checks the impact classification and its uncertainty reasons on small listings."""

import pytest
from profile_diffs import ARGUMENT_MODE, ASSUMED_LAUNCH, FMA, make_diff, make_loop, make_profile

from sassdiff.impact.causes import find_causes
from sassdiff.impact.classification import classify_impact

LOOP = make_loop(8 * FMA)
MODE_GUARD = f"ISETP.NE.AND P1, PT, RZ, {ARGUMENT_MODE}, PT; @!P1 BRA $end;"
DATA_GUARD = "FSETP.GT.AND P1, PT, R4, {}, PT; @P1 BRA $end;"
GATHER = "LOP3.LUT R9, R4, {:#x}, RZ, 0xc0, !PT; IMAD.WIDE R10, R9, 0x4, R6; LDG.E R4, desc[UR4][R10.64];"


def classify_change(base, head, unmodelled_reason=None):
    diff = make_diff(base, head)
    return classify_impact(diff, find_causes(diff), unmodelled_reason)


@pytest.mark.parametrize(
    ("base", "head"),
    [
        pytest.param(LOOP, make_loop(16 * FMA), id="longer-loop-body"),
        pytest.param(make_loop(8 * FMA, bound="0x400"), make_loop(8 * FMA, bound="0x800"), id="larger-trip-count"),
        pytest.param(make_loop(4 * FMA, stride=4), make_loop(FMA), id="unrolling-removed"),
        pytest.param(
            make_loop("IMAD R9, R0, 0x4, RZ; LDS R5, [R9]"),
            make_loop("IMAD R9, R0, 0x80, RZ; LDS R5, [R9]"),
            id="bank-conflict",
        ),
    ],
)
def test_regression_is_slower_and_its_revert_is_faster(base, head):
    impact, estimate = classify_change(base, head)
    reverted_impact, reverted_estimate = classify_change(head, base)
    assert (impact, reverted_impact) == ("slower", "faster")
    assert (estimate.doubt, reverted_estimate.doubt) == (None, None)
    assert reverted_estimate.time_ratio == pytest.approx(1 / estimate.time_ratio, abs=0.01)


def test_time_ratio_of_compute_bound_loop_follows_instruction_count():
    _, estimate = classify_change(make_loop(100 * FMA), make_loop(200 * FMA))
    assert estimate.time_ratio == pytest.approx(2, rel=0.05)


@pytest.mark.parametrize(
    "head",
    [
        pytest.param(LOOP.replace("R4, 1;", "R4, 2;"), id="other-immediate"),
        pytest.param(LOOP + FMA, id="instruction-after-loop"),
    ],
)
def test_change_without_cost_is_negligible(head):
    impact, estimate = classify_change(LOOP, head)
    assert (impact, estimate.time_ratio, estimate.doubt) == ("negligible", 1, None)


# Each case has a base, a head and the expected uncertainty reason.
UNCERTAIN_CHANGES = {
    "ratio between thresholds": (
        make_loop(100 * FMA),
        make_loop(106 * FMA),
        "the estimated difference is too small to classify",
    ),
    "other run-time bound": (
        LOOP,
        f"LDC R9, {ARGUMENT_MODE}; IMAD R9, R9, R9, RZ;" + make_loop(8 * FMA, bound="R9"),
        "a loop's trip count changed, and is known only at run time",
    ),
    "early exit": (LOOP, make_loop(8 * FMA + DATA_GUARD.format(9)) + "end:", "an early loop exit was added or removed"),
    "guard on argument": (
        MODE_GUARD + LOOP + "end:",
        LOOP,
        "a condition on an argument that guards much of its code was added or removed",
    ),
    "branch threshold": (
        DATA_GUARD.format(5) + LOOP + "end:",
        DATA_GUARD.format(9) + LOOP + "end:",
        "a constant changed before a data-dependent branch, so the control flow may differ",
    ),
    "gather range": (GATHER.format(0xFFF), GATHER.format(0x7FFF), "the range of data-dependent addresses changed"),
    "sleep duration": (
        "NANOSLEEP 0x14",
        "NANOSLEEP 0x1000",
        "a constant changed, and the operands of NANOSLEEP are not simulated",
    ),
    "unmodelled cause": (LOOP, LOOP + "MEMBAR.SC.GPU", "this change (memory-order) is not covered by the cost model"),
}


@pytest.mark.parametrize("name", UNCERTAIN_CHANGES)
def test_uncertain_change_is_unclear_in_both_directions(name):
    first, second, expected_reason = UNCERTAIN_CHANGES[name]
    for base, head in ((first, second), (second, first)):
        impact, estimate = classify_change(base, head)
        assert (impact, estimate.doubt) == ("unclear", expected_reason)


def test_unmodelled_reason_overrides_negligible_but_not_slower():
    impact, estimate = classify_change(LOOP, LOOP + FMA, "a callee changed")
    assert (impact, estimate.doubt) == ("unclear", "a callee changed")
    assert classify_change(LOOP, make_loop(16 * FMA), "a callee changed").impact == "slower"


def test_irreducible_control_flow_on_either_side_is_not_analysed():
    irreducible = f"@P1 BRA $second; first: {FMA} second: {FMA} @P2 BRA $first"
    for base, head in ((LOOP, irreducible), (irreducible, LOOP)):
        impact, estimate = classify_change(base, head)
        assert (impact, estimate.is_analysed, estimate.time_ratio) == ("unclear", False, None)
        assert "irreducible" in estimate.doubt


def test_estimate_lists_only_applicable_assumptions():
    assert classify_change(FMA, 2 * FMA).estimate.assumptions == ()
    base = make_profile(LOOP, ASSUMED_LAUNCH)
    head = make_profile(LOOP + FMA, ASSUMED_LAUNCH)
    expected_assumptions = ("run-time trip counts are large", "blocks have 256 threads")
    assert classify_change(base, head).estimate.assumptions == expected_assumptions
