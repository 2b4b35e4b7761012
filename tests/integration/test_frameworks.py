"""Tests scripts and builds that use PyTorch, CuPy and other frameworks, in the environment of `make test-external`."""

import os
import re
import subprocess

import pytest
from helpers import PROJECT_ROOT, get_kernel_statuses, make_kernel

pytestmark = pytest.mark.external
ENVIRONMENT = PROJECT_ROOT / ".tools/frameworks"
PYTHON = str(ENVIRONMENT / "bin/python")
EXAMPLES = dict(
    re.findall(r"### (.*?)\n.*?```python\n(.*?)```", (PROJECT_ROOT / "docs/scripts.md").read_text(), re.DOTALL)
)


@pytest.fixture(autouse=True)
def framework_tools_on_path(monkeypatch):
    monkeypatch.setenv("PATH", f"{ENVIRONMENT}/bin:{os.environ['PATH']}:{ENVIRONMENT}/tile/nvidia/cu13/bin")


def diff_script(repo, run="s.py", **options):
    return repo.diff(run=[run], python=PYTHON, **options)


@pytest.mark.parametrize("name", ["Triton", "numba-cuda", "CuPy", "cuda-python", "CuTe DSL", "Warp", "cuTile"])
def test_documented_example(repo, name):
    repo.commit_change({"s.py": EXAMPLES[name]}, {"s.py": "# Moved down.\n\n" + EXAMPLES[name]})
    assert diff_script(repo).verdict == "identical"
    repo.commit({"s.py": EXAMPLES[name].replace("2.0", "3.0")})
    report = diff_script(repo)
    assert report.exit_code == 1 and not report.unlaunched_kernels
    assert {(kernel.status, "scale" in kernel.name) for _, kernel in report.kernels()} == {("changed", True)}


OPERATOR = """import torch, triton, triton.language as tl
@triton.jit
def fill(x, VALUE: tl.constexpr, BLOCK: tl.constexpr):
    tl.store(x + tl.arange(0, BLOCK), VALUE)

def launch(like, value, warp_count):
    assert like.is_cuda and like.device.type == "cuda"
    out = torch.empty(like.shape, device=like.device, dtype=like.dtype)
    with torch.cuda.device(like.device):
        block = 1024 if torch.cuda.get_device_capability()[0] >= 9 else 256
        fill[(torch.cuda.get_device_properties(0).multi_processor_count,)](out, value, block, num_warps=warp_count)
    return out

@torch.library.custom_op("project::filled", mutates_args=(), device_types="cuda")
def filled(x: torch.Tensor) -> torch.Tensor:
    return launch(x, 1, 4)

class Fill(torch.autograd.Function):
    @staticmethod
    def forward(context, x):
        return filled(x)

    @staticmethod
    def backward(context, gradient):
        return launch(gradient, 2, 8)
"""
OPERATOR_TEST = """import pytest, torch
from project.operator import Fill

@pytest.mark.skipif(not torch.cuda.is_available(), reason="No GPU")
def test_fill():
    assert not torch.ones(1).is_cuda and not torch.ones(1).cuda().cpu().is_cuda
    assert not torch.from_numpy(torch.ones(1).numpy()).is_cuda and torch.ones(1).type_as(torch.ones(1).cuda()).is_cuda
    with torch.autocast("cuda"):
        assert torch.ones(2, device="cuda").half().softmax(0).type() == "torch.cuda.FloatTensor"
    torch.save(torch.ones(1), "saved.pt")
    assert torch.load("saved.pt", map_location="cuda").is_cuda
    torch.optim.AdamW([torch.ones(1, device="cuda", requires_grad=True)]).step()
    layer = torch.nn.Linear(8192, 8192).to("cuda")
    with torch.device("cuda"):
        x = torch.randn(4096, 8192, generator=torch.Generator("cuda").manual_seed(1))
    with torch.autocast("cuda", torch.bfloat16):
        y = Fill.apply(layer(x))
    torch.testing.assert_close(y, torch.ones_like(y))
    y.sum().backward()
"""


