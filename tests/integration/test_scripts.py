"""Tests script targets and configured specializations. `test_frameworks.py` covers the libraries that need PyTorch."""

import sys
import venv

import pytest
from helpers import assert_error_exit, get_kernel_statuses, write_files

import sassdiff

KERNELS = """import triton, triton.language as tl

class Array:
    dtype = tl.float32
    def __init__(self, size):
        self.shape = (size,)
    def data_ptr(self):
        return 256

def get_warp_count(size):
    return 8 if size > 512 else 4

@triton.jit
def double(x):
    return x * 2

@triton.jit
def scale(x, BLOCK: tl.constexpr):
    i = tl.arange(0, BLOCK)
    tl.store(x + i, double(tl.load(x + i)))

@triton.jit
def unlaunched(x):
    tl.store(x, 1)

def launch(size, block=1024):
    assert size > 0
    scale[(1,)](Array(size), block, num_warps=get_warp_count(size))
"""
KERNELS_WITH_TWO_WARPS = KERNELS.replace("return 8", "return 2")
SCRIPT = "from ops import launch\nfor size in (1, 1024, 2048):\n    launch(size)\n"
SINGLE_LAUNCH_SCRIPT = "from ops import launch\nlaunch(1024)\n"
FILES = {"ops.py": KERNELS, "s.py": SCRIPT}
SINGLE_LAUNCH_FILES = {"ops.py": KERNELS, "s.py": SINGLE_LAUNCH_SCRIPT}


def diff_script(repo, run="s.py", **options):
    return repo.diff(run=[run], **options)


def get_specialization_statuses(report):
    return {kernel.name: kernel.status for _, kernel in report.kernels()}


def test_changed_launch_option_is_reported_as_change_instead_of_addition(repo):
    repo.commit_change(FILES, {"ops.py": KERNELS_WITH_TWO_WARPS})
    report = diff_script(repo, lines="all")
    expected = {"ops.scale(num_warps=4)": "identical", "ops.scale(num_warps=8→2)": "changed"}
    assert get_specialization_statuses(report) == expected
    (changed_kernel,) = (kernel for _, kernel in report.kernels() if kernel.status == "changed")
    assert changed_kernel.impact != "negligible"
    assert changed_kernel.hunks[0].sources[-1].startswith("ops.py:")


def test_launch_that_switches_to_existing_specialization_is_change(repo, tmp_path):
    repo.commit_change(FILES, {"ops.py": KERNELS.replace("> 512", "> 1024")})
    assert get_specialization_statuses(diff_script(repo))["ops.scale(num_warps=8→4)"] == "changed"
    options = sassdiff.Options(cwd=repo.root, run=["s.py"], archs=["90"], lines="none")
    sassdiff.snapshot("HEAD~1", tmp_path / "base", options)
    sassdiff.snapshot("HEAD", tmp_path / "head", options)
    assert sassdiff.compare(tmp_path / "base", tmp_path / "head").exit_code == 1


def test_added_kernel_parameter_is_change(repo):
    head_source = KERNELS.replace("scale(x, BLOCK", "scale(x, y, BLOCK")
    repo.commit_change(FILES, {"ops.py": head_source.replace("(size), block", "(size), Array(7), block")})
    assert [kernel.status for _, kernel in diff_script(repo).kernels()] == ["changed", "changed"]


def test_host_edits_with_equal_launches_are_identical(repo):
    script = "import ops\nops.launch(4096)\nfor size in (2048, 1, 1, 1024):\n    ops.launch(size)\n"
    head_source = "# Moved.\n" + KERNELS.replace("get_warp_count", "select_warp_count")
    repo.commit_change(FILES, {"ops.py": head_source, "s.py": script})
    assert diff_script(repo).verdict == "identical"


