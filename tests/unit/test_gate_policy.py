"""Tests how the gate's policy is built, and how it determines the result of each kernel and the verdict."""

import pytest
from helpers import expect_error
from msgspec.structs import replace

from sassdiff.gate.policy import apply_gate, finalize_verdict, make_policy
from sassdiff.model.config import Budget, Config
from sassdiff.model.options import Options
from sassdiff.model.result import Estimate, Finding, Kernel, Measures, Policy, Report, Source, Unit

EQUIVALENT_REASONS = ("name", "addresses", "assert-lines", "registers")
CHANGE_REASONS = ("schedule", "operands", "instructions", "data", "resources")


def make_measures(name, registers=32):
    metrics = {"instructions": 100, "registers": registers, "stack_bytes": 0, "shared_bytes": 0, "occupancy": 1.0}
    return Measures(symbol=f"_Z{len(name)}{name}Pi", name=f"{name}(int*)", target="k.cu", **metrics)


def make_kernel_result(status="changed", reasons=("operands",), **fields):
    defaults = {"name": "k(int*)", "kind": "kernel", "base": make_measures("k"), "head": make_measures("k")}
    return Kernel(status=status, reasons=reasons, **defaults | fields)


def make_spill_finding(worse):
    return Finding("resources", 1, "", "spills", "spills changed", code="spill", worse=worse)


IDENTICAL_KERNEL = make_kernel_result("identical", ())
EQUIVALENT_KERNEL = make_kernel_result("equivalent", ("addresses",))
CHANGED_KERNEL = make_kernel_result()
ADDED_KERNEL = make_kernel_result("added", (), base=None)
REMOVED_KERNEL = make_kernel_result("removed", (), head=None)


def make_report(*kernels, unit_status="compared", **policy_fields):
    unit = Unit(target="k.cu", arch="sm_90", status=unit_status, kernels=kernels)
    return Report(base=Source("base"), head=Source("head"), policy=Policy(**policy_fields), units=(unit,))


def evaluate_kernel(kernel, **policy_fields):
    """Return whether `kernel` passes the policy, and the gate's note."""
    ((_, gated_kernel),) = apply_gate(make_report(kernel, **policy_fields)).kernels()
    return gated_kernel.passed, gated_kernel.gate


@pytest.mark.parametrize("reason", EQUIVALENT_REASONS)
def test_equivalent_difference_fails_only_in_strict_mode(reason):
    kernel = make_kernel_result("equivalent", (reason,))
    assert evaluate_kernel(kernel) == (True, None)
    assert evaluate_kernel(kernel, strict=True) == (False, None)
    assert evaluate_kernel(kernel, strict=True, allow=(reason,)) == (True, "allowed")


@pytest.mark.parametrize("reason", CHANGE_REASONS)
def test_change_fails_unless_its_reason_is_allowed(reason):
    kernel = make_kernel_result(reasons=("name", reason))
    assert evaluate_kernel(kernel) == (False, None)
    assert evaluate_kernel(kernel, allow=(reason,)) == (True, "allowed")


def test_partially_allowed_change_names_remaining_reasons():
    kernel = make_kernel_result(reasons=("operands", "resources", "data"))
    assert evaluate_kernel(kernel, allow=("operands",)) == (False, "not allowed to differ in data, resources")


@pytest.mark.parametrize("kernel", [ADDED_KERNEL, REMOVED_KERNEL], ids=["added", "removed"])
def test_one_sided_kernel_fails_unless_its_status_is_allowed(kernel):
    assert evaluate_kernel(kernel, allow=CHANGE_REASONS, budgets=(Budget(),), fail_on="risk") == (False, None)
    assert evaluate_kernel(kernel, allow=(kernel.status,)) == (True, "allowed")
    assert evaluate_kernel(kernel, ignore=("k",)) == (True, "ignored")


