"""Diff coverage of C++ edits. A line that ends in `// =reason` is edited, and must get that reason."""

import json
import re

import pytest
from helpers import LARGE_HEADER, Repo, make_kernel, write_files

import sassdiff

HEADER = """#ifndef OPS_CUH
#define OPS_CUH
#include <nv/target>
#define DEVICE_FUNCTION __device__ __forceinline__
#define HOST_FUNCTION inline
#define TILE 11 // =compile-time
struct Tuning { static constexpr int items = 11; }; // =compile-time
__constant__ int table[2] = {11, 0}; // =covered
__host__ __device__ constexpr int fold() { return 11; } // =compile-time
HOST_FUNCTION int on_host(int x) {
  return x + 11; // =host
}
__device__ int never_called(int x) {
  return x + 11; // =not-instantiated
}
#define DEFINE_OPERATION(name, factor) __device__ int name(int x) { return x * factor; }
#ifdef _WIN32
static const int retry_count = 11; // =compile-time
#endif
DEFINE_OPERATION(unused, 11) // =compile-time
__device__ int through_pointer(int x) {
  return x + 11; // =covered
}
__device__ int (*pointer)(int) = through_pointer;
template <class T> struct Agent {
  DEVICE_FUNCTION
  T spare(T x) {
    return x * 11; // =not-instantiated
  }
  DEVICE_FUNCTION T used(T x,
                         int scale = 11) { // =covered
    constexpr int folded = fold();
    if constexpr (sizeof(T) == 4) {
      x += max(x,
               11); // =covered
    } else {
      x += 11; // =inactive-branch
    }
    if constexpr (sizeof(T) == 2)
      x -= 11; // =inactive-branch
    if (sizeof(T) == 4) {
      x += 11; // =covered
    } else {
      x -= 11; // =inactive-branch
    }
    if constexpr (sizeof(T) == 2) x -= 11; // =inactive-branch
    if (sizeof(T) == 2) x -= 11; // =inactive-branch
    if (x > 0) x -= 11; // =covered
    if constexpr (sizeof(T) == 2) {
      const int old_value = atomicAdd(&x, 11); // =inactive-branch
    }
#ifdef FAST
#pragma unroll 11 // =inactive-branch
#endif
    for (int i = 0; i < x; i++) x -= i;
    auto called = [](T y) {
      return y * 11; // =covered
    };
    auto uncalled = [](T y) {
      return y * 11; // =inactive-branch
    };
#ifdef FAST
    x *= 11; // =inactive-branch
#endif
#if 0
    x *= 11; // =host
#endif
#ifndef __CUDA_ARCH__
    x *= 11; // =host
#endif
    NV_IF_TARGET(NV_PROVIDES_SM_100,
      (x += __clz(11);), // =inactive-branch
      (x += __popc(11);)); // =covered
    NV_IF_TARGET(NV_IS_HOST,
      (x += 11;)); // =host
    return called(x) * scale + folded + pointer(x);
  }
};
#endif
"""
SOURCE = """#include "ops.cuh"
__global__ void k(int* x) { *x = Agent<int>().used(*x) + table[*x]; }
void launch(int* x, int n) {
  int unrelated = 11; // =host
  int blocks = n / 11; // =host-launch
  k<<<blocks, 11>>>(x); // =host-launch
}
const char* jit = "__global__ void scale(float* x) { *x *= 11; }"; // =no-target
"""
UNREAD = """template <class T> __device__ T helper(T x) {
  return x * 11; // =no-target
}
inline int host_helper() { return 11; } // =host
#ifdef CDP
#define LAUNCHER_SPACE __host__ __device__
#else
#define LAUNCHER_SPACE __host__
#endif
#define LAUNCHER_API LAUNCHER_SPACE
#define LIBRARY_API __device__
LAUNCHER_API int dispatch() { return 11; } // =host
LIBRARY_API int library_function() { return 11; } // =no-target
#define HD __host__ __device__
#define hd_inline HD inline
HD int short_macro() { return 11; } // =no-target
hd_inline int lowercase_macro() { return 11; } // =no-target
DEVICE_INFO get_info() { return {11}; } // =host
void run() {
  parallel_for(n, KOKKOS_LAMBDA(int i) {
    x[i] = 11; // =no-target
  });
  DISPATCH([&] {
    auto operation = [] __device__ (int y) {
      return y * 11; // =no-target
    };
    log(11); // =host
  });
}
"""
FILES = {
    "ops.cuh": HEADER,
    "k.cu": SOURCE,
    "unread.cuh": UNREAD,
    "k.ptx": '.version 8.0\n.pragma "11"; // =no-target\n',
}
EXPECTED_REASONS = {
    (path, line): match[1]
    for path, text in FILES.items()
    for line, line_text in enumerate(text.splitlines(), 1)
    if (match := re.search(r"// =([\w-]+)$", line_text))
}
CONFIG = '[[target]]\nsources = "*.cu"\n'
TEMPLATES = """template <class T> __global__ void scale(T* x) { x[0] *= T(2); }
template <class T> __global__ void shift(T* x) { x[0] += T(1); }
"""
USES_SCALE = '#include "ops.cuh"\ntemplate __global__ void scale<float>(float*);\n'
EDITED_SHIFT = {"ops.cuh": TEMPLATES.replace("T(1)", "T(9)")}


