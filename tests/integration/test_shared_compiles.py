"""Tests that a split or forked cicc generates exactly the code of an ordinary compilation."""

import math
import os

import pytest
from helpers import LARGE_HEADER, get_kernel_statuses, get_unit_statuses, make_kernel, make_toolkit

import sassdiff
from sassdiff.binaries.bitcode import BITCODE_MAGIC, enable_line_info
from sassdiff.builder.kinds.nvcc.token_comparison import get_common_prefix_length
from sassdiff.builder.stages import run_stage
from sassdiff.model.options import Options
from sassdiff.pipeline.diff_range import diff_range
from sassdiff.runtime.session import open_session
from sassdiff.vcs.git import find_repository
from sassdiff.vcs.revisions import resolve_range

pytestmark = pytest.mark.usefixtures("cache")
FLAG_SENSITIVE_SOURCE = """#include <cassert>
#include "bulk.h"
namespace { __constant__ float table[4] = {1, 2, 3, 4}; }
__device__ float unused(float x) { return x + 1; }
__global__ void NAME(float* __restrict__ x, double* y, int n) {
    assert(n > 0);
    for (int i = threadIdx.x; i < n; i += 32) x[i] = x[i] * table[i & 3] + x[i + 1];
    x[0] = sinf(x[1]) + sqrtf(x[2]) / x[3];
    *y = y[1] * y[2] + y[3] / y[4];
}
int NAME_on_host() { return 1; }
"""
FLAG_SETS = [
    "",
    "--use_fast_math -std=c++20 -w",
    "-lineinfo -fmad=false -prec-div=false --extended-lambda --expt-relaxed-constexpr",
    "-rdc=true -maxrregcount=24 -ftz=true -prec-sqrt=false -Werror=all-warnings --diag-suppress=177",
]
ARCH_PER_NVVM_VERSION = ["80", "120"]


def build_images(repo, caplog, **settings):
    """Return the base and head image of each unit, with their PTX and cubin digests, and the debug log."""
    caplog.clear()
    options = Options(cwd=repo.root, no_cache=True, all=True, jobs=1, lines="none", **settings)
    with caplog.at_level("DEBUG", "sassdiff"), open_session(options) as session:
        repository = find_repository(repo.root)
        _, built_units = diff_range(session, repository, resolve_range(repository, "HEAD~1..HEAD"))
    return [(unit.base.images[0], unit.head.images[0]) for unit in built_units], caplog.text


def assert_matches_ordinary_compilation(repo, caplog, monkeypatch, archs, is_split=True, **settings):
    repo.commit_change(
        LARGE_HEADER | {"k.cu": FLAG_SENSITIVE_SOURCE.replace("NAME", "first")},
        {"k.cu": FLAG_SENSITIVE_SOURCE.replace("NAME", "second")},
    )
    forked_images, log = build_images(repo, caplog, archs=archs, **settings)
    commands = [line for line in log.splitlines() if "/cicc " in line and "-libnvvm" not in line]
    modes = [("forked_compiler" in command, "-lgenfe" in command) for command in commands]
    assert modes == [(True, is_split)] * len(archs)
    monkeypatch.setattr("sassdiff.builder.kinds.nvcc.job.MIN_SHORTCUT_SOURCE_BYTES", math.inf)
    monkeypatch.setattr("sassdiff.builder.kinds.nvcc.ptx_compilation.MIN_FORK_PREFIX_BYTES", math.inf)
    ordinary_images, _ = build_images(repo, caplog, archs=archs, **settings)
    assert forked_images == ordinary_images


@pytest.mark.parametrize("flags", FLAG_SETS)
def test_split_compilation_matches_ordinary_compilation(repo, caplog, monkeypatch, flags):
    assert_matches_ordinary_compilation(repo, caplog, monkeypatch, ARCH_PER_NVVM_VERSION, flags=flags)


@pytest.mark.external
@pytest.mark.parametrize("flags", FLAG_SETS)
def test_split_compilation_matches_ordinary_compilation_with_cuda_12(repo, caplog, monkeypatch, flags):
    toolkit = os.environ["SASSDIFF_TEST_CUDA_12"]
    assert_matches_ordinary_compilation(repo, caplog, monkeypatch, ARCH_PER_NVVM_VERSION, flags=flags, toolkit=toolkit)


def test_unknown_flag_disables_split(repo, caplog, monkeypatch):
    """`tests/unit/test_cicc_split.py` covers other unknown flags."""
    assert_matches_ordinary_compilation(repo, caplog, monkeypatch, ["80"], is_split=False, flags="--restrict")


def compile_to_bitcode(repo, monkeypatch, arch, flags):
    """Return the bitcode that cicc's front end writes for the only unit of `repo`."""
    outputs = []

    def run_and_record_stage(session, stage, source):
        result = run_stage(session, stage, source)
        if "-lgenfe" in stage.command:
            outputs.append(result.output)
        return result

    monkeypatch.setattr("sassdiff.builder.kinds.nvcc.job.MIN_SHORTCUT_SOURCE_BYTES", 0)
    monkeypatch.setattr("sassdiff.builder.kinds.nvcc.ptx_compilation.run_stage", run_and_record_stage)
    options = Options(cwd=repo.root, archs=[arch], flags=flags, lines="none")
    sassdiff.snapshot("HEAD", repo.root.parent / "snapshot", options)
    (bitcode,) = outputs
    return bitcode


