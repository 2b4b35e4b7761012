"""Lists the CUDA toolkit components that a build may need and that a compiler-only installation lacks."""

import re
from typing import NamedTuple


class Component(NamedTuple):
    extra: str  # The name of its extra in the `cuda-toolkit` wheel.
    display_name: str
    header_pattern: str
    library_pattern: str
    package: str  # The package name in NVIDIA's and conda-forge's repositories.


COMPONENTS = (
    Component("cublas", "cuBLAS", r"cublas\w*\.h", r"cublas(Lt)?", "libcublas-dev"),
    Component("curand", "cuRAND", r"curand\w*\.h", "curand", "libcurand-dev"),
    Component("cusparse", "cuSPARSE", r"cusparse(_v2)?\.h", "cusparse", "libcusparse-dev"),
    Component("cusolver", "cuSOLVER", r"cusolver\w*\.h", "cusolver(Mg)?", "libcusolver-dev"),
    Component("cufft", "cuFFT", r"cufft(w|Xt)?\.h", "cufftw?", "libcufft-dev"),
    Component("cufile", "cuFile", r"cufile\.h", "cuFile", "libcufile-dev"),
    Component("npp", "NPP", r"npp\w*\.h", r"npp[a-z]+", "libnpp-dev"),
    Component("nvjpeg", "nvJPEG", r"nvjpeg\.h", "nvjpeg", "libnvjpeg-dev"),
    Component("nvjitlink", "nvJitLink", r"nvJitLink\.h", "nvJitLink", "libnvjitlink-dev"),
    Component("nvfatbin", "nvFatbin", r"nvFatbin\.h", "nvfatbin", "libnvfatbin-dev"),
    Component("nvtx", "NVTX", r"nvtx3/[\w/]+\.h(pp)?", "nvtx3interop", "cuda-nvtx"),
    Component("profiler", "the profiler API", r"cuda_profiler_api\.h|cudaProfiler\.h", "$^", "cuda-profiler-api"),
    Component("nvml", "NVML", r"nvml\.h", "nvml|nvidia-ml", "cuda-nvml-dev"),
    Component("cupti", "CUPTI", r"cupti\w*\.h", "cupti", "cuda-cupti-dev"),
)
_MISSING_HEADER = re.compile(
    r"([\w./]+): No such file|(?:cannot|could not) open source file \"([^\"]+)|'([^']+)' file not found"
)
_MISSING_LIBRARY = re.compile(r"CUDA::(\w+?)(?:_static\w*)?\b|CUDA_(\w+)_LIBRARY|cannot find -l([\w-]+)")


def parse_missing_headers(error_output: str) -> list[str]:
    return ["".join(groups) for groups in _MISSING_HEADER.findall(error_output)]


def find_missing_components(error_output: str) -> list[Component]:
    """Return the components that a compiler, a linker or CMake reports as missing in `error_output`."""
    headers = parse_missing_headers(error_output)
    libraries = ["".join(groups) for groups in _MISSING_LIBRARY.findall(error_output)]
    return [
        component
        for component in COMPONENTS
        if any(re.fullmatch(component.header_pattern, header) for header in headers)
        or any(re.fullmatch(component.library_pattern, library, re.IGNORECASE) for library in libraries)
    ]
