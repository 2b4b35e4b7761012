"""Checks causes and impacts on compiled code, including edits that were timed on a GPU.

The startup of nvcc and nvdisasm dominates the time, so each fixture compiles all of its cases as one source file.
"""

import re
import tomllib
from typing import NamedTuple

import pytest
from helpers import PROJECT_ROOT, apply_edits, compare_sources, compile_to
from msgspec.structs import replace

import sassdiff
from sassdiff.gate.policy import apply_gate
from sassdiff.model.result import Policy

CASES = tomllib.loads((PROJECT_ROOT / "tests/cases/timed/causes.toml").read_text())
EDITS = {f"{name}.{label}": edit for name, case in CASES.items() for label, edit in case["edits"].items()}
SLOWER_EDITS = [name for name, edit in EDITS.items() if edit.get("ratio", 0) >= 1.15]
NEUTRAL_EDITS = [name for name, edit in EDITS.items() if 0.97 <= edit.get("ratio", 0) <= 1.03]
# These edits were measured as neutral, but the cost model cannot confirm that.
INCONCLUSIVE_EDITS = {"scale.scalar-stores", "series.more-unrolled"}
INCLUDE_PATTERN = re.compile(r"^#include .*\n", re.MULTILINE)


def get_case(edit_name):
    return CASES[edit_name.partition(".")[0]]


def get_edit_sources(edit_name):
    """Return the base source and the head source of the timed edit `edit_name`."""
    source = get_case(edit_name)["source"]
    return source, apply_edits(source, EDITS[edit_name]["replace"])


def get_only_kernel(report):
    ((_, kernel),) = report.kernels()
    return kernel


def merge_sources(sources):
    """Return one translation unit in which the element of `sources` at index N is in the namespace `caseN`."""
    includes = sorted({line for source in sources for line in INCLUDE_PATTERN.findall(source)})
    bodies = [INCLUDE_PATTERN.sub("", source).replace('extern "C" ', "") for source in sources]
    return "".join([*includes, *(f"namespace case{index} {{\n{body}\n}}\n" for index, body in enumerate(bodies))])


def compile_cases(directory, source_pairs, arch="sm_90"):
    """Return the paths of a base cubin and a head cubin, each with one side of all `source_pairs`."""
    base_sources, head_sources = zip(*source_pairs.values(), strict=True)
    return [
        compile_to(directory / side / "k.cubin", merge_sources(sources), "-cubin", f"-arch={arch}")
        for side, sources in (("base", base_sources), ("head", head_sources))
    ]


def get_kernels_by_case(report, case_names):
    """Return the kernel of each of `case_names`, which are in the order in which they were compiled."""
    kernels = {}
    for index, name in enumerate(case_names):
        (kernels[name],) = [kernel for _, kernel in report.kernels() if kernel.name.startswith(f"case{index}::")]
    return kernels


@pytest.fixture(scope="module")
def timed_kernels(tmp_path_factory):
    """The result of each timed edit, by the name of the edit."""
    pairs_by_arch = {}
    for name in EDITS:
        pairs_by_arch.setdefault(get_case(name).get("arch", "sm_90"), {})[name] = get_edit_sources(name)
    kernels = {}
    for arch, pairs in pairs_by_arch.items():
        report = sassdiff.compare(*compile_cases(tmp_path_factory.mktemp(arch), pairs, arch))
        kernels |= get_kernels_by_case(report, pairs)
    return kernels


@pytest.fixture(scope="module")
def reverted_kernels(tmp_path_factory):
    """The result of reverting each edit that was measured as slower, by the name of the edit."""
    pairs = {name: get_edit_sources(name) for name in SLOWER_EDITS}
    base_cubin, head_cubin = compile_cases(tmp_path_factory.mktemp("reverted"), pairs)
    return get_kernels_by_case(sassdiff.compare(head_cubin, base_cubin), pairs)


@pytest.mark.parametrize("name", [name for name, edit in EDITS.items() if "cause" in edit])
def test_expected_cause_is_among_first_two_findings(timed_kernels, name):
    assert {finding.code for finding in timed_kernels[name].findings[:2]} & set(EDITS[name]["cause"])


@pytest.mark.parametrize("name", SLOWER_EDITS)
def test_measured_slowdown_is_slower_and_its_revert_is_faster(timed_kernels, reverted_kernels, name):
    assert (timed_kernels[name].impact, reverted_kernels[name].impact) == ("slower", "faster")


@pytest.mark.parametrize("name", NEUTRAL_EDITS)
def test_measured_neutral_edit_is_negligible(timed_kernels, name):
    assert timed_kernels[name].impact == ("unclear" if name in INCONCLUSIVE_EDITS else "negligible")