def list_uncovered(report):
    return [(entry.path, entry.first_line, entry.function, entry.reason) for entry in report.coverage.uncovered]


@pytest.fixture(scope="module")
def coverage(tmp_path_factory):
    repo = Repo(tmp_path_factory.mktemp("coverage") / "repo")
    edited_files = {path: text.replace("11", "12") for path, text in FILES.items()}
    return repo.commit_change(FILES | {"sassdiff.toml": CONFIG}, edited_files).diff().coverage


@pytest.mark.parametrize(("path", "line"), EXPECTED_REASONS)
def test_line_gets_expected_reason(coverage, path, line):
    entries = (*coverage.uncovered, *coverage.unverified)
    reasons = [entry.reason for entry in entries if entry.path == path and line in entry.lines]
    expected = EXPECTED_REASONS[path, line]
    assert reasons == ([] if expected in ("covered", "host") else [expected])


def test_counts_include_only_device_lines(coverage):
    reasons = list(EXPECTED_REASONS.values())
    uncovered_count = sum(reason in ("not-instantiated", "inactive-branch", "no-target") for reason in reasons)
    assert (coverage.covered_line_count, coverage.uncovered_line_count) == (reasons.count("covered"), uncovered_count)
    assert "Agent::spare" in {entry.function for entry in coverage.uncovered}


@pytest.fixture(scope="module")
def template_repo(tmp_path_factory):
    repo = Repo(tmp_path_factory.mktemp("templates") / "repo")
    return repo.commit_change({"ops.cuh": TEMPLATES, "k.cu": USES_SCALE}, EDITED_SHIFT)


def test_uncovered_line_passes_for_shipped_code_and_is_in_every_format(template_repo):
    report = template_repo.diff(whole_diffs=True)
    assert (report.exit_code, list_uncovered(report)) == (0, [("ops.cuh", 2, "shift", "not-instantiated")])
    assert report.render("text").startswith("Identical, but the edited device line is in no compared kernel.")
    assert "`ops.cuh:2` in `shift`: not instantiated." in report.render("markdown")
    assert '"uncovered":{"ops.cuh:2":"not instantiated"}' in report.render("html")
    (result,) = json.loads(report.render("sarif"))["runs"][0]["results"]
    assert (result["ruleId"], result["locations"][0]["physicalLocation"]["region"]["startLine"]) == ("uncovered", 2)


