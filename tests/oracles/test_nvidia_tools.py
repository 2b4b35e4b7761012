"""Checks code bytes and metrics against NVIDIA's own tools."""

import re
import shutil
from collections import Counter
from itertools import product

import pytest
from helpers import BENCHMARK_TARGETS, NVCC, TOOLKIT, Repo, compile_to, run_command

import sassdiff
from sassdiff.analysis.occupancy import compute_occupancy
from sassdiff.binaries.containers import read_modules
from sassdiff.model.gpus import GPUS

CUOBJDUMP = TOOLKIT / "bin/cuobjdump"
FLAGS = ["-std=c++17", f"-I{BENCHMARK_TARGETS}/include"]
ARCHS = ["sm_75", "sm_80", "sm_86", "sm_89", "sm_90", "sm_100", "sm_120"]
DEVICE_SCAN_ARCHS = ["sm_80", "sm_90", "sm_120"]
ARCH_DEPENDENT_SOURCES = ["softmax.cu", "stencil.cu", "tensor_gemm.cu"]
OTHER_SOURCES = sorted({path.name for path in BENCHMARK_TARGETS.glob("*.cu")} - set(ARCH_DEPENDENT_SOURCES))


def make_gencode_flags(archs):
    return [f"-gencode=arch=compute_{arch.removeprefix('sm_')},code={arch}" for arch in archs]


@pytest.fixture(scope="module")
def device_scan_repo(tmp_path_factory):
    repo = Repo(tmp_path_factory.mktemp("device_scan") / "repo")
    for name in ("device_scan.cu", "include/tuning.cuh"):
        shutil.copy(BENCHMARK_TARGETS / name, repo.root)
    repo.commit()
    return repo


@pytest.fixture(scope="module")
def device_scan_object(device_scan_repo):
    """The output of `nvcc -c` for a CUB algorithm, whose code and kernel names depend on the architecture list."""
    path = device_scan_repo.root.parent / "device_scan.o"
    gencode_flags = make_gencode_flags(DEVICE_SCAN_ARCHS)
    run_command(NVCC, "-std=c++17", *gencode_flags, "-c", "device_scan.cu", "-o", path, cwd=device_scan_repo.root)
    return path


def test_code_bytes_equal_nvcc_output_for_multiple_architectures(device_scan_repo, device_scan_object, tmp_path):
    options = sassdiff.Options(cwd=device_scan_repo.root, archs=["80,90,120"], flags="-std=c++17")
    sassdiff.snapshot("HEAD", tmp_path / "snapshot", options)
    report = sassdiff.compare(tmp_path / "snapshot", device_scan_object)
    assert [(unit.arch, len(unit.kernels)) for unit in report.units] == [("sm_80", 7), ("sm_90", 7), ("sm_120", 7)]
    assert report.verdict == "identical"


def measure_with_cuobjdump(cubin):
    counts = {}
    for name, body in re.findall(r"Function : (\S+)(.*?)\.{10}", run_command(CUOBJDUMP, "-sass", cubin), re.DOTALL):
        lines = re.findall(r"/\*([0-9a-f]{4,})\*/\s+(.*?)\s*;", body)
        padded_count = len(lines)
        while lines[-1][1] == "NOP":
            lines.pop()
        assert lines[-1][1] == f"BRA {int(lines[-1][0], 16):#x}"
        texts = [text for _, text in lines[:-1]]
        loads = [
            text
            for text in texts
            if re.match(r"(@!?U?P\d+ +)?(LDG|LDS|LDL|LD|LDSM|LDGSTS)[. ]|@!?U?P\d+ +UBLKCP.S.G", text)
        ]
        predicated = [text for text in loads if text[0] == "@" or re.search(r", !?P\d$", text)]
        counts[name] = {
            "instructions": len(texts),
            "code_bytes": 16 * padded_count,
            "predicated_loads": len(predicated),
        }
        counts[name]["opcodes"] = Counter(re.match(r"(@\S+ +)?(\w+)", text)[2] for text in texts)
    for name, registers, stack in re.findall(
        r"Function (\S+):\s+REG:(\d+) STACK:(\d+)", run_command(CUOBJDUMP, "-res-usage", cubin)
    ):
        counts[name] |= {"registers": int(registers), "stack_bytes": int(stack)}
    return counts