def test_spilled_induction_variable_is_tracked(timed_kernels):
    kernel = timed_kernels["gemm.register-cap"]
    assert [bool(loop.base and loop.head) for loop in kernel.loops] == [True]
    assert "coalescing" not in [finding.code for finding in kernel.findings]


# Each edit maps to its acceptable impacts and the start of its first finding.
PORTABLE_EDITS = {
    "total.atomic-in-loop": (["slower"], "global atomics 0 → 1 per iteration"),
    # On a GPU with slow memory, the latency of global accesses can hide a bank conflict.
    "transpose.padding-dropped": (["slower", "unclear"], "a shared load has a 32-way bank conflict (previously none)"),
    "series.not-unrolled": (["slower"], "the loop is no longer unrolled 8 times"),
    "mix.not-inlined": (["slower"], "step is now called, not inlined"),
    "total.mean": (["negligible"], "precise float divisions 0 → "),
}


@pytest.fixture(scope="module", params=["sm_75", "sm_80", "sm_100", "sm_120"])
def portable_kernels(request, tmp_path_factory):
    pairs = {name: get_edit_sources(name) for name in PORTABLE_EDITS}
    cubins = compile_cases(tmp_path_factory.mktemp(request.param), pairs, request.param)
    return get_kernels_by_case(sassdiff.compare(*cubins), pairs)


@pytest.mark.parametrize("name", PORTABLE_EDITS)
def test_cause_and_impact_agree_across_generations(portable_kernels, name):
    expected_impacts, expected_detail = PORTABLE_EDITS[name]
    kernel = portable_kernels[name]
    assert re.sub(r"case\d+::", "", kernel.findings[0].detail).startswith(expected_detail)
    assert kernel.findings[0].worse
    assert kernel.impact in expected_impacts


def test_headline_has_impact_cause_and_source_line(repo):
    slower_base, slower_head = get_edit_sources("transpose.padding-dropped")
    neutral_base, neutral_head = get_edit_sources("series.other-constant")
    repo.commit_change({"a.cu": neutral_base, "k.cu": slower_base}, {"a.cu": neutral_head, "k.cu": slower_head})
    text = repo.diff(lines="examples").render("text")
    assert text.startswith(
        "Changed: 2 of 2 kernels on sm_90; 1 is likely slower. "
        "In transpose at k.cu:6, a shared load has a 32-way bank conflict (previously none)."
    )
    assert text.index("likely slower\n") < text.index("likely neutral\n")
    assert "LDS" in text.partition("@@ k.cu:6 @@")[2].partition("\n\n")[0]


def test_loops_are_compared_per_source_iteration(repo):
    base_source, head_source = get_edit_sources("series.not-unrolled")
    report = repo.commit_change({"k.cu": base_source}, {"k.cu": head_source}).diff(lines="examples")
    (loop,) = get_only_kernel(report).loops
    assert (loop.source, loop.iterations, loop.base.unrolled, loop.head.unrolled) == ("k.cu:5", None, 8, 1)
    assert 4 < loop.base.instructions < 4.5
    assert (loop.head.instructions, loop.head.bound) == (7, "issue slots")
    assert "In `series`'s loop at k.cu:5" in report.render("markdown").replace("\\", "")


def test_ptxas_diagnostics_are_cached(repo, cache):
    base_source, head_source = get_edit_sources("wgmma-wait-injected.edit")
    repo.commit_change({"k.cu": base_source}, {"k.cu": head_source})
    for block_size in (None, 64):  # The second block size repeats the comparison, but not the compilation.
        kernel = get_only_kernel(repo.diff(archs=["sm_90a"], block_size=block_size))
        details = [finding.detail for finding in kernel.findings]
        assert any("ptxas now warns: (C7517) wgmma.wait_group is injected" in detail for detail in details)


def make_kernel_source(body, declarations=""):
    return f"""{declarations}
    __global__ void __launch_bounds__(256) k(float* x, const int* at, int n, int mode) {{
      int t = blockIdx.x * 256 + threadIdx.x; float v = x[t];
      {body}
      x[t] = v;
    }}"""


class Edit(NamedTuple):
    """A kernel in which the placeholder `X` changes from `base_text` to `head_text`."""

    body: str
    base_text: str
    head_text: str
    declarations: str = ""

    def make_sources(self):
        template = make_kernel_source(self.body, self.declarations)
        return template.replace("X", self.base_text), template.replace("X", self.head_text)