def test_every_autotune_configuration_and_heuristic_is_compiled(repo):
    decorators = (
        "@triton.autotune([triton.Config({}, num_warps=n) for n in (1, 2)], key=[])\n"
        "@triton.heuristics({'BLOCK': lambda arguments: arguments['x'].shape[0]})\n"
    )
    source = KERNELS.replace("@triton.jit\ndef scale", decorators + "@triton.jit\ndef scale")
    script = "from ops import *\nscale[(1,)](Array(64))\nscale[(1,)](Array(128))\n"
    repo.commit_change({"ops.py": source, "s.py": script}, {"ops.py": source.replace("(1, 2)", "(1, 4)")})
    assert get_specialization_statuses(diff_script(repo)) == {
        "ops.scale(BLOCK=64, num_warps=1)": "identical",
        "ops.scale(BLOCK=64, num_warps=2→4)": "changed",
        "ops.scale(BLOCK=128, num_warps=1)": "identical",
        "ops.scale(BLOCK=128, num_warps=2→4)": "changed",
    }


def test_edited_unlaunched_kernel_is_error_unless_ignored(repo):
    repo.commit_change(SINGLE_LAUNCH_FILES, {"ops.py": KERNELS.replace("(x, 1)", "(x, 5)")})
    report = diff_script(repo)
    assert (report.exit_code, report.unlaunched_kernels) == (2, ("ops.unlaunched",))
    assert "ops.unlaunched" in report.render("text")
    assert diff_script(repo, ignore=["unlaunched"]).exit_code == 0
    repo.commit({"ops.py": KERNELS.replace("x * 2", "x * 3")})
    report = diff_script(repo)
    assert (report.exit_code, report.unlaunched_kernels) == (1, ("ops.unlaunched",))


@pytest.mark.parametrize(
    ("script", "expected_message"),
    [
        ("", "launched no kernel"),
        (SINGLE_LAUNCH_SCRIPT + "raise SystemExit('Wrong result')", "stopped early (exit: Wrong result)"),
        (SINGLE_LAUNCH_SCRIPT + "import os; os._exit(0)", "wrote no response"),
        (SINGLE_LAUNCH_SCRIPT + "launch(0)", "ops.py:27: assert size > 0"),
        (SINGLE_LAUNCH_SCRIPT + "assert launch(0)", "ops.py:27: assert size > 0"),
        ("assert False\n" + SINGLE_LAUNCH_SCRIPT, "s.py:1: assert False"),
        (SINGLE_LAUNCH_SCRIPT + "try: launch(1, 3)\nexcept Exception: pass", "ops.scale does not compile"),
        ("import missing_package", "Set `python`"),
    ],
    ids=[
        "no-launch",
        "exit-status",
        "os-exit",
        "launcher-assertion",
        "launcher-assertion-inside-assertion",
        "assertion-before-launch",
        "caught-compile-error",
        "missing-package",
    ],
)
def test_incomplete_script_run_is_error(repo, script, expected_message):
    repo.commit({"ops.py": KERNELS, "s.py": script})
    inspection = sassdiff.inspect("HEAD", sassdiff.Options(cwd=repo.root, run=["s.py"], archs=["90"], lines="none"))
    assert inspection.exit_code == 2
    assert expected_message in inspection.units[0].error


UNSUPPORTED_COMPILERS = """import ctypes, os, pycuda
os.system('true nvcc -cubin k.cu')
try:
    ctypes.CDLL('libnvrtc.so.13')
except OSError:
    pass
"""


def test_script_that_uses_unsupported_compilers_is_error(repo):
    base_files = {"ops.py": KERNELS, "s.py": SINGLE_LAUNCH_SCRIPT + UNSUPPORTED_COMPILERS, "pycuda.py": ""}
    report = diff_script(repo.commit_change(base_files, {"README": ""}))
    assert report.exit_code == 2
    for compiler in ("pycuda", "nvcc", "libnvrtc.so through ctypes"):
        assert f"The script uses {compiler}," in report.units[0].error


NUMERIC_TEST = """import numpy, pytest, unittest
from ops import launch
def assert_equal(a, b):
    if a != b:
        raise AssertionError("The values differ.")
def test_launch():
    launch(1)
    assert launch(1, 64) == 5
    assert_equal(1, 2)
    with pytest.raises(AssertionError):
        numpy.testing.assert_equal(1, 2)
    numpy.testing.assert_allclose(1, 2)
    unittest.TestCase().assertEqual(1, 2)
    launch(1024)
"""


