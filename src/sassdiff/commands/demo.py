"""Runs the reference case from a CUB pull request: two rewrites of one loop, of which one changes the SASS."""

import re
from itertools import product
from pathlib import Path

import msgspec
from msgspec.structs import replace

from sassdiff.commands.diff import diff
from sassdiff.model.errors import SassdiffError
from sassdiff.model.options import Options
from sassdiff.model.result import Report
from sassdiff.runtime.processes import open_scratch_directory
from sassdiff.runtime.session import Progress
from sassdiff.toolkit.discovery import find_bundled_root
from sassdiff.vcs.git import run_git

HEADER_PATH = "cub/warp/specializations/warp_scan_smem.cuh"
TITLES_BY_BRANCH = {
    "int-lambda": "The lambda takes `int step` instead of `auto step`",
    "unrolled-loop": "The lambda becomes an unrolled `for` loop",
}
_LOOP_PATTERN = re.compile(r"::cuda::static_for<STEPS>\(\[&\]\(auto step\) \{(.*?)\n    \}\);", re.DOTALL)
_KERNEL_SOURCE = """\
#include <cub/warp/warp_scan.cuh>
#include <cuda/functional>
#include <cuda/std/functional>

template <class T, int W, class Op>
__global__ void partial(const T* in, T* out, int valid)
{
  using Scan = cub::WarpScan<T, W>;
  __shared__ typename Scan::TempStorage storage;
  T result = in[threadIdx.x];
  Scan(storage).InclusiveScanPartial(result, result, Op{}, valid);
  out[threadIdx.x] = result;
}

"""
_TEMPLATE_ARGUMENTS = list(
    product(("int", "float", "double", "long long"), (3, 5, 7, 24, 32), ("cuda::std::plus<>", "cuda::maximum<>"))
)


def demo(
    options: Options, nvrtc: bool = False, keep: Path | None = None, progress: Progress | None = None
) -> list[tuple[str, Report]]:
    """Return the title and report of each case. The repository is created in `keep`, or in a temporary directory."""
    with open_scratch_directory() as temporary_directory:
        directory = keep or temporary_directory / "demo"
        create_demo_repository(directory, nvrtc)
        return [
            (title, diff(f"main..{branch}", replace(options, cwd=directory), progress))
            for branch, title in TITLES_BY_BRANCH.items()
        ]


def _read_installed_header() -> tuple[Path, str]:
    """Return the CCCL include directory of the bundled toolkit, and the text of `HEADER_PATH` in it."""
    cccl_directory = root / "include/cccl" if (root := find_bundled_root()) else None
    if (
        not cccl_directory
        or not (cccl_directory / HEADER_PATH).exists()
        or not _LOOP_PATTERN.search(text := (cccl_directory / HEADER_PATH).read_text())
    ):
        raise SassdiffError(
            "The demo needs the CCCL headers of CUDA 13.4 or 13.5, and PyTorch pins its environment to older ones. "
            "Install sassdiff in a separate environment, with `uv tool install` or pipx."
        )
    return cccl_directory, text


def _write_source_and_config(directory: Path, cccl_directory: Path, nvrtc: bool) -> None:
    names = [f"partial<{value_type}, {width}, {operator}>" for value_type, width, operator in _TEMPLATE_ARGUMENTS]
    instantiations = (
        f"template __global__ void {name}(const {value_type}*, {value_type}*, int);\n"
        for name, (value_type, _, _) in zip(names, _TEMPLATE_ARGUMENTS, strict=True)
    )
    (directory / "scan.cu").write_text(_KERNEL_SOURCE + ("" if nvrtc else "".join(instantiations)))
    # The header must be compiled with the rest of its CCCL release, whichever toolkit is used.
    target = {"kind": "nvcc", "sources": ["scan.cu"], "flags": ["-std=c++17", "-Iinclude", f"-I{cccl_directory}"]}
    if nvrtc:
        target |= {"kind": "nvrtc", "instantiate": names}
    table = "".join(f"{key} = {msgspec.json.encode(value).decode()}\n" for key, value in target.items())
    (directory / "sassdiff.toml").write_text(f'archs = ["sm_89"]\ntoolkit = "bundled"\n\n[[target]]\n{table}')


def create_demo_repository(directory: Path, nvrtc: bool = False) -> None:
    """Create the demo's git repository in `directory`, with one branch for each edit of the header.

    `main` has a copy of the installed CCCL header, which precedes the toolkit's header on the include path.
    """
    cccl_directory, original_text = _read_installed_header()
    if directory.exists() and any(directory.iterdir()):
        raise SassdiffError(f"{directory} is not empty. Name a new directory for the demo's repository.")
    header = directory / "include" / HEADER_PATH
    header.parent.mkdir(parents=True)
    _write_source_and_config(directory, cccl_directory, nvrtc)

    def commit_header(branch: str, loop_prefix: str, loop_suffix: str, message: str) -> None:
        def rewrite_loop(match: re.Match[str]) -> str:
            return (
                loop_prefix + match[1].replace("constexpr int", "const int").replace("if constexpr", "if") + loop_suffix
            )

        header.write_text(_LOOP_PATTERN.sub(rewrite_loop, original_text) if loop_prefix else original_text)
        author_environment = {
            f"GIT_{role}_{field}": value
            for role in ("AUTHOR", "COMMITTER")
            for field, value in (("NAME", "sassdiff demo"), ("EMAIL", "demo@example.invalid"))
        }
        run_git(directory, "checkout", "--quiet", "-B", branch)
        run_git(directory, "add", "--force", ".")
        run_git(directory, "commit", "--quiet", "--no-gpg-sign", "-m", message, env=author_environment)

    run_git(directory, "init", "--quiet")
    commit_header("main", "", "", "Copy the header from CCCL")
    commit_header(
        "int-lambda", "::cuda::static_for<STEPS>([&](int step) {", "\n    });", TITLES_BY_BRANCH["int-lambda"]
    )
    run_git(directory, "checkout", "--quiet", "main")
    commit_header(
        "unrolled-loop",
        "_CCCL_PRAGMA_UNROLL_FULL()\n    for (int step = 0; step < STEPS; ++step) {",
        "\n    }",
        TITLES_BY_BRANCH["unrolled-loop"],
    )