def test_require_coverage_fails_unless_allowed(template_repo):
    assert template_repo.run_cli("HEAD~1", "-a", "90", "--require-coverage").returncode == 2
    assert template_repo.diff(require_coverage=True, allow=["uncovered"]).exit_code == 0


def test_probe_must_instantiate_edited_template(template_repo, tmp_path):
    write_files(tmp_path, {"wrong.cu": USES_SCALE, "right.cu": USES_SCALE.replace("scale", "shift")})
    report = template_repo.diff(targets=[str(tmp_path / "wrong.cu")])
    assert (report.exit_code, report.coverage.fails_gate) == (2, True)
    assert "Instantiate shift" in report.render("text")
    assert template_repo.diff(targets=[str(tmp_path / "wrong.cu")], allow=["uncovered"]).exit_code == 0
    report = template_repo.diff(targets=[str(tmp_path / "right.cu")])
    assert (report.exit_code, report.coverage.covered_line_count, report.coverage.uncovered) == (1, 1, ())


def test_log_shows_uncovered_lines(template_repo):
    log = sassdiff.log("HEAD~1..HEAD", sassdiff.Options(cwd=template_repo.root, archs=["90"]))
    assert "identical: the edited device line is in no compared kernel" in log.render("markdown")


def test_unselected_target_is_named_and_shards_merge(repo, tmp_path):
    files = {"ops.cuh": TEMPLATES, "k.cu": USES_SCALE, "other.cu": USES_SCALE.replace("scale", "shift")}
    repo.commit_change(files, {"ops.cuh": TEMPLATES.replace("T(1)", "T(2 - 1)")})
    report = repo.diff(targets=["k.cu"], require_coverage=True)
    assert report.exit_code == 0 and "other.cu" in report.coverage.uncovered[0].hint
    paths = [tmp_path / "1.json", tmp_path / "2.json"]
    for index, path in enumerate(paths, 1):
        shard_report = repo.diff(shard=f"{index}/2", require_coverage=True)
        assert shard_report.exit_code == 0
        path.write_text(shard_report.render("json"))
    merged = sassdiff.load(*paths)
    assert (merged.exit_code, merged.coverage.covered_line_count, merged.coverage.uncovered) == (0, 1, ())


def test_deleted_line_is_checked_in_base(repo):
    base_text = "template <class T> __device__ void wait() {\n  __syncthreads();\n  __threadfence();\n}\n"
    files = {"ops.cuh": base_text, "k.cu": make_kernel(before='#include "ops.cuh"')}
    report = repo.commit_change(files, {"ops.cuh": base_text.replace("  __syncthreads();\n", "")}).diff()
    assert list_uncovered(report) == [("ops.cuh", 2, "wait", "not-instantiated")]
    assert report.coverage.uncovered[0].side == "base"


def test_moved_brace_is_an_edit(repo):
    base_text = "template <class T> __device__ void f(T* x) {\n  if (*x) {\n    x[1] = 1;\n  }\n  x[2] = 2;\n}\n"
    head_text = base_text.replace("  }\n  x[2] = 2;\n", "  x[2] = 2;\n  }\n")
    repo.commit_change({"ops.cuh": base_text, "k.cu": make_kernel(before='#include "ops.cuh"')}, {"ops.cuh": head_text})
    assert {entry.function for entry in repo.diff().coverage.uncovered} == {"f"}


def test_comments_formatting_and_renamed_files_are_no_edits(repo):
    reformatted = "// Kernels.\r\n" + TEMPLATES.replace("{ x", "{  /* One element. */\r\n  x")
    head_files = {"ops.cuh": reformatted, "unread.cuh": None, "moved.cuh": UNREAD}
    report = repo.commit_change({"ops.cuh": TEMPLATES, "k.cu": USES_SCALE, "unread.cuh": UNREAD}, head_files).diff()
    assert (report.exit_code, report.coverage.edited_line_count, report.coverage.unverified) == (0, 0, ())


