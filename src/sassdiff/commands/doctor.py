"""Checks the installed tools, and gives a hint for each one that is missing or broken."""

import importlib.metadata
import os
import re
import shutil
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Literal, NamedTuple

from sassdiff.builder.arguments import split_flags
from sassdiff.builder.kinds.jit.nvrtc import select_nvrtc_toolkit
from sassdiff.model.config import load_working_config
from sassdiff.model.errors import BuildError, SassdiffError
from sassdiff.model.options import Options
from sassdiff.normalizer.demangle import find_demangler_command
from sassdiff.runtime.processes import decode_output, run_command
from sassdiff.runtime.session import Session, open_session
from sassdiff.runtime.tool_version import query_tool_version
from sassdiff.toolkit.discovery import Toolkit, find_disassemblers, find_toolkit

_TEST_SOURCE = (
    "#include <cuda/atomic>\n#include <cub/warp/warp_reduce.cuh>\n__global__ void trial(int* x) { *x = 1; }\n"
)
_HINTS_BY_ERROR_PATTERN = {
    r"unsupported (GNU|clang) version": "This toolkit does not support the host compiler. Install an older g++ and "
    "pass --flags=-ccbin=g++-13, or set NVCC_CCBIN; or use a newer toolkit.",
    r"cuda/atomic|nv/target|cub/": "The toolkit is incomplete: it has no CCCL headers. Install its `cccl` component "
    "(`cuda_cccl` before 13.3), or use --toolkit bundled.",
    r"(gcc|g\+\+|cc1plus).*(No such file|not found)|host compiler": "nvcc needs a host compiler. Install g++.",
    "": "The toolkit is incomplete or corrupt. Reinstall it, or use --toolkit bundled.",
}


class CheckResult(NamedTuple):
    name: str
    state: Literal["ok", "absent", "broken"]  # A failed check is `absent` if only some targets need the tool.
    detail: str


def doctor(options: Options) -> Iterator[CheckResult]:
    with open_session(options) as session:
        config, root = load_working_config(session.cwd, options.config)
        toolkit = find_toolkit(options.toolkit or config.toolkit, session.cwd if options.toolkit else root, session)
        checks: dict[str, tuple[bool, Callable[[], str]]] = {
            "git": (True, lambda: _check_program("git", "Install it.")),
            "nvcc": (True, lambda: f"{toolkit.nvcc} {toolkit.version} (from {toolkit.origin})"),
            "ptxas": (True, lambda: _check_cuda_tool(toolkit.root / "bin/ptxas")),
            "host compiler": (True, lambda: _check_program(os.environ.get("NVCC_CCBIN") or "g++", "Install g++.")),
            "CCCL compile": (True, lambda: _check_cccl_compilation(toolkit, session)),
            "nvdisasm": (False, lambda: _check_disassemblers(toolkit)),
            "demangler": (
                False,
                lambda: _check_program(
                    (find_demangler_command() or ["c++filt"])[0], "Install binutils to demangle names."
                ),
            ),
            "cmake": (False, lambda: _check_program("cmake", "CMake projects need it.")),
            "NVRTC": (False, lambda: str(select_nvrtc_toolkit(toolkit, session).find_library("libnvrtc.so.*"))),
            "numba-cuda": (False, lambda: _check_package("numba-cuda", "numba")),
            "triton": (False, lambda: _check_package("triton", "triton")),
            "dask": (False, lambda: _check_package("distributed", "dask")),
        }
        for name, (is_required, run_check) in checks.items():
            try:
                yield CheckResult(name, "ok", run_check())
            except SassdiffError as error:
                yield CheckResult(name, "broken" if is_required else "absent", str(error))
        yield CheckResult("cache", "ok", str(session.cache.root))
        yield CheckResult("workers", "ok", str(session.scheduler.worker_count))


def _check_program(name: str, hint: str) -> str:
    if not (path := shutil.which(name)):
        raise SassdiffError(f"{name} is not on PATH. {hint}")
    version = re.search(r"\d+\.\d+[\d.]*", decode_output(run_command([path, "--version"], check=False).stdout))
    return f"{path} {version[0] if version else ''}"


def _check_cuda_tool(path: Path) -> str:
    if not path.exists():
        raise SassdiffError(f"There is no {path}. {_HINTS_BY_ERROR_PATTERN['']}")
    return f"{path} {query_tool_version(path)}"


def _check_disassemblers(toolkit: Toolkit) -> str:
    if not (tools := find_disassemblers([toolkit])):
        raise SassdiffError(
            "None found, so only bytes are compared and there are no metrics. Run: pip install nvidia-cuda-nvdisasm"
        )
    return "; ".join(_check_cuda_tool(Path(tool.path)) for tool in tools)


def _check_package(name: str, extra: str) -> str:
    try:
        return importlib.metadata.version(name)
    except importlib.metadata.PackageNotFoundError as error:
        raise SassdiffError(f"Optional. Run: pip install 'sassdiff[{extra}]'") from error


def _check_cccl_compilation(toolkit: Toolkit, session: Session) -> str:
    (session.scratch_directory / "trial.cu").write_text(_TEST_SOURCE)
    command = [str(toolkit.nvcc), *split_flags(session.options.flags), "-arch=sm_80", "-cubin", "trial.cu"]
    try:
        run_command(command, cwd=session.scratch_directory, timeout=session.options.timeout)
    except BuildError as error:
        hint = next(hint for pattern, hint in _HINTS_BY_ERROR_PATTERN.items() if re.search(pattern, str(error)))
        raise SassdiffError(f"{error}\n{hint}") from error
    return "a kernel with CUB and libcu++ headers compiles"