LOOP = "for (int i = 0; i < n; ++i) v = v * v + 1;"
BOUNDED_LOOP = "for (int i = 0; i < X; ++i) v = v * v + 1;"
EXTENDED_LOOP = "for (int i = 0; i < n; ++i) { v = v * v + 1; X }"
INLINE_EDITS = {
    "argument-dependent-code": Edit(
        "for (int i = 0; i < n; ++i) { v = v * v + 1; if (mode == 7) v = X; }", "v + 2", "logf(v) / sinf(v)"
    ),
    "address-range": Edit("v += x[at[t] & X];", "0xFFF", "0x7FFF"),
    "float-threshold": Edit("while (v > X) v *= 0.9f;", "1.f", "1e-20f"),
    "constant-to-run-time-bound": Edit(BOUNDED_LOOP, "64", "n"),
    "run-time-bound": Edit(BOUNDED_LOOP, "n", "n * mode"),
    "conditional-sleep": Edit(EXTENDED_LOOP, "", "if (v == 3) __nanosleep(9);"),
    "barrier-in-loop": Edit(
        "for (int i = 0; i < n; ++i) { v += x[blockIdx.x * n + i * 256 + threadIdx.x]; X }", "", "__syncthreads();"
    ),
    "gather": Edit("v += x[X + 1000];", "t", "at[t]"),
    "break-removed": Edit(EXTENDED_LOOP, "if (v > 9) break;", ""),
    "data-guard-removed": Edit(f"X {LOOP}", "if (blockIdx.x >= at[0]) return;", ""),
    "block-guard-removed": Edit(f"X {LOOP}", "if (blockIdx.x > blockIdx.y) return;", ""),
    "argument-guard-removed": Edit(f"X {LOOP}", "if (mode)", ""),
    "branch-probability": Edit(f"if (!(at[t] & X)) {LOOP}", "0xFFFF", "1"),
    "atomics-across-blocks": Edit("atomicAdd(x + X + (at[t] & 255), v);", "blockIdx.x * 256", "0"),
    "atomic-guard-removed": Edit("X atomicAdd(x + at[t], v);", "if (x[at[t]] == 0)", ""),
    "sleep-duration": Edit("__nanosleep(X);", "20", "100000"),
    "double-threshold": Edit("double d = v; while (d > X) d *= 0.9; v = d;", "1e-3", "1e-14"),
    "more-fp64": Edit("for (int i = 0; i < n; ++i) v = (v * X + x[i]) * 0.3;", "0.7f", "0.7"),
    "atomic-contention": Edit("atomicAdd(x + X, v);", "t", "0"),
    "divergent-constant-index": Edit(
        "for (int i = 0; i < n; ++i) v += table[(i + X) & 63];", "1", "t", "__constant__ float table[64];"
    ),
}


@pytest.fixture(scope="module")
def inline_report(tmp_path_factory):
    pairs = {name: edit.make_sources() for name, edit in INLINE_EDITS.items()}
    return sassdiff.compare(*compile_cases(tmp_path_factory.mktemp("inline"), pairs), sassdiff.Options(fail_on="risk"))


@pytest.mark.parametrize(
    ("name", "expected_reason"),
    [
        ("argument-dependent-code", "argument"),
        ("address-range", "range of data-dependent addresses"),
        ("float-threshold", "before a data-dependent branch"),
        ("constant-to-run-time-bound", ""),
        ("run-time-bound", "trip count changed"),
        ("conditional-sleep", ""),
    ],
)
def test_run_time_dependent_change_is_not_negligible(inline_report, name, expected_reason):
    kernel = get_kernels_by_case(inline_report, INLINE_EDITS)[name]
    assert kernel.impact != "negligible", kernel.estimate
    assert expected_reason in (kernel.estimate.doubt or "")


@pytest.mark.parametrize(
    "name",
    [
        "barrier-in-loop",
        "gather",
        "break-removed",
        "data-guard-removed",
        "block-guard-removed",
        "argument-guard-removed",
        "branch-probability",
        "atomics-across-blocks",
        "atomic-guard-removed",
        "sleep-duration",
        "double-threshold",
    ],
)
def test_slowdown_fails_risk_gate(inline_report, name):
    kernel = get_kernels_by_case(inline_report, INLINE_EDITS)[name]
    assert not kernel.passed, kernel.estimate
    # A finding about data could result from another case in the same cubin, and would fail the gate by itself.
    assert "data" not in kernel.reasons


@pytest.mark.parametrize(
    ("name", "code"),
    [("more-fp64", "fp64"), ("atomic-contention", "atomics"), ("divergent-constant-index", "constant-reads")],
)
def test_deny_rejects_increase_of_existing_cause(inline_report, name, code):
    report = apply_gate(replace(inline_report, policy=Policy(deny=(code,))))
    assert get_kernels_by_case(report, INLINE_EDITS)[name].gate == f"denied: it got worse in {code}"


