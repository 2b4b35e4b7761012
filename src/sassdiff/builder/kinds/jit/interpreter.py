"""Selects the interpreter, the environment variables, the import roots and the mock GPU of a Python target."""

import os
import shutil
import sys
from collections.abc import Iterable
from pathlib import Path

from sassdiff.builder.kinds.jit.worker_client import WORKER_DIRECTORY
from sassdiff.builder.sides import Side
from sassdiff.jit_worker.protocol import MockDevice, PythonRequest
from sassdiff.model.arch import get_arch_number
from sassdiff.model.config import InterpretedSpec
from sassdiff.model.errors import BuildError
from sassdiff.model.gpus import GPUS
from sassdiff.runtime.shared_library import build_shared_library

DEFAULT_IMPORT_ROOTS = (".", "src", "python")
_SIMULATOR_VARIABLES = (
    "NUMBA_ENABLE_CUDASIM",
    "NUMBA_DISABLE_JIT",
    "NUMBA_DISABLE_CUDA",
    "NUMBA_FORCE_CUDA_CC",
    "TRITON_INTERPRET",
)
_JIT_PACKAGES = ("triton", "numba_cuda", "cupy", "warp", "nvidia_cutlass_dsl", "cuda", "torch")


def resolve_requested_interpreter(configured_python: str | None, side: Side) -> str | None:
    """Return the interpreter that --python or else `configured_python` names, or None if neither is set.

    Virtual environments are not committed, so a relative path is resolved in the user's checkout.
    """
    option_value = side.session.options.python
    if not (python := os.path.expanduser(option_value or configured_python or "")):
        return None
    start_directory = side.session.cwd if option_value else side.tree.repository.root
    if executable := shutil.which(start_directory / python if "/" in python else python):
        return os.fspath(executable)
    raise BuildError(f"python = '{python}' cannot be run. Name an interpreter, or leave it out to use sassdiff's.")


def find_project_interpreter(side: Side) -> str:
    """Return the interpreter of the active environment or the checkout's `.venv` if it has a JIT, or sassdiff's."""
    checkout_venv = side.tree.repository.root / ".venv"
    for prefix in map(
        Path, filter(None, [os.environ.get("VIRTUAL_ENV"), checkout_venv, os.environ.get("CONDA_PREFIX")])
    ):
        if any(path for package in _JIT_PACKAGES for path in prefix.glob(f"lib/python*/site-packages/{package}")):
            return str(prefix / "bin/python")
    return sys.executable


def build_python_environment(spec: InterpretedSpec, side: Side) -> dict[str, str]:
    """Return the worker's environment. It hides any real GPU, so that a machine with one gives the same result."""
    env = {name: value for name, value in side.get_environment(spec.env).items() if name not in _SIMULATOR_VARIABLES}
    return env | {"CUDA_VISIBLE_DEVICES": ""}


def resolve_import_roots(side: Side, directories: Iterable[str]) -> list[str]:
    """Return the paths of those of `directories` and `DEFAULT_IMPORT_ROOTS` that exist for `side`, in that order."""
    return list(
        filter(os.path.isdir, dict.fromkeys(map(side.tree.resolve_user_path, (*directories, *DEFAULT_IMPORT_ROOTS))))
    )


def build_python_request(side: Side, import_roots: list[str], arch: str, with_line_info: bool) -> PythonRequest:
    """Return the request fields that all Python targets share. The mock GPU is the known one nearest to `arch`."""
    sm_version = get_arch_number(arch)
    gpu = GPUS[min(GPUS, key=lambda known_version: abs(known_version - sm_version))]
    driver_path = build_shared_library(WORKER_DIRECTORY / "adapters/mock_driver.c", "libcuda.so.1", side.session)
    device = MockDevice(
        sm_version, gpu.name, gpu.sm_count, gpu.shared_kib << 10, gpu.max_blocks, gpu.max_threads, str(driver_path)
    )
    return PythonRequest(import_roots, device, with_line_info)


def reject_per_side_options(side: Side, label: str) -> None:
    options = side.session.options
    if options.base_toolkit or options.head_toolkit or options.base_flags or options.head_flags:
        raise BuildError(
            f"{label} is compiled by the packages of its interpreter, so a per-side toolkit or per-side flags "
            "would have no effect. Exclude it with --target, or compare snapshots made with each interpreter."
        )