def assert_metrics_agree_with_cuobjdump(directory, binary, expected_archs):
    """Assert that the cubins and the metrics of every kernel in `binary` equal those that cuobjdump extracts."""
    copy = shutil.copy(binary, directory / f"copy{binary.suffix}")
    report = sassdiff.compare(binary, copy, sassdiff.Options(all=True))
    assert [unit.arch for unit in report.units] == expected_archs
    code_objects = [code.read_contents() for module in read_modules(binary) for code in module.code_objects]
    for unit in report.units:
        run_command(CUOBJDUMP, "-xelf", f"{unit.arch}.cubin", binary, cwd=directory)
        (cubin,) = directory.glob(f"*{unit.arch}.cubin")
        assert cubin.read_bytes() in [contents[: cubin.stat().st_size] for contents in code_objects]
        expected = measure_with_cuobjdump(cubin)
        measured = {
            kernel.head.symbol: {field: getattr(kernel.head, field) for field in expected[kernel.head.symbol]}
            for kernel in unit.kernels
        }
        assert measured == expected != {}


def test_device_scan_metrics_agree_with_cuobjdump(device_scan_object, tmp_path):
    assert_metrics_agree_with_cuobjdump(tmp_path, device_scan_object, DEVICE_SCAN_ARCHS)


@pytest.mark.parametrize(
    ("sources", "gencode_flags"),
    [
        pytest.param(ARCH_DEPENDENT_SOURCES, make_gencode_flags(ARCHS), id="ptx-per-architecture"),
        pytest.param(OTHER_SOURCES, [f"-gencode=arch=compute_75,code=[{','.join(ARCHS)}]"], id="shared-ptx"),
    ],
)
def test_benchmark_target_metrics_agree_with_cuobjdump(tmp_path, sources, gencode_flags):
    """The `sources` form one translation unit, so that their common headers are parsed only once."""
    source = "".join(f'#include "{BENCHMARK_TARGETS / name}"\n#undef INSTANTIATE\n' for name in sources)
    fatbin = compile_to(tmp_path / "targets.fatbin", source, *FLAGS, *gencode_flags, "-fatbin")
    assert_metrics_agree_with_cuobjdump(tmp_path, fatbin, ARCHS)


OCCUPANCY_PROGRAM = """
#include <cuda/devices>
#include <cuda_occupancy.h>
#include <cstdio>
int main() {
  int arch, block, registers, shared, barriers;
  while (scanf("%d %d %d %d %d", &arch, &block, &registers, &shared, &barriers) == 5) {
    auto traits = cuda::arch_traits_for(cuda::compute_capability{arch});
    cudaOccDeviceProp device;
    device.computeMajor = arch / 10, device.computeMinor = arch % 10, device.numSms = 1, device.warpSize = 32;
    device.maxThreadsPerBlock = 1024, device.maxThreadsPerMultiprocessor = traits.max_threads_per_multiprocessor;
    device.regsPerBlock = device.regsPerMultiprocessor = 65536, device.sharedMemPerBlock = 49152;
    device.sharedMemPerMultiprocessor = traits.max_shared_memory_per_multiprocessor;
    device.sharedMemPerBlockOptin = traits.max_shared_memory_per_block_optin;
    device.reservedSharedMemPerBlock = traits.reserved_shared_memory_per_block;
    cudaOccFuncAttributes kernel;
    kernel.maxThreadsPerBlock = 1024, kernel.numRegs = registers, kernel.sharedSizeBytes = shared;
    kernel.numBlockBarriers = barriers;
    cudaOccDeviceState state;
    cudaOccResult result;
    if (cudaOccMaxActiveBlocksPerMultiprocessor(&result, &device, &kernel, &state, block, 0)) return 1;
    printf("%f\\n", result.activeBlocksPerMultiprocessor * ((block + 31) / 32 * 32.) / device.maxThreadsPerMultiprocessor);
  }
}
"""


def test_occupancy_agrees_with_cuda_occupancy_h(tmp_path):
    (tmp_path / "oracle.cpp").write_text(OCCUPANCY_PROGRAM)
    run_command(
        "g++",
        "-std=c++17",
        f"-I{TOOLKIT}/include",
        f"-I{TOOLKIT}/include/cccl",
        "oracle.cpp",
        f"{TOOLKIT}/lib/libcudart_static.a",
        "-o",
        "oracle",
        cwd=tmp_path,
    )
    cases = list(
        product(
            GPUS, (32, 96, 100, 128, 256, 640, 1024), range(8, 256, 7), (0, 4, 2064, 4640, 16384, 49152), (0, 1, 3, 16)
        )
    )
    expected = run_command(
        tmp_path / "oracle", input="\n".join(" ".join(map(str, arguments)) for arguments in cases)
    ).split()
    mismatches = [
        (arguments, value)
        for arguments, value in zip(cases, expected, strict=True)
        if abs(compute_occupancy(*arguments).fraction - float(value)) > 1e-3
    ]
    assert not mismatches[:5]