def test_changed_data_is_unclear(tmp_path):
    edit = Edit("for (int i = 0; i < rounds; ++i) v = v * v + 1;", "4", "4000", "__constant__ int rounds = X;")
    assert get_only_kernel(compare_sources(tmp_path, *edit.make_sources())).impact == "unclear"


def test_changed_callee_is_unclear(tmp_path):
    edit = Edit("v = f(v);", "v", "powf(v, v)", "__device__ __noinline__ float f(float v) { return X; }")
    report = compare_sources(tmp_path, *edit.make_sources(), "-rdc=true")
    assert [kernel.impact for _, kernel in report.kernels() if kernel.kind == "kernel"] == ["unclear"]


DYNAMIC_SHARED_SOURCE = """
__global__ void __launch_bounds__(256) staged(float* x, int n) {
  extern __shared__ float tile[];
  float v[COUNT];
  for (int i = 0; i < COUNT; ++i) v[i] = x[threadIdx.x + 256 * i];
  tile[threadIdx.x] = v[0];
  __syncthreads();
  for (int j = 0; j < n; ++j) for (int i = 0; i < COUNT; ++i) v[i] = v[i] * tile[j] + v[(i + 1) % COUNT];
  for (int i = 0; i < COUNT; ++i) x[threadIdx.x] += v[i];
}"""
MORE_REGISTERS = DYNAMIC_SHARED_SOURCE.replace("COUNT", "8"), DYNAMIC_SHARED_SOURCE.replace("COUNT", "48")
INDEX_SOURCE = "__global__ void k(float* x) {{ x[threadIdx.{} * 256 + threadIdx.{} + blockIdx.x * 65536] = 1; }}"
SWAPPED_AXES = INDEX_SOURCE.format("y", "x"), INDEX_SOURCE.format("x", "y")
# Each case maps to a pair of sources and the settings of its `[[launch]]` table.
LAUNCH_CASES = {
    "large-dynamic-shared": (MORE_REGISTERS, "block = 256\ndynamic_shared_bytes = 98304"),
    "small-dynamic-shared": (MORE_REGISTERS, "block = 256\ndynamic_shared_bytes = 1024"),
    "wide-block": (SWAPPED_AXES, "block = [32, 8]"),
    "tall-block": (SWAPPED_AXES, "block = [1, 256]"),
}


@pytest.fixture(scope="module")
def launch_kernels(tmp_path_factory):
    directory = tmp_path_factory.mktemp("launch")
    pairs, tables = {}, []
    for index, (name, (sources, settings)) in enumerate(LAUNCH_CASES.items()):
        pairs[name] = sources
        tables.append(f'[[launch]]\nkernels = "case{index}::*"\n{settings}\n')
    (directory / "config.toml").write_text("".join(tables))
    report = sassdiff.compare(*compile_cases(directory, pairs), sassdiff.Options(config=directory / "config.toml"))
    return get_kernels_by_case(report, pairs)


def get_occupancy_changes(kernel):
    return [finding.change for finding in kernel.findings if finding.code == "occupancy"]


def test_configured_dynamic_shared_memory_determines_occupancy_finding(launch_kernels):
    assert get_occupancy_changes(launch_kernels["large-dynamic-shared"]) == []
    assert get_occupancy_changes(launch_kernels["small-dynamic-shared"]) == ["occupancy decreased"]


def test_configured_block_shape_determines_access_pattern(launch_kernels):
    assert (launch_kernels["wide-block"].impact, launch_kernels["tall-block"].impact) == ("slower", "faster")


def test_headline_omits_occupancy_under_assumed_launch(tmp_path):
    report = compare_sources(tmp_path, *MORE_REGISTERS)
    assert get_occupancy_changes(get_only_kernel(report)) == ["occupancy may have changed"]
    summary, separator, _ = report.render("text").replace(str(tmp_path), "").partition("In staged:")
    assert separator
    assert "occupancy" not in summary


def test_kernel_above_simulation_limit_is_unclear_and_keeps_causes(tmp_path, monkeypatch, cache):
    monkeypatch.setattr("sassdiff.analysis.simulation.simulator.MAX_INSTRUCTIONS", 10)
    report = compare_sources(tmp_path, *get_edit_sources("series.double-literal"), fail_on="risk", deny=["coalescing"])
    kernel = get_only_kernel(report)
    assert (kernel.impact, kernel.findings[0].code) == ("unclear", "fp64")
    assert "more than 10 instructions" in kernel.estimate.doubt
    assert "could not be checked" in kernel.gate
