"""Tests the NVRTC, numba-cuda and Triton target kinds, whose kernels are compiled at run time."""

import sys
import textwrap
import venv
from collections import defaultdict
from pathlib import Path

import pytest
from helpers import (
    PROJECT_ROOT,
    Symlink,
    assert_error_exit,
    get_kernel_statuses,
    get_unit_statuses,
    make_kernel,
    write_files,
)

import sassdiff
from sassdiff.commands.demo import demo

NVRTC_CONFIG = '[[target]]\nkind = "nvrtc"\nsources = "k.cu"\nflags = "-Iinc"\n'
FILL_CONFIG = NVRTC_CONFIG + 'instantiate = ["fill<float, 7>"]'
FILL_SOURCE = (
    "#include <value.h>\ntemplate <class T, int N> __global__ void fill(T* x) { *x = N * VALUE + __FILE__[(int)*x]; }"
)


def test_nvrtc_tracks_includes_and_skips_unaffected_unit(repo):
    base_files = {"k.cu": FILL_SOURCE, "inc/value.h": "#define VALUE 1", "sassdiff.toml": FILL_CONFIG}
    repo.commit_change(base_files, {"inc/value.h": "#define VALUE 2"})
    assert get_kernel_statuses(repo.diff()) == {"void fill<float, 7>": "changed"}
    repo.commit({"inc/other.h": ""})
    assert get_unit_statuses(repo.diff()) == {"k.cu": "unaffected"}
    repo.commit({"k.cu": FILL_SOURCE + "//"})
    assert get_kernel_statuses(repo.diff()) == {"void fill<float, 7>": "identical"}


def test_nvrtc_unit_with_computed_include_is_never_skipped(repo):
    source = FILL_SOURCE.replace("#include <value.h>", "#define HEADER(x) <x.h>\n#include HEADER(value)")
    base_files = {"k.cu": source, "inc/value.h": "#define VALUE 1", "sassdiff.toml": FILL_CONFIG}
    repo.commit_change(base_files, {"inc/value.h": "#define VALUE 2"})
    assert repo.diff().verdict == "changed"


def test_nvrtc_reports_shadowed_header(repo):
    base_files = {
        "k.cu": make_kernel(before="#include <cub/version.cuh>"),
        "x/cub/version.cuh": "",
        "sassdiff.toml": NVRTC_CONFIG,
    }
    repo.commit_change(base_files, {"x/cub/version.cuh": "//"})
    assert "Add -Ix" in repo.diff().units[0].error


def test_nvrtc_include_scan_handles_symlinks_and_raw_strings(repo):
    base_files = {
        "k.cu": '__device__ const char* text = R"(\n/*)";\n' + FILL_SOURCE + "\n/**/",
        "sassdiff.toml": FILL_CONFIG,
        "inc/value.h": Symlink("../real/value.h"),
        "real/value.h": '#include "next.h"',
        "inc/next.h": '#include "last.h"',
        "inc/last.h": "#define VALUE 1",
    }
    repo.commit_change(base_files, {"inc/last.h": "#define VALUE 2"})
    assert repo.diff().verdict == "changed"


def test_nvrtc_preserves_architecture_flag(repo):
    config = '[[target]]\nkind = "nvrtc"\nsources = "k.cu"\nflags = "-arch={}"'
    base_files = {"k.cu": make_kernel(), "sassdiff.toml": config.format("sm_90")}
    repo.commit_change(base_files, {"sassdiff.toml": config.format("sm_90a")})
    assert [(unit.arch, kernel.reasons) for unit, kernel in repo.diff().kernels()] == [("sm_90a", ("resources",))]


