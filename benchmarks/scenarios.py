"""Creates the benchmark's inputs: git repositories, large libraries, and directories of cubins."""

import shutil
import subprocess
import sys
from pathlib import Path

from sassdiff.binaries.containers import read_modules
from sassdiff.binaries.elf import Elf
from sassdiff.toolkit.discovery import find_bundled_root

TARGET_SOURCES = Path(__file__).with_name("targets")
LIBRARY_SOURCES = Path(__file__).with_name("library")
TOOL_DIRECTORY = find_bundled_root() / "bin"
NVCC_FLAGS = ["-std=c++17", "-Iinclude"]
CURAND_VERSIONS = ("10.4.0.35", "10.4.1.81")


def run_command(*command, cwd=None):
    subprocess.run(command, cwd=cwd, check=True, stdout=subprocess.DEVNULL)


def commit_edit(repo, branch, path=None, base_text="", head_text="", start_point="main"):
    if path:
        run_command("git", "checkout", "-q", "-B", branch, start_point, cwd=repo)
        text = (repo / path).read_text()
        assert base_text in text
        (repo / path).write_text(text.replace(base_text, head_text, 1))
    run_command("git", "add", "-A", cwd=repo)
    run_command(
        "git", "-c", "user.name=bench", "-c", "user.email=bench@example.invalid", "commit", "-qm", branch, cwd=repo
    )


def initialize_repository(repo, sources):
    shutil.copytree(sources, repo, ignore=shutil.ignore_patterns("__pycache__"))
    (repo / "sassdiff.toml").write_text(f'[[target]]\nsources = ["*.cu"]\nflags = {NVCC_FLAGS}\n')
    (repo / "cmake.toml").write_text('[[target]]\nkind = "cmake"\n')
    run_command("git", "init", "-q", "-b", "main", cwd=repo)


def create_library_repository(repo):
    """Create `repo` with two targets that include all of CUB. Each branch edits the header that they share."""
    initialize_repository(repo, LIBRARY_SOURCES)
    commit_edit(repo, "main")
    header = "include/operators.cuh"
    commit_edit(repo, "formatting", header, "struct clamped_sum\n{", "// It saturates.\n\nstruct clamped_sum {")
    commit_edit(repo, "unused", header, "(a + b) / 2", "a + (b - a) / 2")
    commit_edit(repo, "code", header, "a + b < T(1000)", "a + b < T(1000) && a > 0")
    run_command("git", "checkout", "-q", "main", cwd=repo)


def create_target_repository(repo):
    """Create `repo` with 20 targets.

    The branch `all-targets` edits their common header, and `one-target` edits a CUB target of medium compile time.
    """
    initialize_repository(repo, TARGET_SOURCES)
    (repo / "nvrtc.toml").write_text(
        '[[target]]\nkind = "nvrtc"\nsources = ["jit/reduce.cu"]\ninstantiate = ["block_sums<float, 128>"]\n'
    )
    (repo / "numba.toml").write_text('[[target]]\nkind = "numba"\nmodule = "jit/numba_kernels.py"\nignore = ["axpy"]\n')
    commit_edit(repo, "main")
    commit_edit(repo, "all-targets", "include/tuning.cuh", "items_per_thread = 4", "items_per_thread = 8")
    commit_edit(repo, "one-target", "block_scan.cu", "ExclusiveSum", "InclusiveSum")
    commit_edit(repo, "small", "nbody.cu", "unroll 16", "unroll 8")
    commit_edit(repo, "nvrtc", "jit/reduce.cu", "threadIdx.x == 0", "threadIdx.x < 1 && sum > 0")
    commit_edit(repo, "numba", "jit/numba_kernels.py", "1 + math.exp", "2 + math.exp")
    for step in range(20):
        edit = (
            ("#pragma unroll", f"// Step {step}.\n#pragma unroll")
            if step % 5
            else ("z * z + ", f"z * z + {step + 2} * ")
        )
        commit_edit(repo, "series", "nbody.cu", *edit, start_point="series" if step else "main")
    run_command("git", "checkout", "-q", "main", cwd=repo)


def install_package(requirement, directory):
    if not directory.exists():
        run_command(
            sys.executable, "-m", "pip", "install", "-q", "--no-warn-conflicts", "--target", directory, requirement
        )
    return directory / "nvidia/cu13"


def install_nvcc(version, directory):
    requirement = f"cuda-toolkit[nvcc,cccl,crt,nvvm,cudart]=={version}.*"
    return install_package(requirement, directory / f"cuda-{version}") / "bin/nvcc"


def install_curand_releases(directory):
    """Return two cuRAND libraries that different compilers built, so that most of their 2,664 kernels differ."""
    return [
        install_package(f"nvidia-curand=={version}", directory / version) / "lib/libcurand.so.10"
        for version in CURAND_VERSIONS
    ]


def create_similar_fatbins(library, directory):
    """Return two fatbins of the cubins in `library`. In the second, every 100th kernel has a different operand."""
    directory.mkdir()
    image_options, kernel_count = {"base": [], "head": []}, 0
    cubins = [code for module in read_modules(library) for code in module.code_objects if code.kind == "cubin"]
    for index, code in enumerate(cubins):
        base_cubin = code.read_contents()
        head_cubin = bytearray(base_cubin)
        for section in Elf(memoryview(head_cubin)).sections:
            if section.name.startswith(".text.") and (kernel_count := kernel_count + 1) % 100 == 0:
                section.data[5] ^= 1
        for side, data in (("base", base_cubin), ("head", head_cubin)):
            (directory / f"{side}{index}.cubin").write_bytes(data)
            image_options[side].append(f"--image3=kind=elf,sm={code.arch[3:]},file={side}{index}.cubin")
    for side, side_options in image_options.items():
        run_command(TOOL_DIRECTORY / "fatbinary", "-64", f"--create={side}.fatbin", *side_options, cwd=directory)
    return [directory / f"{side}.fatbin" for side in image_options]


def create_cubin_directories(directory, counts):
    """For each of `counts`, return two directories with that many kernels, 500 per cubin. Every kernel differs."""
    directory.mkdir()
    instances = "".join(f"template __global__ void group00::step<{n}>(float*, int);\n" for n in range(500))
    for side, body in (("base", "x[i] = x[i] * N + x[i + n];"), ("head", "if (i < n) x[i] = x[i] * N + x[i + n];")):
        kernel = f"template <int N> __global__ void step(float* x, int n) {{ int i = threadIdx.x; {body} }}"
        (directory / f"{side}.cu").write_text(f"namespace group00 {{ {kernel} }}\n{instances}")
        run_command(TOOL_DIRECTORY / "nvcc", "-cubin", "-arch=sm_90", f"{side}.cu", cwd=directory)
        cubin = (directory / f"{side}.cubin").read_bytes()
        for count in counts:
            (directory / f"{side}{count}").mkdir()
            for cubin_index in range(count // 500):
                renamed_cubin = cubin.replace(b"group00", b"group%02d" % cubin_index)
                (directory / f"{side}{count}/{cubin_index}.cubin").write_bytes(renamed_cubin)
    return [[directory / f"{side}{count}" for side in ("base", "head")] for count in counts]
