"""Describes nvcc to CMake in a toolchain file, because detecting it takes nine tenths of the configuration time.

A test module opts in by importing the `cmake_toolchain` fixture.
"""

import re

import pytest
from helpers import NVCC, run_command

TOOLCHAIN_TEMPLATE = """set(CMAKE_CUDA_COMPILER_ID_RUN ON)
set(CMAKE_CUDA_COMPILER_FORCED ON)
set(CMAKE_CUDA_COMPILER_ID NVIDIA)
set(CMAKE_CUDA_COMPILER_VERSION {version})
set(CMAKE_CUDA_STANDARD_COMPUTED_DEFAULT 17)
set(CMAKE_CUDA_EXTENSIONS_COMPUTED_DEFAULT ON)
set(CMAKE_CUDA_COMPILER_PRODUCED_OUTPUT [==[{phases}]==])
"""


@pytest.fixture(scope="module", autouse=True)
def cmake_toolchain(tmp_path_factory):
    """Make every CMake run of the test module skip the detection of the CUDA compiler."""
    directory = tmp_path_factory.mktemp("toolchain")
    version = re.search(r"V([\d.]+)", run_command(NVCC, "--version"))[1]
    # CMake reads the implicit include directories and libraries from the phases that nvcc prints to stderr.
    phases = run_command("sh", "-c", '"$0" --dryrun CMakeCUDACompilerId.cu 2>&1', NVCC, cwd=directory)
    (directory / "nvcc.cmake").write_text(TOOLCHAIN_TEMPLATE.format(version=version, phases=phases))
    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.setenv("CMAKE_TOOLCHAIN_FILE", str(directory / "nvcc.cmake"))
        yield


def use_compiler_detection(monkeypatch):
    """Make CMake detect the CUDA compiler in the current test."""
    monkeypatch.delenv("CMAKE_TOOLCHAIN_FILE")
