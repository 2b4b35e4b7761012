"""Checks the table, findings and listings of `inspect`, and its watch mode."""

import csv
import io
import json
import re
import signal
import subprocess

import jsonschema
import pytest
from helpers import (
    COMMAND,
    PROJECT_ROOT,
    TOOLKIT,
    Repo,
    assert_error_exit,
    compile_to,
    make_kernel,
    run_cli,
    run_command,
)

import sassdiff

SOURCE = """struct Shape { int rows, columns; };
template <int Taps>
__global__ void __launch_bounds__(128) filter(float* signal, /* a, b */ const float* __restrict__ weights,
                                              Shape shape, float gain, int) {
  for (int i = threadIdx.x; i < shape.rows; i += blockDim.x) {
    float sum = 0;
#pragma unroll 1
    for (int tap = 0; tap < Taps; ++tap)
      sum += weights[tap] * signal[i + tap] * 0.7;
    signal[i] = gain * sum + i / shape.columns;
  }
}
template __global__ void filter<8>(float*, const float*, Shape, float, int);
__global__ void conflict(float* x) {
  __shared__ float tile[32][32];
  tile[threadIdx.x][0] = x[threadIdx.x];
  __syncthreads();
  x[threadIdx.x] = tile[0][threadIdx.x];
}
__global__ void __maxnreg__(32) spill(float* x, int n) {
  float a[48];
  for (int i = 0; i < 48; ++i) a[i] = x[i * 1024 + threadIdx.x];
  // Each value is live across iterations.
  for (int k = 0; k < n; ++k) for (int i = 0; i < 48; ++i) a[i] = a[i] * a[(i + 7) % 48] + 1;
  for (int i = 0; i < 48; ++i) x[i * 1024 + threadIdx.x] = a[i];
}
__global__ void strided(float* x, int n) { x[threadIdx.x * n] = 1; }
__global__ void indexed(float* x, int n) { float a[200]; for (int i = 0; i < 200; ++i) a[i] = x[i]; a[n] = 1; x[threadIdx.x] = a[n / 2]; }
__global__ void sine(float* x) { x[threadIdx.x] = sinf(x[threadIdx.x]) / x[0]; }
__global__ void doubles(double* x) { x[threadIdx.x] *= 0.7; }
"""
EXPECTED_FINDINGS = {
    "void filter<8>": [("fp64", True, "k.cu:9")],
    "conflict": [("bank-conflicts", False, "k.cu:16")],
    "spill": [("spill", True, "k.cu:24")],
    "strided": [("coalescing", False, "k.cu:27")],
    "indexed": [("local-array", False, "k.cu:28")],
    "sine": [],
    "doubles": [],
}


@pytest.fixture(scope="module")
def source_repo(tmp_path_factory):
    """A repository whose only commit has `SOURCE`. Tests must not modify it."""
    repo = Repo(tmp_path_factory.mktemp("inspect") / "repo")
    repo.commit({"k.cu": SOURCE})
    return repo


def inspect_repo(repo, revision_or_path=None, **options):
    return sassdiff.inspect(revision_or_path, sassdiff.Options(**{"cwd": repo.root, "archs": ["90"]} | options))


@pytest.mark.parametrize("arch", ["80", "90", "120"])
def test_inspection_has_findings_parameter_names_and_loops(source_repo, arch):
    inspection = inspect_repo(source_repo, archs=[arch], kernels=["*"])
    kernels = {kernel.name.partition("(")[0]: kernel for _, kernel in inspection.kernels()}
    first_findings = {
        name: [(finding.code, finding.in_loop, finding.source) for finding in kernel.findings[:1]]
        for name, kernel in kernels.items()
    }
    assert first_findings == EXPECTED_FINDINGS
    filter_kernel = kernels["void filter<8>"]
    constant_names = set(re.findall(r"c\[([a-z][\w.]*)", " ".join(line.text for line in filter_kernel.listing)))
    assert constant_names == {"signal", "weights", "shape", "gain", "blockDim.x"}
    loops = [(loop.depth, loop.iterations, loop.source) for loop in filter_kernel.loops]
    assert loops == [(1, None, "k.cu:5"), (2, 8, "k.cu:8")]
    assert {line.depth for line in filter_kernel.listing if line.text.startswith("DFMA")} == {2}


def test_table_is_ranked_by_findings(source_repo):
    process = source_repo.run_cli("inspect", "-a", "90")
    names = [line.split()[0] for line in process.stdout.partition("──\n")[2].splitlines()]
    assert process.returncode == 0
    assert names[0] in ("spill", "strided")
    assert names[-2:] == ["sine", "doubles"]


def test_listing_has_source_lines_and_optional_stalls(source_repo):
    arguments = ["inspect", "k.cu", "-a", "90", "-k", "filter"]
    listing = source_repo.run_cli(*arguments).stdout
    assert "││// k.cu:9  sum += weights[tap]" in listing
    assert "◀ fp64" in listing
    assert "registers 16" in listing
    assert "[stall" not in listing
    assert "[stall" in source_repo.run_cli(*arguments, "--stalls").stdout


def test_live_registers_agree_with_nvdisasm(tmp_path):
    cubin = compile_to(tmp_path / "k.cubin", SOURCE, "-cubin", "-arch=sm_90")
    output = run_command(TOOLKIT / "bin/nvdisasm", "-c", "-lrm", "count", cubin)
    for _, kernel in sassdiff.inspect(cubin, sassdiff.Options(kernels=["conflict", "doubles", "spill"])).kernels():
        section = output.partition(f".text.{kernel.measures.symbol}:")[2]
        expected_counts = [int(count or 0) for count in re.findall(r"/\*[0-9a-f]{4}\*/.*?// \| *(\d*)", section)]
        lines = zip(kernel.listing, expected_counts, strict=False)
        differences = [abs(line.live_registers - expected_count) for line, expected_count in lines]
        assert len(differences) == len(kernel.listing)
        # nvdisasm always counts the stack pointer, and counts both the operands and the results of an instruction.
        assert max(differences) <= 4


