"""Tests the verdicts of the edits in tests/cases on three architectures."""

import os
import tomllib

import pytest
from helpers import PROJECT_ROOT, apply_edits, compile_to
from minimal_runtime import minimal_runtime, use_full_runtime  # noqa: F401

CASES = {
    name: case
    for path in sorted((PROJECT_ROOT / "tests/cases").glob("*.toml"))
    for name, case in tomllib.loads(path.read_text()).items()
}
CUDA_12_CASE_NAMES = [name for name, case in CASES.items() if case.get("cuda_12")]


def assert_expected_result(repo, case, archs, **options):
    """Commit the edit of `case`, and check its result on those of `archs` that `case` applies to."""
    head_source = apply_edits(case["source"], case["edits"])
    repo.commit_change({"kernels.cu": case["source"]}, {"kernels.cu": head_source})
    selected_archs = [arch for arch in archs if arch in case.get("archs", archs)]
    report = repo.diff(archs=selected_archs, flags=" ".join(case.get("flags", [])), **options)
    assert report.verdict != "error", report.render("text")
    assert {unit.arch for unit in report.units} == set(selected_archs)
    for unit in report.units:
        assert all(kernel.passed for kernel in unit.kernels) == case["neutral"], report.render("text")
        if "reason" in case:
            assert case["reason"] in {reason for kernel in unit.kernels for reason in kernel.reasons}, unit.arch
        statuses = {kernel.name.partition("(")[0]: kernel.status for kernel in unit.kernels}
        for name in case.get("identical", []):
            assert statuses[name] == "identical", statuses


@pytest.mark.parametrize("name", CASES)
def test_edit_has_expected_result(repo, monkeypatch, name):
    if CASES[name].get("full_runtime"):
        use_full_runtime(monkeypatch)
    assert_expected_result(repo, CASES[name], ["sm_80", "sm_90", "sm_120"])


def test_constant_address_is_resolved_on_every_architecture(repo):
    archs = [f"sm_{number}" for number in (75, 86, 87, 88, 89, 100, 103, 107, 110, 121)]
    assert_expected_result(repo, CASES["address-of-constant-escapes"], archs)


def test_minimal_runtime_produces_same_cubin_as_full_runtime(tmp_path, monkeypatch):
    source = """#include <cassert>
    __global__ void k(int* x) { assert(*x); printf("%d", atomicAdd(x, threadIdx.x)); __syncthreads(); }
    void launch(int* x) { k<<<1, 1>>>(x); }"""
    minimal_cubin = compile_to(tmp_path / "minimal/k.cubin", source, "-cubin", "-arch=sm_90")
    use_full_runtime(monkeypatch)
    full_cubin = compile_to(tmp_path / "full/k.cubin", source, "-cubin", "-arch=sm_90")
    assert minimal_cubin.read_bytes() == full_cubin.read_bytes()


@pytest.mark.external
@pytest.mark.parametrize("name", CUDA_12_CASE_NAMES)
def test_edit_has_expected_result_with_cuda_12(repo, monkeypatch, name):
    use_full_runtime(monkeypatch)
    assert_expected_result(repo, CASES[name], ["sm_80", "sm_90"], toolkit=os.environ["SASSDIFF_TEST_CUDA_12"])