def test_head_only_test_reaches_launches_after_numeric_assertions(repo):
    repo.commit_change({"ops.py": KERNELS}, {"ops.py": KERNELS_WITH_TWO_WARPS, "tests/test_ops.py": NUMERIC_TEST})
    report = diff_script(repo, "pytest tests/test_ops.py::test_launch")
    assert sorted(get_specialization_statuses(report).values()) == ["changed", "identical", "identical"]


MULTIPROCESSING_SCRIPT = """import multiprocessing
from ops import launch
if __name__ == '__main__':
    multiprocessing.get_context('fork').Pool(1).starmap(launch, [(1024, 256)])
    multiprocessing.get_context('spawn').Pool(1).starmap(launch, [(1024, 512)])
    launch(1, 128)
"""


def test_launches_of_forked_and_spawned_processes_are_recorded(repo):
    repo.commit_change({"ops.py": KERNELS, "s.py": MULTIPROCESSING_SCRIPT}, {"ops.py": KERNELS_WITH_TWO_WARPS})
    report = diff_script(repo)
    assert report.exit_code == 1
    assert get_specialization_statuses(report) == {
        "ops.scale(BLOCK=128)": "identical",
        "ops.scale(BLOCK=256)": "changed",
        "ops.scale(BLOCK=512)": "changed",
    }


def test_probe_runs_from_subdirectory_and_from_outside_repository(repo, tmp_path):
    repo.commit_change({"src/ops.py": KERNELS}, {"src/ops.py": KERNELS.replace("x * 2", "x * 3")})
    write_files(tmp_path, {"outside.py": SINGLE_LAUNCH_SCRIPT, "repo/tools/probe.py": SINGLE_LAUNCH_SCRIPT})
    for probe in ("probe.py --small", f"python {tmp_path}/outside.py"):
        assert diff_script(repo, probe, cwd=repo.root / "tools").exit_code == 1


def test_script_that_reads_checkout_is_error(repo):
    script = f"open('{repo.root}/size').read()\n{SINGLE_LAUNCH_SCRIPT}"
    repo.commit_change({"ops.py": KERNELS, "s.py": script, "size": "1"}, {"size": "2"})
    assert "It read size from your checkout" in diff_script(repo).units[0].error


NUMBA_SCRIPT = """import numpy
from numba import cuda
@cuda.jit
def scale(x):
    x[cuda.grid(1)] *= 2
x = cuda.to_device(numpy.ones(64, "f"))
assert x.copy_to_host().sum() == 64 and cuda.get_current_device().compute_capability == (8, 0)
scale[1, (16, 4), cuda.stream(), 128](x)
"""


def test_numba_launch_provides_block_size_and_shared_memory(repo):
    head_script = NUMBA_SCRIPT.replace("(16, 4)", "(16, 8)").replace("128", "4096")
    repo.commit_change({"s.py": NUMBA_SCRIPT}, {"s.py": head_script})
    ((_, kernel),) = diff_script(repo, archs=["80"]).kernels()
    assert (kernel.name, kernel.reasons, kernel.head.block_size_from) == ("scale", ("resources",), "launch")
    assert [(side.block_size, side.shared_bytes) for side in (kernel.base, kernel.head)] == [(64, 128), (128, 4096)]


BINDINGS_SCRIPT = """import numpy
from cuda.bindings import driver, nvrtc
driver.cuInit(0)
_, program = nvrtc.nvrtcCreateProgram(open("k.cu", "rb").read(), b"k.cu", 0, [], [])
nvrtc.nvrtcCompileProgram(program, 2, [b"-arch=compute_80", b"-Iinclude"])
ptx = b" " * nvrtc.nvrtcGetPTXSize(program)[1]
nvrtc.nvrtcGetPTX(program, ptx)
_, module = driver.cuModuleLoadData(numpy.frombuffer(ptx, "b").ctypes.data)
driver.cuLaunchKernel(driver.cuModuleGetFunction(module, b"k")[1], 1, 1, 1, 64, 1, 1, 0, 0, 0, 0)
"""


def test_nvrtc_and_driver_bindings_are_intercepted(repo):
    source = (
        '#include <v.h>\nextern "C" __global__ void k(int* x) { *x = 1; }\n__global__ void other(int* x) { *x = V; }'
    )
    base_files = {"s.py": BINDINGS_SCRIPT, "k.cu": source, "include/v.h": "#define V 1"}
    report = diff_script(repo.commit_change(base_files, {"include/v.h": "#define V 2"}))
    assert (get_kernel_statuses(report), report.unread_files) == ({"k": "identical", "other": "changed"}, ())


