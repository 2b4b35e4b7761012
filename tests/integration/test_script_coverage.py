"""Diff coverage of Python edits. A line that ends in `# =reason` is edited, and must get that reason."""

import re

import pytest
from helpers import Repo, make_kernel

KERNELS = '''import triton, triton.language as tl

@triton.jit
def helper(value, unused_default=1):
    return value * 11  # =covered

@triton.jit
def causal_helper(value):
    return value * 11  # =not-instantiated

@triton.jit
def scale(x, CAUSAL: tl.constexpr):
    """Scale by 11."""  # =host
    value = tl.load(x)
    if CAUSAL:
        value = causal_helper(value) + 11  # =inactive-branch
    else:
        value += 11  # =covered
    if not CAUSAL:
        value = value.to(tl.float32 if 11 else tl.float16)  # =covered
    # It used to be 11.  # =host
    tl.store(x, helper(value))

def launch(x, n):
    print(11)  # =host
    warps = 4
    if n > 100:
        warps = n // 11  # =inactive-branch
    scale[(11,)](x, False, num_warps=warps)  # =host
    if n > 1000:
        scale[(11,)](x, True)  # =host-launch
'''
SCRIPT = """import ops, triton.language as tl
class Tensor:
    dtype, shape = tl.float32, (1024,)
    def data_ptr(self): return 4096
ops.launch(Tensor(), 1)
"""
EXPECTED_REASONS = {
    line: match[1] for line, text in enumerate(KERNELS.splitlines(), 1) if (match := re.search(r"# =([\w-]+)$", text))
}


@pytest.fixture(scope="module")
def report(tmp_path_factory):
    repo = Repo(tmp_path_factory.mktemp("script") / "repo")
    repo.commit_change({"ops.py": KERNELS, "run.py": SCRIPT}, {"ops.py": KERNELS.replace("11", "12")})
    return repo.diff(run=["run.py"])


@pytest.mark.parametrize("line", EXPECTED_REASONS)
def test_line_gets_expected_reason(report, line):
    reasons = [entry.reason for entry in report.coverage.uncovered if line in entry.lines]
    assert reasons == ([] if EXPECTED_REASONS[line] in ("covered", "host") else [EXPECTED_REASONS[line]])


def test_counts_include_only_device_lines(report):
    assert (report.coverage.edited_line_count, report.coverage.covered_line_count) == (6, 3)


def test_changed_grid_is_reported(report):
    assert "The grid of ops.scale changed from 11 to 12 blocks." in report.notes


def test_unlaunched_branch_fails_script(repo):
    edited_kernels = KERNELS.replace("causal_helper(value) + 11", "causal_helper(value) + 12")
    repo.commit_change({"ops.py": KERNELS, "run.py": SCRIPT}, {"ops.py": edited_kernels})
    report = repo.diff(run=["run.py"])
    assert (report.exit_code, report.coverage.fails_gate) == (2, True)


def test_triton_kernel_beside_cuda_file_has_no_target(repo):
    host_module = "import numba  # Not cuda.\n@numba.njit\ndef count():\n    return 11\n"
    head_files = {"ops.py": KERNELS.replace("value += 11", "value += 12"), "host.py": host_module.replace("11", "12")}
    report = repo.commit_change({"k.cu": make_kernel(), "ops.py": KERNELS, "host.py": host_module}, head_files).diff()
    assert report.exit_code == 2
    assert [(entry.path, entry.function, entry.reason) for entry in report.coverage.uncovered] == [
        ("ops.py", "scale", "no-target")
    ]


def test_edited_module_with_syntax_error_is_uncovered(repo):
    report = repo.commit_change({"k.cu": make_kernel(), "ops.py": KERNELS}, {"ops.py": KERNELS + "x = (\n"}).diff()
    assert (report.exit_code, [entry.reason for entry in report.coverage.uncovered]) == (2, ["no-target"])
