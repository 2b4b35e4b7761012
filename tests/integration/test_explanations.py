"""Checks the evidence that a report gives for a change, and the gate's decision on it."""

import tomllib

import pytest
from helpers import PROJECT_ROOT, apply_edits, compare_sources, get_kernel_statuses, make_kernel
from msgspec.structs import replace

import sassdiff
from sassdiff.gate.policy import apply_gate, make_policy
from sassdiff.model.config import Budget, read_config
from sassdiff.model.result import Policy

CASES = tomllib.loads((PROJECT_ROOT / "tests/cases/edits.toml").read_text())
# These cases are compiled as one source file. Each maps to a substring that only the names of its kernels have.
KERNEL_NAMES = {
    "load-becomes-predicated": "gather(",
    "vector-load-lost": "copy(Quad",
    "cache-policy": "copy(float",
    "starts-to-spill": "poly(",
    "constant-initializer": "weigh(",
    "shared-memory-grows": "reverse(",
    "launch-bounds-only": "clear(",
    "printf-format": "show(",
    "constants-trade-roles": "affine(",
    "version-namespace-bumped": "fill<",
}


def compare_cases(directory, case_names, *flags, **options):
    cases = [CASES[name] for name in case_names]
    base_source = "".join(case["source"] for case in cases)
    head_source = "".join(apply_edits(case["source"], case["edits"]) for case in cases)
    return compare_sources(directory, base_source, head_source, *flags, **options)


@pytest.fixture(scope="module")
def reports_by_case(tmp_path_factory):
    """A report for each case in `KERNEL_NAMES`, with only the kernels of that case."""
    report = compare_cases(tmp_path_factory.mktemp("evidence"), KERNEL_NAMES)
    (unit,) = report.units
    reports = {}
    for case_name, kernel_name in KERNEL_NAMES.items():
        kernels = tuple(kernel for kernel in unit.kernels if kernel_name in kernel.name)
        reports[case_name] = apply_gate(replace(report, units=(replace(unit, kernels=kernels),)))
    return reports


@pytest.mark.parametrize(
    ("name", "expected_phrases"),
    [
        ("load-becomes-predicated", ["1 LDS became predicated"]),
        ("vector-load-lost", ["LDG.128 became 4 LDG.32"]),
        ("cache-policy", ["loads are no longer read-only", "1 LDG became 1 LDG.EF"]),
        ("starts-to-spill", ["registers start to spill: ", "0 → 616", "LDL, STL added"]),
        ("constant-initializer", ["taps: at byte 8, 0x3ecccccd → 0x3f000000"]),
        (
            "shared-memory-grows",
            [
                "shared memory: 1024 → 48000 bytes",
                "would change from 100% to 50%, now limited by shared memory, if blocks have 256",
            ],
        ),
        ("launch-bounds-only", ["launch bounds: 1024, 1, 1 → 128, 1, 1"]),
        ("printf-format", ['"value %d\\n" became "value %x\\n"', 'c[&"value %x\\n"]']),
        ("constants-trade-roles", ["c[gain]", "c[bias]"]),
        ("version-namespace-bumped", ["renamed v_100::… → v_101::… in 3 kernels"]),
    ],
)
def test_report_shows_evidence(reports_by_case, name, expected_phrases):
    text = reports_by_case[name].render("text")
    for phrase in expected_phrases:
        assert phrase in text, text


def test_report_names_replaced_callee(tmp_path):
    assert "uses exact instead of fast" in compare_cases(tmp_path, ["other-callee"], "-rdc=true").render("text")