@pytest.mark.parametrize(
    ("initial_files", "added_path"), [({}, "inc/late.h"), ({"inc/late.h": "#define VALUE 1"}, "late.h")]
)
def test_log_tracks_header_added_in_later_commit(repo, initial_files, added_path):
    """The steps of `log` reuse the same directories, so the include lookups of one step are invalid in the next."""
    source = '#if __has_include("late.h")\n#include "late.h"\n#else\n#define VALUE 1\n#endif' + make_kernel("VALUE")
    first_commit = repo.commit({"k.cu": source, "sassdiff.toml": NVRTC_CONFIG} | initial_files)
    repo.commit({"README": ""})
    repo.commit({added_path: "#define VALUE 1"})
    repo.commit({added_path: "#define VALUE 2"})
    log = sassdiff.log(f"{first_commit}..HEAD", sassdiff.Options(cwd=repo.root, archs=["90"], lines="none"))
    assert [entry.report.verdict for entry in log.commits] == ["identical", "identical", "changed"]


def test_demo_with_nvrtc(monkeypatch, tmp_path):
    """Two of the demo's 40 instantiations are enough: the edit changes a logical warp of 7 threads, but not of 32."""
    template_arguments = [("int", width, "cuda::std::plus<>") for width in (7, 32)]
    monkeypatch.setattr("sassdiff.commands.demo._TEMPLATE_ARGUMENTS", template_arguments)
    (_, lambda_report), (_, loop_report) = demo(sassdiff.Options(lines="none"), nvrtc=True, keep=tmp_path / "demo")
    assert [kernel.status for _, kernel in lambda_report.kernels()] == ["identical", "identical"]
    assert sorted(kernel.status for _, kernel in loop_report.kernels()) == ["changed", "identical"]
    report = sassdiff.diff("main..unrolled-loop", sassdiff.Options(cwd=tmp_path / "demo", toolkit="12.9", lines="none"))
    assert report.units[0].error.startswith("The base does not compile, but the head does.\nNVRTC 12.9 failed")


NUMBA_DEVICE_FUNCTIONS = "from numba import cuda\n@cuda.jit(device=True)\ndef scale(x):\n    return x * 3\n"
NUMBA_KERNELS = """from numba import cuda
from .helpers import scale
print("Importing.")
# top
@cuda.jit("void(float32[::1])", cache=True)
def scaled(x):
    index = cuda.grid(1)
    x[index] = scale(x[index])

@cuda.jit(fastmath=False)
def divide(x, y):
    x[0] /= y
"""
NUMBA_CONFIG = (
    '[[target]]\nkind = "numba"\nmodule = "pkg.kernels"\nsignatures = { divide = "void(float32[:], float32)" }\n'
)
NUMBA_PACKAGE = {
    "src/pkg/__init__.py": "",
    "src/pkg/helpers.py": NUMBA_DEVICE_FUNCTIONS,
    "src/pkg/kernels.py": NUMBA_KERNELS,
    "sassdiff.toml": NUMBA_CONFIG,
}
EDITABLE_FINDER = """import sys, importlib.machinery as m
class Finder:
    def find_spec(self, name, path, target=None):
        if name.partition(".")[0] == "pkg":
            return m.PathFinder.find_spec(name, [{source!r} + "/pkg" * ("." in name)])
sys.meta_path.insert(0, Finder())
"""


def test_numba_ignores_renames_docstrings_and_added_kernels(repo):
    added_kernel = '@cuda.jit("void(int32[::1])")\ndef unrelated(x):\n    x[0] = 1\n'
    head_source = NUMBA_KERNELS.replace("index", "i").replace("# top", added_kernel)
    head_source = head_source.replace("y):\n", 'y):\n    """Divides."""\n')
    report = repo.commit_change(NUMBA_PACKAGE, {"src/pkg/kernels.py": head_source}).diff()
    assert {kernel.name: kernel.status for _, kernel in report.kernels()} == {
        "pkg.kernels.divide(float32[:], float32)": "identical",
        "pkg.kernels.scaled(float32[::1])": "identical",
        "pkg.kernels.unrelated(int32[::1])": "added",
    }