@pytest.mark.parametrize("arch", ["sm_90", "sm_120"])
def test_enable_line_info_matches_front_end_and_rejects_truncated_bitcode(repo, monkeypatch, arch):
    repo.commit({"k.cu": make_kernel("twice(x[1])", before="__device__ int twice(int x) { return 2 * x; }")})
    plain_bitcode = compile_to_bitcode(repo, monkeypatch, arch, "")
    line_info_bitcode = compile_to_bitcode(repo, monkeypatch, arch, "-lineinfo")
    assert plain_bitcode != line_info_bitcode
    assert enable_line_info(plain_bitcode) == line_info_bitcode
    emission_kind_offset = get_common_prefix_length(plain_bitcode, line_info_bitcode)
    for length in (0, len(BITCODE_MAGIC), emission_kind_offset // 2, emission_kind_offset):
        assert enable_line_info(plain_bitcode[:length]) is None, length


def commit_header_edit(repo, base_text, head_text):
    source = make_kernel("used(x[1])", before='#include "bulk.h"\n#include "a.h"')
    used_function = "__device__ inline int used(int x) { return x; }\n"
    base_files = LARGE_HEADER | {"k.cu": source, "a.h": base_text + used_function}
    return repo.commit_change(base_files, {"a.h": head_text + used_function})


@pytest.mark.parametrize("worker_count", [2, 4])
def test_edit_of_unused_template_skips_back_end(repo, caplog, monkeypatch, worker_count):
    monkeypatch.setattr("sassdiff.runtime.scheduler.compute_worker_count", lambda _: worker_count)
    commit_header_edit(repo, "template <class T> T half(T x) { return x / 2; }\n", "template <int N> struct other;\n")
    for front_end_count in (2, 0):
        caplog.clear()
        with caplog.at_level("DEBUG", "sassdiff"):
            report = repo.diff(lines="examples")
        assert (report.exit_code, get_unit_statuses(report)) == (0, {"k.cu": "unaffected"})
        assert caplog.text.count("/cicc ") == caplog.text.count("-lgenfe") == front_end_count
    assert get_kernel_statuses(repo.diff(all=True)) == {"k": "identical"}
    assert get_kernel_statuses(repo.diff(kernels=["k"])) == {"k": "identical"}


def test_line_info_build_reuses_bitcode(repo, caplog, monkeypatch):
    monkeypatch.setattr("sassdiff.runtime.scheduler.compute_worker_count", lambda _: 4)
    source = make_kernel("x[1]", before='#include "bulk.h"')
    repo.commit_change(LARGE_HEADER | {"k.cu": source}, {"k.cu": source.replace("x[1]", "x[1] / x[2]")})
    with caplog.at_level("DEBUG", "sassdiff"):
        assert "k.cu:2" in repo.diff(lines="examples").render("text")
    assert (caplog.text.count("-lgenfe"), caplog.text.count("-libnvvm")) == (2, 3)


def test_equal_bitcode_with_different_ptxas_flags_is_compared(repo):
    commit_header_edit(repo, "", "template <class T> struct other;\n")
    assert repo.diff(head_flags="-Xptxas=-O0").verdict == "changed"


@pytest.mark.parametrize(("base_text", "head_text", "side"), [("", "invalid;\n", "head"), ("invalid;\n", "", "base")])
def test_compile_error_names_failing_side(repo, base_text, head_text, side):
    report = commit_header_edit(repo, base_text, head_text).diff(jobs=1)
    assert report.exit_code == 2
    assert report.units[0].error.startswith(f"The {side} does not compile")
    assert "a.h(1)" in report.units[0].error


def test_compiler_that_cannot_be_forked_runs_separately(repo, tmp_path):
    toolkit = make_toolkit(tmp_path / "toolkit", cicc='"$REAL" "$@"; exit $?')
    report = commit_header_edit(repo, "", "__global__ void added() {}\n").diff(jobs=1, toolkit=str(toolkit))
    assert get_kernel_statuses(report) == {"k": "identical", "added": "added"}


def test_invalid_bitcode_from_cicc_exits_with_error(repo, tmp_path):
    toolkit = make_toolkit(tmp_path / "toolkit", cicc="echo invalid > output")
    assert commit_header_edit(repo, "", "__global__ void added() {}\n").diff(toolkit=str(toolkit)).exit_code == 2


def test_edits_of_overloads_and_specializations_with_warm_cache(repo):
    """Each edit looks unused, but changes the code exactly if it adds or removes the candidate for `int`."""
    function = "template <class T> __device__ int choose(T x) { return x; }\n"
    variable = "template <class T> constexpr int limit = 1;\n"
    source = make_kernel("choose(x[1]) + limit<int>", before='#include "bulk.h"\n#include "f.h"\n#include "g.h"')
    repo.commit(LARGE_HEADER | {"k.cu": source, "f.h": function, "g.h": variable})
    for edit, expected_verdict in (
        ({"f.h": function + "__device__ inline int choose(int*) { return 1; }"}, "identical"),
        ({"f.h": function + "__device__ inline int choose(int) { return 2; }"}, "changed"),
        ({"g.h": variable + "template <> constexpr int limit<long> = 5;"}, "identical"),
        ({"g.h": variable + "template <> constexpr int limit<int> = 5;"}, "changed"),
        ({"g.h": variable + "template <> constexpr int limit<long> = 5;"}, "changed"),
    ):
        repo.write(edit)
        assert repo.diff("HEAD", jobs=1).verdict == expected_verdict, edit
        repo.commit()