def test_pytest_reaches_backward_pass_after_numeric_assertion(repo):
    files = {"src/project/__init__.py": "", "src/project/operator.py": OPERATOR, "tests/test_fill.py": OPERATOR_TEST}
    repo.commit_change(files, {"src/project/operator.py": OPERATOR.replace("2, 8", "2, 2")})
    report = diff_script(repo, "-m pytest tests")
    results = {kernel.name: (kernel.status, kernel.head.block_size) for _, kernel in report.kernels()}
    assert results == {
        "project.operator.fill(VALUE=1)": ("identical", 128),
        "project.operator.fill(VALUE=2)": ("changed", 64),
    }
    assert "num_warps=8" in report.render("text")


@pytest.mark.parametrize(
    ("statement", "jit_name"),
    [
        ("import torch; torch.compile(lambda x: x + 1)(torch.ones(1, device='cuda'))", "torch.compile"),
        ("cp.ElementwiseKernel('T x', 'T y', 'y = x', 'copy')(cp.ones(1))", "cupy.ElementwiseKernel"),
    ],
)
def test_unsupported_jit_is_error(repo, statement, jit_name):
    report = diff_script(repo.commit_change({"s.py": EXAMPLES["CuPy"] + statement}, {"README": ""}))
    assert report.exit_code == 2 and f"The script uses {jit_name}" in report.units[0].error


@pytest.mark.parametrize(
    ("statement", "exit_code"),
    [
        ("cp.RawKernel(open('other.cu').read(), 'other')", 1),
        ("other = cp.ElementwiseKernel('T x', 'T y', 'y = 1', 'other')", 2),
    ],
)
def test_edit_of_unlaunched_cupy_kernel_does_not_pass(repo, statement, exit_code):
    files = {"s.py": EXAMPLES["CuPy"] + statement, "other.cu": make_kernel(1)}
    repo.commit_change(files, {"s.py": files["s.py"].replace("y = 1", "y = 2"), "other.cu": make_kernel(2)})
    assert diff_script(repo).exit_code == exit_code


@pytest.mark.parametrize("name", ["Triton", "CuPy"])
def test_edit_of_launch_that_depends_on_kernel_output_does_not_pass(repo, name):
    launch = {"Triton": "scale[(1,)](x.double(), 1)", "CuPy": "scale((1,), (64,), (x,))"}[name]
    script = EXAMPLES[name] + {"Triton": "", "CuPy": "x = cp.ones(1)\n"}[name] + f"if x.sum() < 0:\n    {launch}\n"
    report = diff_script(repo.commit_change({"s.py": script}, {"s.py": script.replace("< 0", "< -1")}))
    assert report.exit_code == 2 and "depend on kernel outputs" in report.errors[0]


SETUP_SCRIPT = """from setuptools import setup
from torch.utils.cpp_extension import BuildExtension, CUDAExtension
flags = {"nvcc": ["--use_fast_math"]}
setup(name="project", ext_modules=[CUDAExtension("project", ["k.cu", "host.cpp"], extra_compile_args=flags)], cmdclass={"build_ext": BuildExtension})
"""


def test_sassdiff_installed_with_pytorch_builds_extension_with_setup_py_flags(repo):
    source = "__global__ void k(float* x) { *x /= x[1]; }\n" + make_kernel(name="other")
    repo.commit({"setup.py": SETUP_SCRIPT, "k.cu": source, "host.cpp": "#error The host is not compiled."})
    env = {name: value for name, value in os.environ.items() if name != "CUDACXX"}
    sassdiff_command = [PYTHON, "-m", "sassdiff"]
    subprocess.run([*sassdiff_command, "init"], cwd=repo.root, check=True)
    repo.commit_change({}, {"setup.py": SETUP_SCRIPT.replace('"--use_fast_math"', "")})
    command = [*sassdiff_command, "HEAD~1..HEAD", "-a", "90", "--toolkit", "bundled"]
    process = subprocess.run(command, cwd=repo.root, env=env, capture_output=True, text=True)
    assert process.returncode == 1 and re.search(r"nvcc 13\.[02]\.", process.stdout), process.stdout + process.stderr
    assert get_kernel_statuses(repo.diff()) == {"k": "changed", "other": "identical"}
