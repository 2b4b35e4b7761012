"""Tests how a changed kernel is checked against a budget."""

import pytest

from sassdiff.gate.budgets import check_budget
from sassdiff.model.config import Budget
from sassdiff.model.result import Estimate, Kernel, Loop, LoopMeasures, Measures

WITHIN_BUDGET = (True, "within budget")
BASE_METRICS = {"instructions": 200, "registers": 32, "stack_bytes": 0, "shared_bytes": 1024, "occupancy": 0.5}


def make_changed_kernel(head_metrics=None, kind="kernel", **fields):
    """Return a kernel whose head differs from `BASE_METRICS` in `head_metrics`."""
    base = Measures(symbol="k", name="k", target="k.cu", **BASE_METRICS)
    head = Measures(symbol="k", name="k", target="k.cu", **BASE_METRICS | (head_metrics or {}))
    return Kernel(name="k", kind=kind, status="changed", reasons=("instructions",), base=base, head=head, **fields)


def make_loop_measures(cycles=10.0, spills=0.0):
    counts = {"instructions": 8, "loads": 1, "stores": 1, "mmas": 0}
    return LoopMeasures(
        position=0, step=1, unrolled=1, spills=spills, estimated_cycles=cycles, bound="memory", **counts
    )


def make_kernel_with_loop(base, head):
    return make_changed_kernel(loops=(Loop(depth=1, iterations=None, base=base, head=head),))


@pytest.mark.parametrize(
    ("metric", "limit", "value_at_limit", "value_over_limit"),
    [
        ("instructions", 5, 205, 206),
        ("instructions", "10%", 220, 221),
        ("instructions", "2.5 %", 205, 206),
        ("registers", 8, 40, 41),
        ("stack_bytes", "900%", 0, 4),
        ("shared_bytes", 1024, 2048, 2049),
        # A number limits the loss of occupancy in percentage points. A percentage is relative to the base.
        ("occupancy", 10, 0.4, 0.39),
        ("occupancy", "10%", 0.45, 0.44),
    ],
)
def test_limit_is_inclusive(metric, limit, value_at_limit, value_over_limit):
    budget = Budget(**{metric: limit})
    assert check_budget(make_changed_kernel({metric: value_at_limit}), budget) == WITHIN_BUDGET
    passed, note = check_budget(make_changed_kernel({metric: value_over_limit}), budget)
    assert not passed
    assert note.endswith(f"(allowed regression: {limit})")


def test_omitted_limits_are_zero_and_every_violation_is_listed():
    assert check_budget(make_changed_kernel({"registers": 33, "occupancy": 0.25}), Budget()) == (
        False,
        "over budget: registers 32 → 33 (allowed regression: 0); occupancy 50% → 25% (allowed regression: 0)",
    )


def test_improvements_are_within_budget():
    kernel = make_changed_kernel({"instructions": 100, "registers": 16, "shared_bytes": 0, "occupancy": 1.0})
    assert check_budget(kernel, Budget()) == WITHIN_BUDGET


def test_unmeasured_metric_exceeds_budget():
    result = check_budget(make_changed_kernel({"instructions": None}), Budget(instructions=999))
    assert result == (False, "over budget: instructions could not be measured")


def test_occupancy_limit_does_not_apply_to_device_function():
    assert check_budget(make_changed_kernel({"occupancy": None}, kind="function"), Budget()) == WITHIN_BUDGET


@pytest.mark.parametrize(
    ("impact", "allows_slower", "expected_pass"),
    [("slower", False, False), ("slower", True, True), ("unclear", False, True)],
)
def test_slower_impact_must_be_allowed_explicitly(impact, allows_slower, expected_pass):
    passed, _ = check_budget(make_changed_kernel(impact=impact), Budget(slower=allows_slower))
    assert passed == expected_pass


def test_loop_limits_default_to_unlimited():
    kernel = make_kernel_with_loop(make_loop_measures(), make_loop_measures(cycles=1000, spills=50))
    assert check_budget(kernel, Budget()) == WITHIN_BUDGET


def test_loop_limit_applies_per_iteration():
    kernel = make_kernel_with_loop(make_loop_measures(cycles=10), make_loop_measures(cycles=12))
    assert check_budget(kernel, Budget(loop_cycles="20%")) == WITHIN_BUDGET
    assert check_budget(kernel, Budget(loop_cycles=1)) == (
        False,
        "over budget: a loop's estimated cycles 10 → 12 per iteration (allowed regression: 1)",
    )


def test_added_loop_is_compared_with_zero():
    kernel = make_kernel_with_loop(None, make_loop_measures(spills=2))
    assert check_budget(kernel, Budget(loop_spills=2)) == WITHIN_BUDGET
    assert not check_budget(kernel, Budget(loop_spills=1))[0]


def test_removed_loop_is_within_budget():
    kernel = make_kernel_with_loop(make_loop_measures(spills=2), None)
    assert check_budget(kernel, Budget(loop_spills=0, loop_cycles=0)) == WITHIN_BUDGET


def test_failed_simulation_exceeds_only_loop_limits():
    kernel = make_changed_kernel(estimate=Estimate(is_analysed=False))
    assert check_budget(kernel, Budget()) == WITHIN_BUDGET
    assert check_budget(kernel, Budget(loop_spills=9)) == (
        False,
        "over budget: its loops' spills could not be measured",
    )
