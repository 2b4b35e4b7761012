"""Tests the static analysis that finds the Python kernels that an edit affects and that no target covers."""

from types import SimpleNamespace

import pytest
from helpers import write_files

from sassdiff.builder.jobs import PythonKernels
from sassdiff.builder.kinds.jit.definition_graph import DefinitionGraph
from sassdiff.builder.kinds.jit.launch_coverage import find_unlaunched_kernels, iter_changed_launchers


def build_graphs(directory, base_files, edits):
    """Return the definition graphs of `base_files` before and after `edits`."""
    graphs = []
    for side, files in (("base", base_files), ("head", base_files | edits)):
        write_files(directory / side, files)
        graphs.append(DefinitionGraph(SimpleNamespace(root=directory / side, files=files), []))
    return graphs


def find_unlaunched_after_edits(directory, base_files, edits):
    """Return the unlaunched kernels for a script that launches only the kernel `forward` in `ops.py`."""
    lines = (base_files | edits)["ops.py"].splitlines()
    line_number = next(number for number, line in enumerate(lines, 1) if "def forward" in line)
    script = PythonKernels(is_script=True, launched=frozenset({("ops.py", line_number)}))
    return find_unlaunched_kernels(*build_graphs(directory, base_files, edits), list(edits), [script])


TRITON_IMPORTS = "import triton, triton.language as tl\n"
FORWARD = "@triton.jit\ndef forward(x):\n    tl.store(x, 1.0)\n"
BACKWARD = "@triton.jit\ndef backward(x):\n    tl.store(x, GAIN)\n"
LOW_GAIN = "GAIN = tl.constexpr(2.5)\n"
HIGH_GAIN = "GAIN = tl.constexpr(7.5)\n"


@pytest.mark.parametrize(
    ("base_statements", "head_statements", "expected"),
    [
        (f"{LOW_GAIN}if triton:\n    {HIGH_GAIN}", LOW_GAIN, ["ops.backward"]),
        (LOW_GAIN + HIGH_GAIN, HIGH_GAIN + LOW_GAIN, ["ops.backward"]),
        (f"from low import GAIN\n{HIGH_GAIN}", "from low import GAIN\n", ["ops.backward"]),
        (
            "try:\n    from high import GAIN\nexcept ImportError:\n    from low import GAIN\n",
            "from low import GAIN\n",
            ["ops.backward"],
        ),
        (
            f"{LOW_GAIN}if triton:\n    {HIGH_GAIN}else:\n    pass\n",
            f"{LOW_GAIN}if triton:\n    pass\nelse:\n    {HIGH_GAIN}",
            ["ops.backward"],
        ),
        (LOW_GAIN, f"# A comment.\n{LOW_GAIN}", []),
    ],
    ids=["deleted-conditional", "reordered", "deleted-override", "deleted-import", "moved-to-else", "comment"],
)
def test_deleted_or_reordered_statement_affects_dependent_kernel(tmp_path, base_statements, head_statements, expected):
    base_files = {
        "low.py": TRITON_IMPORTS + LOW_GAIN,
        "high.py": TRITON_IMPORTS + HIGH_GAIN,
        "ops.py": TRITON_IMPORTS + base_statements + FORWARD + BACKWARD,
    }
    edits = {"ops.py": TRITON_IMPORTS + head_statements + FORWARD + BACKWARD}
    assert find_unlaunched_after_edits(tmp_path, base_files, edits) == expected


@pytest.mark.parametrize(
    ("path", "package_source", "expected"),
    [
        ("pkg/t_test.py", "", ["pkg.t_test.backward"]),
        ("pkg/testing/noise.py", "", ["pkg.testing.noise.backward"]),
        ("examples/noise.py", "def load():\n    from examples import noise", ["examples.noise.backward"]),
        ("examples/noise.py", "", []),
        ("tests/noise.py", "", []),
    ],
)
def test_only_production_modules_require_launches(tmp_path, path, package_source, expected):
    base_files = {
        "ops.py": TRITON_IMPORTS + FORWARD,
        "pkg/__init__.py": package_source,
        path: TRITON_IMPORTS + LOW_GAIN + BACKWARD,
    }
    edits = {path: TRITON_IMPORTS + HIGH_GAIN + BACKWARD}
    assert find_unlaunched_after_edits(tmp_path, base_files, edits) == expected


FACTORY_KERNELS = """from numba import cuda
def make():
    @cuda.jit
    def forward(x): x[0] = 1
    @cuda.jit
    def backward(x): x[0] = 2
    return forward, backward
make()[0][1, 1](x)
"""
UNDECORATED_KERNELS = """from numba import cuda
def forward(x): x[0] = 1
def backward(x): x[0] = 2
first, second = cuda.jit(forward), cuda.jit(fastmath=True)(backward)
first[1, 1](x)
"""
KERNELS_WITH_IMPORTED_FUNCTION = """from numba import cuda
from math import log2 as logarithm
@cuda.jit
def forward(x): x[0] = 1
@cuda.jit
def backward(x): x[0] = logarithm(x[0])
forward[1, 1](x)
"""


@pytest.mark.parametrize(
    "source", [FACTORY_KERNELS, UNDECORATED_KERNELS, KERNELS_WITH_IMPORTED_FUNCTION], ids=["factory", "call", "import"]
)
def test_indirect_edit_of_unlaunched_kernel_is_detected(tmp_path, source):
    edits = {"ops.py": source.replace("= 2", "= 3").replace("log2", "log10")}
    assert find_unlaunched_after_edits(tmp_path, {"ops.py": source}, edits) == ["ops.backward"]


LAUNCHER = """import triton, triton.language as tl
from util import *

@triton.jit
def double(x):
    return x * 2

@triton.jit
def scale(x, BLOCK: tl.constexpr):
    tl.store(x, double(tl.load(x)))

def launch(x, block=1024):
    scale[(1,)](x, block, num_warps=get_warp_count(x))
"""
UTILITIES = "MAX_WARPS = 8\ndef get_warp_count(x):\n    return MAX_WARPS\n"


@pytest.mark.parametrize(
    ("edits", "expected"),
    [
        ({"util.py": UTILITIES.replace("8", "2")}, {"scale": "MAX_WARPS in util.py"}),
        ({"ops.py": LAUNCHER.replace("block=1024", "block=512")}, {"scale": "launch in ops.py"}),
        ({"api.py": "import ops\ndef call(x):\n    ops.launch(x, 64)"}, {"scale": "call in api.py"}),
        ({"util.py": "# A comment.\n" + UTILITIES + "def unrelated(): pass"}, {}),
        ({"tests/test_ops.py": "from ops import launch\ndef test_launch():\n    assert launch(1, 64)"}, {}),
        ({"ops.py": LAUNCHER.replace("x * 2", "x * 3")}, {}),
    ],
    ids=["constant", "default-argument", "added-caller", "unrelated-function", "added-test", "device-function"],
)
def test_only_host_code_edits_invalidate_configured_specializations(tmp_path, edits, expected):
    graphs = build_graphs(tmp_path, {"ops.py": LAUNCHER, "util.py": UTILITIES}, edits)
    target = PythonKernels(module="ops.py", configured_names=["scale"])
    assert dict(iter_changed_launchers(*graphs, [target])) == expected