def test_unsupported_library_version_is_error(repo, tmp_path):
    write_files(tmp_path, {"outdated/triton/__init__.py": "__version__ = '3.1.0'"})
    config = f'[[target]]\nkind = "script"\nrun = "s.py"\nenv.PYTHONPATH = "{tmp_path}/outdated"'
    repo.commit_change(FILES | {"sassdiff.toml": config}, {"README": ""})
    assert "does not support Triton 3.1.0. Install a version >=3.6,<4.0" in repo.diff().units[0].error


def test_interpreter_path_expands_environment_variable(repo, tmp_path, monkeypatch):
    venv.create(tmp_path / "empty", symlinks=True)
    config = '[[target]]\nkind = "script"\nrun = "s.py"\npython = "${PROJECT_PYTHON}"'
    repo.commit_change(SINGLE_LAUNCH_FILES | {"sassdiff.toml": config}, {"README": ""})
    assert_error_exit(repo.run_cli("HEAD~1"), "uses ${PROJECT_PYTHON}, which is not set")
    monkeypatch.setenv("PROJECT_PYTHON", str(tmp_path / "empty/bin/python"))
    assert "Set `python`" in repo.diff().units[0].error
    assert repo.diff(python=sys.executable).verdict == "identical"


TRITON_CONFIG = """[[target]]
kind = "triton"
module = "ops"
ignore = "unlaunched"
{settings}
[[target.kernels]]
name = "scale"
signature.x = "*fp32"
constexprs.BLOCK = 1024
"""


@pytest.mark.parametrize(
    ("config", "exit_code"),
    [
        (TRITON_CONFIG.format(settings=""), 2),
        (TRITON_CONFIG.format(settings="fixed = true"), 0),
        (TRITON_CONFIG.format(settings="") + '[[target]]\nkind = "script"\nrun = "s.py"', 1),
    ],
    ids=["default", "fixed", "with-script"],
)
def test_launcher_edit_invalidates_configured_specializations(repo, config, exit_code):
    """`tests/unit/test_launch_coverage.py` covers which edits count as launcher edits."""
    device_query = "PROPERTIES = triton.runtime.driver.active.utils.get_device_properties(0)\n"
    base_files = {"ops.py": KERNELS + device_query, "s.py": SINGLE_LAUNCH_SCRIPT, "sassdiff.toml": config}
    report = repo.commit_change(base_files, {"ops.py": KERNELS_WITH_TWO_WARPS + device_query}).diff()
    assert report.exit_code == exit_code
    assert ('kind = "script"' in report.render("text")) == (exit_code == 2)


NUMBA_PREAMBLE = "import numpy\nfrom numba import cuda\nx = numpy.ones(1)\n"
KERNEL_FACTORY = """def make():
    @cuda.jit
    def first(x): x[0] = 1
    @cuda.jit
    def second(x): x[0] = 2
    return first, second
make()[0][1, 1](x)
"""


def test_edited_unlaunched_kernel_in_factory_is_error(repo):
    script = NUMBA_PREAMBLE + KERNEL_FACTORY
    report = diff_script(repo.commit_change({"s.py": script}, {"s.py": script.replace("= 2", "= 3")}))
    assert (report.exit_code, report.unlaunched_kernels) == (2, ("s.second",))


KERNEL_DISPATCH = """@cuda.jit
def first(x): x[0] = 1
@cuda.jit
def second(x): x[0] *= 3
def launch(x):
    (first if x.size < 2 else second)[1, 1](x)
"""


def test_launch_that_switches_to_different_kernel_is_change(repo):
    source = NUMBA_PREAMBLE + KERNEL_DISPATCH
    compile_both = "second.compile('void(float64[::1])'); first.compile('void(float64[::1])')"
    repo.commit_change(
        {"ops.py": source, "s.py": "from ops import *\nlaunch(x)\nlaunch(numpy.ones(2))"},
        {"ops.py": source.replace("< 2", "< 1") + compile_both},
    )
    assert get_specialization_statuses(diff_script(repo))["ops.second(in place of first)"] == "changed"