def test_numba_imports_source_tree_instead_of_installed_package(repo, tmp_path):
    """The interpreter has the package both as a copy and as an editable install, and does not have sassdiff."""
    venv.create(tmp_path / "env", symlinks=True)
    site_packages = next((tmp_path / "env").glob("lib/*/site-packages"))
    package_files = {path.removeprefix("src/"): text for path, text in NUMBA_PACKAGE.items() if path.startswith("src/")}
    finder_source = EDITABLE_FINDER.format(source=str(repo.root / "src"))
    write_files(site_packages, package_files | {"editable.py": finder_source, "z.pth": "import editable\n"})
    for entry in Path(pytest.__file__).parents[1].iterdir():
        if "sassdiff" not in entry.name and not (site_packages / entry.name).exists():
            (site_packages / entry.name).symlink_to(entry)
    repo.commit_change(
        NUMBA_PACKAGE | {"sassdiff.toml": NUMBA_CONFIG + f'python = "{tmp_path}/env/bin/python"'},
        {
            "src/pkg/helpers.py": NUMBA_DEVICE_FUNCTIONS.replace("3", "5"),
            "src/pkg/kernels.py": NUMBA_KERNELS.replace("=False", "=True"),
        },
    )
    report = repo.diff(lines="all")
    assert get_kernel_statuses(report) == {"pkg.kernels.divide": "changed", "pkg.kernels.scaled": "changed"}
    assert report.units[0].kernels[1].hunks[0].sources[-1] == "src/pkg/kernels.py:8"


def test_numba_target_without_configuration(repo):
    repo.commit_change(
        NUMBA_PACKAGE | {"sassdiff.toml": ""}, {"src/pkg/helpers.py": NUMBA_DEVICE_FUNCTIONS.replace("3", "5")}
    )
    arguments = ["HEAD~1", "-a", "80", "--target", "src/pkg/kernels.py", "--lines=none"]
    assert_error_exit(repo.run_cli(*arguments), "pkg.kernels.divide has no signature", 'signatures = { "divide" = [')
    assert repo.run_cli(*arguments, "--ignore", "divide", env={"NUMBA_ENABLE_CUDASIM": "1"}).returncode == 1


INDIRECT_NUMBA_KERNELS = """import numba
from numba import cuda
def make(element_type):
    @cuda.jit(f"void({element_type}[::1])")
    def from_factory(x):
        x[0] *= 3.0
    return from_factory

@numba.guvectorize(["void(float32[:], float32[:])"], "(n)->(n)", target="cuda")
def generalized(x, y):
    y[0] = x[0] * 3.0

@numba.vectorize(["float32(float32)"], target="cuda")
def elementwise(x):
    return x * 3.0
"""


def test_numba_compares_factory_kernels_and_ufuncs_compiled_on_import(repo):
    base_files = {"ops.py": 'import other\nALL = {"f": other.make("float32")}', "other.py": INDIRECT_NUMBA_KERNELS}
    repo.commit_change(base_files, {"other.py": INDIRECT_NUMBA_KERNELS.replace("3.0", "5.0")})
    report = repo.diff(targets=["ops.py"])
    assert report.exit_code == 1
    for function_name in ("from_factory", "generalized", "elementwise"):
        assert any(function_name in kernel.name and kernel.status == "changed" for _, kernel in report.kernels())


def test_sibling_package_installed_from_another_checkout_is_rejected(repo, tmp_path):
    write_files(tmp_path, {"checkout/pkg/__init__.py": "", "checkout/pkg/helpers.py": NUMBA_DEVICE_FUNCTIONS})
    finder_source = EDITABLE_FINDER.format(source=str(tmp_path / "checkout"))
    base_files = {
        "libs/pkg/__init__.py": "",
        "libs/pkg/helpers.py": NUMBA_DEVICE_FUNCTIONS,
        "ops.py": finder_source + NUMBA_KERNELS.replace(".helpers", "pkg.helpers"),
    }
    repo.commit_change(base_files, {"libs/pkg/helpers.py": NUMBA_DEVICE_FUNCTIONS.replace("3", "5")})
    assert 'Add "libs" to `paths`' in repo.diff(targets=["ops.py"], ignore=["divide"]).units[0].error


@pytest.mark.parametrize(
    ("source", "expected_message"),
    [
        ("raise SystemExit(0)", "exits (0) on import"),
        ("import os; os._exit(0)", "wrote no response"),
        ("import os; os.abort()", "crashed"),
        ("1 / 0", "k.py:1: 1 / 0"),
    ],
)
def test_module_that_fails_on_import_is_error(repo, source, expected_message):
    report = repo.commit_change({"README": ""}, {"k.py": source}).diff(targets=["k.py"])
    assert report.exit_code == 2
    assert expected_message in report.units[0].error