def test_renamed_kernel_does_not_obtain_waivers_of_its_new_name():
    kernel = make_kernel_result(reasons=("name", "operands"), head=make_measures("waived"))
    assert evaluate_kernel(kernel, ignore=("waived",)) == (False, None)
    assert evaluate_kernel(kernel, budgets=(Budget(kernels=("waived",)),)) == (False, None)
    assert evaluate_kernel(kernel, ignore=("k",)) == (True, "ignored")


@pytest.mark.parametrize(
    ("impact", "expected_pass"),
    [("faster", True), ("negligible", True), ("unclear", False), ("slower", False), (None, False)],
)
def test_risk_gate_passes_only_low_risk_impacts(impact, expected_pass):
    kernel = make_kernel_result(impact=impact)
    assert evaluate_kernel(kernel, fail_on="risk") == (expected_pass, "low risk" if expected_pass else None)
    assert evaluate_kernel(kernel) == (False, None)


@pytest.mark.parametrize("waiver", [{"allow": ("operands",)}, {"fail_on": "risk"}, {"budgets": (Budget(),)}])
def test_denied_regression_overrides_every_waiver_except_ignore(waiver):
    kernel = make_kernel_result(impact="negligible", findings=(make_spill_finding(worse=True),))
    assert evaluate_kernel(kernel, deny=("division",), **waiver)[0]
    assert evaluate_kernel(kernel, deny=("spill",), **waiver) == (False, "denied: it got worse in spill")
    assert evaluate_kernel(kernel, deny=("spill",), ignore=("k",), **waiver) == (True, "ignored")


@pytest.mark.parametrize("worse", [False, None])
def test_finding_that_is_not_regression_is_not_denied(worse):
    kernel = make_kernel_result(findings=(make_spill_finding(worse),))
    assert evaluate_kernel(kernel, deny=("spill",), allow=("operands",)) == (True, "allowed")


def test_deny_fails_kernel_whose_simulation_failed():
    kernel = make_kernel_result(estimate=Estimate(is_analysed=False))
    assert evaluate_kernel(kernel, allow=("operands",)) == (True, "allowed")
    result = evaluate_kernel(kernel, allow=("operands",), deny=("spill",))
    assert result == (False, "denied: it could not be checked for spill")


def test_first_matching_budget_overrides_later_budgets_and_other_waivers():
    kernel = make_kernel_result(head=make_measures("k", registers=40), impact="negligible")
    unrelated, restrictive, permissive = Budget(kernels=("other",)), Budget(), Budget(registers=8)
    assert evaluate_kernel(kernel, budgets=(unrelated, permissive, restrictive)) == (True, "within budget")
    assert not evaluate_kernel(kernel, budgets=(restrictive, permissive), allow=("operands",), fail_on="risk")[0]


def test_budget_does_not_apply_to_variable():
    variable = make_kernel_result(kind="data", reasons=("data",))
    assert evaluate_kernel(variable, budgets=(Budget(),)) == (False, None)


@pytest.mark.parametrize(
    ("kernels", "expected_verdict", "expected_exit_code"),
    [
        ([IDENTICAL_KERNEL], "identical", 0),
        ([IDENTICAL_KERNEL, EQUIVALENT_KERNEL], "equivalent", 0),
        ([EQUIVALENT_KERNEL, CHANGED_KERNEL], "changed", 1),
        ([IDENTICAL_KERNEL, ADDED_KERNEL], "changed", 1),
        ([IDENTICAL_KERNEL, REMOVED_KERNEL], "changed", 1),
    ],
)
def test_verdict_is_most_severe_kernel_status(kernels, expected_verdict, expected_exit_code):
    report = apply_gate(make_report(*kernels))
    assert (report.verdict, report.exit_code) == (expected_verdict, expected_exit_code)


def test_waiver_changes_exit_code_but_not_verdict():
    report = apply_gate(make_report(CHANGED_KERNEL, ignore=("*",)))
    assert (report.verdict, report.exit_code) == ("changed", 0)