def test_revision_agrees_with_binary_and_renders_in_every_format(repo, tmp_path):
    repo.commit_change({"k.cu": SOURCE}, {"k.cu": make_kernel()})
    result = inspect_repo(repo, "HEAD~1")
    binary = compile_to(tmp_path / "k.o", SOURCE, "-c", "-arch=sm_90")
    expected_counts = [kernel.measures.instructions for _, kernel in inspect_repo(repo, binary).kernels()]
    assert [kernel.measures.instructions for _, kernel in result.kernels()] == expected_counts
    jsonschema.validate(json.loads(result.render("json")), json.loads((PROJECT_ROOT / "docs/schema.json").read_text()))
    (tmp_path / "r.json").write_text(result.render("json"))
    assert run_cli("report", tmp_path / "r.json", "-f", "markdown").stdout == result.render("markdown")
    assert {row["findings"] for row in csv.DictReader(io.StringIO(result.render("csv")))} >= {"spill", "fp64 division"}
    assert len(json.loads(result.render("sarif"))["runs"][0]["results"]) == 6
    assert len(result.to_frame()) == 7


def test_kernel_pattern_compiles_only_candidate_files(repo):
    repo.commit({"a.cu": make_kernel(name="upsample"), "b.cu": "__global__ void other() { wrong; }"})
    assert [unit.target for unit in inspect_repo(repo, kernels=["upsamp*"]).units] == ["a.cu"]
    assert_error_exit(repo.run_cli("inspect", "-a", "90"), '"wrong" is undefined')
    assert_error_exit(repo.run_cli("inspect", "a.cu", "-a", "90", "-k", "absent"), "No kernel matches 'absent'")
    assert_error_exit(repo.run_cli("inspect", "missing.cubin"), "missing.cubin does not exist")


def test_jit_kernel_parameters_are_named(repo):
    script = "import numpy\nfrom numba import cuda\n@cuda.jit\ndef k(x, gain):\n    x[0] *= gain\nk[1, 32](numpy.ones(1), 2.0)"
    repo.commit({"s.py": script})
    text = inspect_repo(repo, run=["s.py"], kernels=["k"]).render("text")
    assert "c[x.data]" in text and "c[gain]" in text and "x[0] *= gain" in text


def test_show_accepts_two_binaries(tmp_path):
    base = compile_to(tmp_path / "base.cubin", make_kernel(17), "-cubin", "-arch=sm_90")
    head = compile_to(tmp_path / "head.cubin", make_kernel(19), "-cubin", "-arch=sm_90")
    process = run_cli("show", base, head, "-k", "k")
    assert process.returncode == 1
    assert re.search(r"^  - .*0x11.*\n  \+ .*0x13", process.stdout, re.MULTILINE)
    assert "EXIT" in process.stdout


def test_watch_reports_edit_error_and_fix(repo):
    repo.commit({"k.cu": make_kernel(17), ".gitignore": "build"})
    command = [*COMMAND, "inspect", "--watch", "-a", "90", "-k", "k", "-o", "now.html"]
    child = subprocess.Popen(command, cwd=repo.root, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)

    def save_and_read_output(files):
        """Write `files`, and return the sections of the next update that the child prints."""
        repo.write(files)
        lines = []
        while not (line := child.stdout.readline()).startswith("Watching"):
            assert line, lines
            lines.append(line)
        return re.split(r"Since (?:HEAD \(\w+\)|the previous save)\n+", "".join(lines))

    try:
        listing, since_base = save_and_read_output({})
        assert "0x11" in listing and since_base.startswith("Identical")
        listing, since_base, since_save = save_and_read_output({"k.cu": make_kernel(19)})
        assert "0x13" in listing and since_base.startswith("Changed") and re.search(r"- .*0x11", since_save)
        repo.write({"build/ignored.cu": ""})
        (error,) = save_and_read_output({"k.cu": make_kernel("wrong")})
        assert '"wrong" is undefined' in error
        listing, since_base, since_save = save_and_read_output({"k.cu": make_kernel(17)})
        assert since_base.startswith("Identical") and re.search(r"- .*0x13", since_save)
        assert (repo.root / "now.html").exists()
        child.send_signal(signal.SIGINT)
        assert child.wait(20) == 0
    finally:
        child.kill()


def test_watch_detects_replaced_binary(tmp_path):
    cubin = compile_to(tmp_path / "k.cubin", make_kernel(1), "-cubin", "-arch=sm_90")
    updates = sassdiff.watch(cubin)
    assert next(updates).since_base is None
    compile_to(tmp_path / "next/k.cubin", make_kernel(2), "-cubin", "-arch=sm_90").replace(cubin)
    assert next(updates).since_previous.verdict == "changed"


def test_watch_recovers_from_invalid_configuration(repo):
    repo.commit({"k.cu": make_kernel()})
    updates = sassdiff.watch(None, sassdiff.Options(cwd=repo.root, archs=["90"]))
    for text, expected_exit_code in (("archs = [", 2), ("archs = [90]", 0)):
        repo.write({"sassdiff.toml": text})
        assert next(updates).inspection.exit_code == expected_exit_code