def test_module_that_exceeds_timeout_is_error(repo):
    repo.commit_change({"README": ""}, {"k.py": "import time; time.sleep(99)"})
    report = repo.diff(targets=["k.py"], timeout=2)
    assert report.exit_code == 2
    assert "did not finish in 2 s" in report.units[0].error


def test_missing_extra_reports_install_command(repo, tmp_path):
    venv.create(tmp_path / "env", symlinks=True)
    config = NUMBA_CONFIG + f'python = "{tmp_path}/env/bin/python"'
    error = repo.commit_change(NUMBA_PACKAGE | {"sassdiff.toml": config}, {"README": ""}).diff().units[0].error
    assert "pip install 'sassdiff[numba]'" in error
    assert sys.executable not in error


def test_triton_example_target(repo):
    source = (PROJECT_ROOT / "benchmarks/targets/jit/triton_kernels.py").read_text()
    kernel_tables = (PROJECT_ROOT / "sassdiff.toml").read_text().partition("[[target.kernels]]")[2]
    config = '[[target]]\nkind = "triton"\nmodule = "k"\n[[target.kernels]]' + kernel_tables
    repo.commit_change(
        {"k.py": source, "sassdiff.toml": config},
        {"k.py": "\n\n\n" + source.replace("256", "512"), "sassdiff.toml": config.replace("1024", "2048")},
    )
    assert [kernel.status for _, kernel in repo.diff().kernels()] == ["changed", "identical", "changed"]
    repo.commit({"sassdiff.toml": config.rpartition("[[target.kernels]]")[0]})
    assert 'name = "block_sums"\nsignature = { x = "*fp32"' in repo.diff().units[0].error


TRITON_IMPORTS = "import triton, triton.language as tl\n"
TRITON_CONFIG = '[[target]]\nkind = "triton"\nmodule = "ops"\n'
ANNOTATED_KERNEL = """
@triton.jit
def NAME(x, n, h, BLOCK: tl.constexpr, SCALE: tl.constexpr):
    i = tl.program_id(0) * n + tl.arange(0, BLOCK)
    tl.device_assert(n > 0, "n")
    tl.store(x + i, tl.load(x + i) * SCALE + h)
"""
ANNOTATED_KERNEL_TABLE = """[[target.kernels]]
name = "NAME"
signature = { x = "*fp32", n = "i32", h = "fp16" }
constexprs = { BLOCK = 512, SCALE = 3 }
divisible_by_16 = ["x", "n"]
"""
ANNOTATION_EDITS = {
    "int64": ("x, n,", "x, n: tl.int64,"),
    "float64": ("h, BLOCK", "h: tl.float64, BLOCK"),
    "not_constexpr": ("SCALE: tl.constexpr", "SCALE"),
    "unspecialized": ("@triton.jit", '@triton.jit(do_not_specialize=["n"])'),
    "unaligned": ("@triton.jit", '@triton.jit(do_not_specialize_on_alignment=["x"])'),
    "debug": ("@triton.jit", "@triton.jit(debug=True)"),
}


def test_triton_applies_annotations_and_decorator_options(repo):
    base_source = head_source = TRITON_IMPORTS
    config = TRITON_CONFIG
    for name, (base_text, head_text) in (ANNOTATION_EDITS | {"moved": ("@triton.jit", "\n\n@triton.jit")}).items():
        base_source += ANNOTATED_KERNEL.replace("NAME", name)
        head_source += ANNOTATED_KERNEL.replace(base_text, head_text).replace("NAME", name)
        config += ANNOTATED_KERNEL_TABLE.replace("NAME", name)
    repo.commit_change({"ops.py": base_source, "sassdiff.toml": config}, {"ops.py": head_source})
    expected = {f"ops.{name}": "changed" for name in ANNOTATION_EDITS} | {"ops.moved": "identical"}
    assert get_kernel_statuses(repo.diff()) == expected


