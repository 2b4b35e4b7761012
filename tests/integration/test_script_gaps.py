"""Tests edits of Python code that a script run on the mock GPU does not reveal, and that therefore must not pass."""

import json
import sys

import pytest
from helpers import PROJECT_ROOT, get_kernel_statuses, run_command

TRITON_IMPORTS = "import triton, triton.language as tl\n"
KERNELS = """
@triton.jit
def forward(x):
    tl.store(x, 1.0)

@triton.jit
def backward(x):
    tl.store(x, GAIN)
"""
SCRIPT = TRITON_IMPORTS + "import ops\nops.forward[(1,)](triton.MockTensor(tl.float32))\n"
LOW_GAIN = "GAIN = tl.constexpr(2.5)\n"
HIGH_GAIN = "GAIN = tl.constexpr(7.5)\n"
LOW_GAIN_MODULE = TRITON_IMPORTS + LOW_GAIN + KERNELS
HIGH_GAIN_MODULE = TRITON_IMPORTS + HIGH_GAIN + KERNELS


def diff_script(repo, base_files, head_files, **options):
    return repo.commit_change({"s.py": SCRIPT} | base_files, head_files).diff(run=["s.py"], **options)


def test_unlaunched_kernels_are_reported_only_in_production_modules(repo):
    """`tests/unit/test_launch_coverage.py` covers the other kinds of edit and of module."""
    paths = ["pkg/testing/noise.py", "examples/noise.py", "tests/noise.py"]
    base_files = dict.fromkeys(paths, LOW_GAIN_MODULE) | {
        "pkg/__init__.py": "",
        "ops.py": f"{TRITON_IMPORTS}{LOW_GAIN}if triton:\n    {HIGH_GAIN}{KERNELS}",
    }
    report = diff_script(repo, base_files, dict.fromkeys(paths, HIGH_GAIN_MODULE) | {"ops.py": LOW_GAIN_MODULE})
    assert (report.exit_code, report.unlaunched_kernels) == (2, ("ops.backward", "pkg.testing.noise.backward"))


def test_edited_file_with_invalid_syntax_is_error(repo):
    base_files = {"ops.py": LOW_GAIN_MODULE, "lazy.py": "future syntax " + LOW_GAIN}
    report = diff_script(repo, base_files, {"lazy.py": "future syntax " + HIGH_GAIN})
    assert "lazy.py changed, and neither" in report.errors[0]


@pytest.mark.external
def test_newer_syntax_is_parsed_by_script_interpreter(repo, tmp_path):
    python = tmp_path / "env/bin/python"
    run_command(PROJECT_ROOT / ".tools/python-3.15/bin/python", "-m", "venv", "--without-pip", tmp_path / "env")
    constraints = PROJECT_ROOT / "constraints.txt"
    run_command(sys.executable, "-m", "pip", "--python", python, "install", "-q", "-c", constraints, "triton")
    base_source = "lazy import json\n" + LOW_GAIN_MODULE
    head_source = "lazy import json\n" + HIGH_GAIN_MODULE
    report = diff_script(repo, {"ops.py": base_source}, {"ops.py": head_source}, python=str(python))
    assert (report.exit_code, report.unlaunched_kernels) == (2, ("ops.backward",))
    repo.commit({"ops.py": head_source + "# A comment."})
    assert repo.diff(run=["s.py"], python=str(python)).exit_code == 0


COMPILE_ONLY_SCRIPT = """
from numba import cuda
triton.compile(triton.compiler.ASTSource(ops.backward, {"x": "*fpBITS"}))
def ptx_kernel(x):
    x[0] *= 3
cuda.compile_ptx(ptx_kernel, "void(floatBITS[::1])")
def device_function(x):
    return x * x
cuda.compile(device_function, "floatBITS(floatBITS)", output="ltoir")
"""


def test_code_compiled_without_launch_is_compared(repo):
    base_script, head_script = (SCRIPT + COMPILE_ONLY_SCRIPT.replace("BITS", bits) for bits in ("32", "64"))
    report = diff_script(repo, {"ops.py": LOW_GAIN_MODULE, "s.py": base_script}, {"s.py": head_script})
    assert report.exit_code == 1, report.render("text")
    assert get_kernel_statuses(report) == {
        "ops.forward": "identical",
        "ops.backward": "changed",
        "ptx_kernel": "changed",
        "device_function": "changed",
    }