@pytest.mark.parametrize(
    ("name", "limit"), [("starts-to-spill", "stack_bytes = 9999"), ("shared-memory-grows", "occupancy = 50")]
)
def test_stack_and_occupancy_regressions_need_explicit_budget(reports_by_case, tmp_path, name, limit):
    other_limits = 'instructions = "900%"\nregisters = 99\nshared_bytes = 99999\nslower = true\n'
    for limits, expected_exit_code in ((other_limits, 1), (other_limits + limit, 0)):
        (tmp_path / "config.toml").write_text(f"[[budget]]\n{limits}")
        policy = make_policy(read_config(tmp_path / "config.toml"), sassdiff.Options())
        report = apply_gate(replace(reports_by_case[name], policy=policy))
        assert report.exit_code == expected_exit_code
        assert ("over budget" in report.render("text")) == bool(expected_exit_code)


def test_renamed_and_changed_kernel_is_matched(tmp_path):
    base_source = make_kernel("*x * 3", "scale") + "__global__ void gone(double* d) { *d = sqrt(*d); }"
    head_source = make_kernel("*x * 5", "multiply") + "__global__ void fresh() {}"
    report = compare_sources(tmp_path, base_source, head_source)
    assert get_kernel_statuses(report) == {"multiply": "changed", "gone": "removed", "fresh": "added"}
    (matched_kernel,) = [kernel for _, kernel in report.kernels() if kernel.reasons]
    assert matched_kernel.reasons == ("name", "operands")
    assert matched_kernel.hunks


def test_insertion_preserves_branch_labels(tmp_path):
    source = (
        "__global__ void k(volatile int* x, int n) {{ {}\n#pragma unroll 1\nfor (int i = 0; i < n; ++i) x[i] = i; }}"
    )
    report = compare_sources(tmp_path, source.format(""), source.format('asm volatile("membar.cta;");'))
    ((_, kernel),) = report.kernels()
    rows = [row for hunk in kernel.hunks for row in hunk.rows]
    assert [row for row in rows if row.mark in "!+-" and "BRA" in row.head + row.base] == []
    assert any(row.mark == "+" and row.head.startswith("MEMBAR") for row in rows)
    assert (kernel.head.loops, kernel.rows_left_out) == (1, 0)


@pytest.fixture(scope="module")
def mixed_report(tmp_path_factory):
    """A report with a changed operand, a rename, added instructions and an added kernel."""
    base_source = make_kernel(1, "tuned") + make_kernel("*x / 3", "before") + make_kernel("*x", "grown")
    head_source = (
        make_kernel(2, "tuned")
        + make_kernel("*x / 3", "after")
        + make_kernel("*x * x[9]", "grown")
        + "__global__ void fresh() {}"
    )
    return compare_sources(tmp_path_factory.mktemp("gate"), base_source, head_source)


@pytest.mark.parametrize(
    ("policy", "expected_failures"),
    [
        ({}, "fresh grown tuned"),
        ({"strict": True}, "after fresh grown tuned"),
        ({"strict": True, "allow": ("name", "added")}, "grown tuned"),
        ({"allow": ("operands",)}, "fresh grown"),
        ({"ignore": ("gr*", "_Z5tunedPi", "fresh()")}, ""),
        ({"budgets": (Budget(),)}, "fresh grown"),
        ({"budgets": (Budget(instructions="50%", registers=8),)}, "fresh"),
        (
            {
                "budgets": (Budget(kernels=("grown",), registers=99), Budget(instructions=99, registers=99)),
                "allow": ("instructions", "resources"),
            },
            "fresh grown",
        ),
    ],
)
def test_policy_determines_failing_kernels(mixed_report, policy, expected_failures):
    report = apply_gate(replace(mixed_report, policy=Policy(**policy)))
    failures = [kernel.name.partition("(")[0] for _, kernel in report.kernels() if not kernel.passed]
    assert failures == expected_failures.split()
    assert (report.verdict, report.exit_code) == ("changed", int(bool(expected_failures)))
    assert "tuned" in report.render("markdown")


def test_configured_block_size_determines_occupancy(tmp_path):
    ((_, kernel),) = compare_cases(tmp_path, ["immediate"], block_size=32).kernels()
    assert (kernel.head.occupancy, kernel.head.block_size_from) == (0.5, "configuration")