def format_kernel_table(name, settings=""):
    return f'[[target.kernels]]\nname = "{name}"\nsignature = {{ x = "*fp32" }}\n{settings}\n'


WRAPPED_KERNELS = """
from triton.experimental import gluon
from triton.experimental.gluon import language as gl

@gluon.jit
def in_gluon(x):
    i = gl.arange(0, 512, layout=gl.BlockedLayout([4], [32], [4], [0]))
    gl.store(x + i, gl.load(x + i) + 3.0)

class Scale:
    @staticmethod
    @triton.jit
    def kernel(x):
        tl.store(x, tl.sigmoid(tl.load(x)) * 3.0)

@triton.heuristics({"num_warps": lambda arguments: 2 if 3.0 < 4 else 8})
@triton.jit
def heuristic_option(x):
    tl.store(x, tl.sigmoid(tl.load(x)) * 2)

@triton.heuristics({"N": lambda arguments: 3.0})
@triton.jit
def overridden_heuristic(x, N: tl.constexpr):
    tl.store(x, N)

@triton.jit
def none_argument(x, b):
    tl.store(x, 3.0 if b is None else 1.0)

@triton.autotune([triton.Config({"N": n}) for n in (1, 2)], key=[])
@triton.jit
def invalid_configuration(x, N: tl.constexpr):
    tl.static_assert(N > 1)
    tl.store(x, 3.0)
"""


def test_triton_supports_gluon_classes_heuristics_none_and_invalid_configurations(repo):
    config = TRITON_CONFIG
    for name in ("in_gluon", "Scale.kernel", "heuristic_option", "invalid_configuration"):
        config += format_kernel_table(name)
    config += format_kernel_table("overridden_heuristic", "constexprs = { N = 7.0 }")
    config += format_kernel_table("none_argument", 'constexprs = { b = "None" }')
    source = TRITON_IMPORTS + WRAPPED_KERNELS
    repo.commit_change({"ops.py": source, "sassdiff.toml": config}, {"ops.py": source.replace("3.0", "5.0")})
    report = repo.diff()
    statuses = defaultdict(set)
    for _, kernel in report.kernels():
        statuses[kernel.name.partition("(")[0]].add(kernel.status)
    assert report.exit_code == 1
    assert statuses == {
        "ops.in_gluon": {"changed"},
        "ops.Scale.kernel": {"changed"},
        "ops.heuristic_option": {"changed"},
        "ops.overridden_heuristic": {"identical", "changed"},
        "ops.none_argument": {"changed"},
        "ops.invalid_configuration": {"changed"},
    }


ADD_KERNEL = "@triton.jit\ndef add(x):\n    tl.store(x, tl.load(x) + 1)\n"
SCALE_KERNEL = "@triton.jit\ndef {}(x):\n    tl.store(x, tl.sigmoid(tl.load(x)) * 3.0)\n"


@pytest.mark.parametrize(
    ("definitions", "configured_names", "expected_message"),
    [
        (SCALE_KERNEL.format("sigmoid"), [], "ops.sigmoid has no signature"),
        (
            SCALE_KERNEL.format("scale")
            + "@triton.jit\ndef caller(x):\n    scale(x)\ndef launch(x):\n    scale[1,](x)",
            ["caller"],
            "ops.scale has no signature",
        ),
        (
            "def make():\n" + textwrap.indent(SCALE_KERNEL.format("deferred"), "    "),
            [],
            "deferred at line 7 is defined only when",
        ),
        ("", ["stale"], "no kernel named stale"),
    ],
    ids=["named-like-builtin", "called-and-launched", "deferred", "stale-name"],
)
def test_unconfigured_or_missing_triton_kernel_is_error(repo, definitions, configured_names, expected_message):
    config = TRITON_CONFIG + "".join(format_kernel_table(name) for name in ["add", *configured_names])
    repo.commit_change({"sassdiff.toml": config}, {"ops.py": TRITON_IMPORTS + ADD_KERNEL + definitions})
    assert expected_message in repo.diff().units[0].error