LAUNCHER = """import numpy
from numba import cuda
@cuda.jit
def fill(x):
    x[0] = 1
def compute_count():
    x = cuda.to_device(numpy.zeros(1, "f"))
    fill[1, 1](x)
    return x
def launch(is_large):
    x = cuda.device_array(1, "d" if is_large else "f")
    fill[1, 1](x)
    return x
def launch_adaptively():
    return launch(compute_count().copy_to_host()[0] > 0)
"""


def diff_launcher_edit(repo, script):
    base_files = {"ops.py": LAUNCHER, "s.py": f"from ops import *\n{script}"}
    return diff_script(repo, base_files, {"ops.py": LAUNCHER.replace('"d" if', '"i" if')})


def assert_output_dependence_error(report):
    assert report.exit_code == 2
    assert "depend on kernel outputs" in report.errors[0]


def test_edit_of_launcher_that_reads_kernel_output_is_error_unless_ignored(repo):
    assert_output_dependence_error(diff_launcher_edit(repo, "launch_adaptively()"))
    assert repo.diff(run=["s.py"], ignore=["fill"]).exit_code == 0


@pytest.mark.parametrize(
    "script",
    [
        "launch(False)\nif compute_count()[0]:\n    launch(True)",
        "launch(False)\nassert compute_count()[0] and launch(True)",
    ],
    ids=["branch", "short-circuit"],
)
def test_edit_of_launcher_guarded_by_kernel_output_is_error(repo, script):
    assert_output_dependence_error(diff_launcher_edit(repo, script))


ASSERTION_ONLY_READS = """assert compute_count()[0] == 1
assert launch(False)[0] == 1
for _ in range(2):
    iteration_result = launch(False).copy_to_host()
    assert iteration_result[0] == 1
result = launch(False).copy_to_host()
assert result[0] == 1
"""


def test_edit_of_launcher_passes_if_only_assertions_read_kernel_output(repo):
    report = diff_launcher_edit(repo, ASSERTION_ONLY_READS)
    assert (report.exit_code, report.errors) == (0, ())


def test_mock_sm_107_reports_oversized_shared_memory(repo):
    limit = 'triton.runtime.driver.active.utils.get_device_properties(0)["max_shared_mem"]'
    base_files = {"ops.py": LOW_GAIN_MODULE, "s.py": f"{TRITON_IMPORTS}assert {limit} == 327 << 10\n{SCRIPT}"}
    assert diff_script(repo, base_files, {"README": ""}, archs=["107"]).exit_code == 0


PRUNED_KERNEL = """
def prune_NAME(configs, arguments, **keywords):
    return [config for config in configs if config.num_ctas == 1 or CONDITION]
@triton.autotune([triton.Config({}, num_ctas=n) for n in (1, 2)], key=[], prune_configs_by={"early_config_prune": prune_NAME})
@triton.jit
def NAME(x):
    tl.store(x, 1.0)
"""
PRUNE_CONDITIONS = {
    "by_arch": "triton.runtime.driver.active.get_current_target().arch >= 90",
    "by_argument": "arguments['x'].is_hopper",
}


def test_configured_kernel_skips_pruned_configuration(repo):
    source = TRITON_IMPORTS
    config = '[[target]]\nkind = "triton"\nmodule = "ops"\n'
    for name, condition in PRUNE_CONDITIONS.items():
        source += PRUNED_KERNEL.replace("NAME", name).replace("CONDITION", condition)
        config += f'[[target.kernels]]\nname = "{name}"\nsignature.x = "*fp32"\n'
    repo.commit_change({"ops.py": source, "sassdiff.toml": config}, {"ops.py": source.replace("1.0", "2.0")})
    assert get_kernel_statuses(repo.diff(archs=["80"])) == {"ops.by_arch": "changed", "ops.by_argument": "changed"}


def test_sarif_locates_script_target_in_source_file(repo):
    repo.commit_change(
        {"ops.py": LOW_GAIN_MODULE, "tests/test_ops.py": SCRIPT + "def test_import(): pass"},
        {"ops.py": LOW_GAIN_MODULE.replace("1.0", "3.0")},
    )
    (result,) = json.loads(repo.diff(run=["-m pytest tests"]).render("sarif"))["runs"][0]["results"]
    assert result["locations"][0]["physicalLocation"]["artifactLocation"]["uri"] == "ops.py"