def test_unit_with_equal_bitcode_has_coverage_when_cached(repo):
    files = LARGE_HEADER | {"ops.cuh": TEMPLATES, "k.cu": '#include "bulk.h"\n' + USES_SCALE}
    repo.commit_change(files, EDITED_SHIFT)
    for _ in range(2):
        report = repo.diff()
        assert report.units[0].status == "unaffected"
        assert list_uncovered(report) == [("ops.cuh", 2, "shift", "not-instantiated")]


def test_edited_condition_adds_arch_unless_user_selected_archs(repo, monkeypatch):
    monkeypatch.setattr("sassdiff.builder.sides.select_arch_per_generation", lambda _: ("sm_80",))
    source = '#include "arch.h"\n__global__ void k(int* x) {\n#ifdef IS_GA10X\n  *x = 1;\n#endif\n}\n'
    arch_header = "#define GA10X 860\n#if __CUDA_ARCH__ == GA10X\n#define IS_GA10X\n#endif\n"
    repo.commit_change({"k.cu": source, "arch.h": arch_header}, {"k.cu": source.replace("= 1", "= 2")})
    report = repo.diff(archs=[])
    assert [unit.arch for unit, kernel in report.kernels() if kernel.status == "changed"] == ["sm_86"]
    report = repo.diff(archs=["sm_80"])
    assert (report.exit_code, list_uncovered(report)) == (0, [("k.cu", 4, "k", "inactive-branch")])


def test_inactive_branch_fails_only_with_guessed_flags(repo):
    source = "__global__ void k(int* x) {\n#ifdef FAST\n  *x = 1;\n#endif\n}\n"
    repo.commit_change({"k.cu": source}, {"k.cu": source.replace("= 1", "= 2")})
    assert (repo.diff().exit_code, repo.diff(flags="-DSLOW").exit_code) == (2, 0)


def test_nvrtc_coverage_uses_line_information(repo):
    config = '[[target]]\nkind = "nvrtc"\nsources = "k.cu"\ninstantiate = "scale<float>"\n'
    edited_text = TEMPLATES.replace("T(1)", "T(9)").replace("T(2)", "T(3)")
    report = repo.commit_change({"k.cu": TEMPLATES, "sassdiff.toml": config}, {"k.cu": edited_text}).diff()
    assert (report.coverage.covered_line_count, list_uncovered(report)) == (
        1,
        [("k.cu", 2, "shift", "not-instantiated")],
    )


def test_command_target_leaves_lines_unverified(repo):
    config = '[[target]]\nkind = "command"\nrun = "$CUDACXX -cubin -arch=sm_90 k.cu"\nartifacts = "k.cubin"\n'
    repo.commit_change({"ops.cuh": TEMPLATES, "k.cu": USES_SCALE, "sassdiff.toml": config}, EDITED_SHIFT)
    report = repo.diff(require_coverage=True)
    assert (report.exit_code, report.coverage.uncovered) == (2, ())
    assert [entry.reason for entry in report.coverage.unverified] == ["no-line-information"]


def test_uncovered_entry_is_redacted_and_accepts_non_utf8_path(repo, monkeypatch):
    monkeypatch.setenv("DEPLOY_TOKEN", "hunter2hunter2")
    path, source = "caf\udce9.cu", make_kernel(before="template <class T> __device__ T hunter2hunter2() { return 11; }")
    report = repo.commit_change({path: source}, {path: source.replace("11", "12")}).diff()
    assert [entry.reason for entry in report.coverage.uncovered] == ["not-instantiated"]
    assert "hunter2hunter2" not in report.render("json")


def test_source_template_is_unverified(repo):
    repo.commit_change({"k.cu": make_kernel(), "t.cu.in": make_kernel(1)}, {"t.cu.in": make_kernel(2)})
    coverage = repo.diff().coverage
    assert (coverage.uncovered, [entry.reason for entry in coverage.unverified]) == ((), ["no-line-information"])