def test_failed_unit_is_error_despite_waiver():
    report = apply_gate(make_report(IDENTICAL_KERNEL, unit_status="error", ignore=("*",)))
    assert (report.verdict, report.passed, report.exit_code) == ("error", False, 2)


def test_report_without_kernels_is_error_unless_kernels_were_skipped():
    report = apply_gate(make_report())
    assert report.exit_code == 2
    assert report.errors[0].startswith("No kernels were found")
    assert apply_gate(make_report(unit_status="unaffected")).exit_code == 0
    assert apply_gate(make_report(), is_shard=True).exit_code == 0


def test_unmatched_kernel_pattern_is_error():
    (error,) = apply_gate(make_report(IDENTICAL_KERNEL, kernels=("k", "absent"))).errors
    assert error.startswith("The kernel pattern 'absent' matches nothing.")


@pytest.mark.parametrize("waiver", [{"ignore": ("absent",)}, {"budgets": (Budget(kernels=("absent",)),)}])
def test_unmatched_waiver_is_error_only_if_waivers_are_checked(waiver):
    assert apply_gate(make_report(IDENTICAL_KERNEL, check_waivers=True, **waiver)).exit_code == 2
    assert apply_gate(make_report(IDENTICAL_KERNEL, check_waivers=False, **waiver)).exit_code == 0


@pytest.mark.parametrize(
    ("kernel", "policy_fields", "is_shard", "expected_exit_code"),
    [
        (IDENTICAL_KERNEL, {}, False, 2),
        (IDENTICAL_KERNEL, {}, True, 0),
        (IDENTICAL_KERNEL, {"ignore": ("unlaunched",)}, False, 0),
        (IDENTICAL_KERNEL, {"kernels": ("k",)}, False, 0),
        (CHANGED_KERNEL, {}, False, 1),
    ],
)
def test_unlaunched_kernel_is_error_only_if_gate_would_pass(kernel, policy_fields, is_shard, expected_exit_code):
    report = replace(apply_gate(make_report(kernel, **policy_fields)), unlaunched_kernels=("unlaunched",))
    assert finalize_verdict(report, is_shard).exit_code == expected_exit_code


def test_error_added_after_gating_changes_verdict():
    report = finalize_verdict(replace(apply_gate(make_report(IDENTICAL_KERNEL)), errors=("A file was not read.",)))
    assert (report.verdict, report.passed) == ("error", False)


def test_options_extend_configured_lists_and_override_other_settings():
    config = Config(kernels=("a",), ignore=("b",), allow=("data",), deny=("spill",), fail_on="risk", block_size=64)
    options = Options(
        kernels=["c"], ignore=["d"], allow=["Operands, added"], deny=["division"], fail_on="change", block_size=128
    )
    policy = make_policy(config, options)
    assert (policy.kernels, policy.fail_on, policy.block_size) == (("c",), "change", 128)
    assert policy.ignore == ("b", "d")
    assert policy.allow == ("data", "operands", "added")
    assert policy.deny == ("spill", "division")


def test_configured_waivers_are_checked_only_if_run_includes_every_kernel():
    config = Config(ignore=("k",))
    assert make_policy(config, Options()).check_waivers
    assert not make_policy(config, Options(targets=["a.cu"])).check_waivers
    assert not make_policy(config, Options(kernels=["a"])).check_waivers


@pytest.mark.parametrize(
    ("options", "expected_message"),
    [
        (Options(allow=["operand"]), r"Cannot allow 'operand'\. Did you mean 'operands'"),
        (Options(deny=["spills"]), r"Cannot deny 'spills'\. Did you mean 'spill'"),
        (Options(block_size=0), "--block-size is 0"),
        (Options(block_size=1025), "--block-size is 1025"),
    ],
)
def test_invalid_option_is_rejected(options, expected_message):
    with expect_error(expected_message):
        make_policy(Config(), options)
