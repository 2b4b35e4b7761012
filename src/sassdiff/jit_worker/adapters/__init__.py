"""Installs the mock GPU. Each library is patched on import, so that it compiles as usual and runs no kernel.

To support another library, write a function `adapt_<library>(module, launch_log)`, and add it to `_ADAPTERS`.
"""

import pkgutil
import re
import sys
from collections.abc import Sequence
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any, NamedTuple

from ..launch_log import LaunchLog
from ..protocol import WorkerError
from .mock_driver import load_mock_driver


class _Adapter(NamedTuple):
    display_name: str
    entry_point: str  # "module:function" in this package, or empty if the library needs only the mock driver.
    version_module: str  # The module that has `__version__`.
    min_version: tuple[int, int]
    max_version_exclusive: tuple[int, int]


_ADAPTERS = {
    "torch": _Adapter("PyTorch", "torch:adapt_torch", "torch", (2, 9), (3, 0)),
    "torch.utils.cpp_extension": _Adapter("PyTorch", "torch:adapt_extensions", "torch", (2, 9), (3, 0)),
    "triton": _Adapter("Triton", "triton:adapt_triton", "triton", (3, 6), (4, 0)),
    "numba.cuda": _Adapter("numba-cuda", "numba:adapt_numba", "numba_cuda", (0, 30), (0, 31)),
    "cupy": _Adapter("CuPy", "cupy:adapt_cupy", "cupy", (14, 0), (15, 0)),
    "cuda.bindings": _Adapter("cuda-bindings", "", "cuda.bindings", (12, 9), (14, 0)),
    "cuda.bindings.nvrtc": _Adapter("cuda-bindings", "nvrtc:adapt_bindings", "cuda.bindings", (12, 9), (14, 0)),
    "cuda.core": _Adapter("cuda-core", "nvrtc:adapt_core", "cuda.core", (0, 5), (2, 0)),
    "cutlass.cute": _Adapter("CuTe DSL", "aot:adapt_cute", "cutlass", (4, 3), (5, 0)),
    "warp": _Adapter("Warp", "aot:adapt_warp", "warp", (1, 10), (2, 0)),
    "cuda.tile": _Adapter("cuTile", "aot:adapt_tile", "cuda.tile", (1, 3), (2, 0)),
    "numpy.random": _Adapter("", "numpy_seed:seed_generators", "numpy", (1, 17), (99, 0)),
}
_UNSUPPORTED_JITS = {
    *("jax", "tensorflow", "pycuda", "taichi", "tilelang", "tvm", "halide", "drjit", "mlx", "tinygrad", "nvfuser"),
    *("cuda.compute", "cuda.coop", "flashinfer", "deep_gemm", "pykeops", "paddle", "jittor", "hidet"),
}


def install_mock_gpu(launch_log: LaunchLog) -> None:
    load_mock_driver(launch_log)
    sys.meta_path.insert(0, _AdapterImportHook(launch_log))
    for name in [name for name in _ADAPTERS if name in sys.modules]:  # A .pth file may have imported any library.
        _apply_adapter(name, launch_log)


def format_library_versions() -> str:
    """Return the names and versions of the supported libraries that this process has imported."""
    adapters = (adapter for name, adapter in _ADAPTERS.items() if name in sys.modules and adapter.display_name)
    return ", ".join(dict.fromkeys(f"{adapter.display_name} {_get_version(adapter)}" for adapter in adapters))


class _AdapterImportHook:
    """A meta path finder that applies a library's adapter, or reports an unsupported JIT, once it is imported."""

    def __init__(self, launch_log: LaunchLog) -> None:
        self._launch_log = launch_log

    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        if name not in _ADAPTERS and name not in _UNSUPPORTED_JITS:
            return None
        specs = (finder.find_spec(name, path, target) for finder in sys.meta_path if finder is not self)
        spec = next(filter(None, specs), None)
        if spec and spec.origin:
            self._patch_loader(name, spec.loader)
        return spec

    def _patch_loader(self, module_name: str, loader: Any) -> None:
        original = loader.exec_module

        def exec_module(module: ModuleType) -> None:
            original(module)
            if module_name in _UNSUPPORTED_JITS:
                self._launch_log.record_unsupported_jit(module_name)
            else:
                _apply_adapter(module_name, self._launch_log)

        loader.exec_module = exec_module


def _apply_adapter(module_name: str, launch_log: LaunchLog) -> None:
    """Validate the version of the imported module `module_name`, and run its adapter."""
    adapter = _ADAPTERS[module_name]
    if adapter.version_module == "numba_cuda" and "numba_cuda" not in sys.modules:
        _reject_library("sassdiff does not support Numba's built-in CUDA target. Install numba-cuda 0.30.", launch_log)
    version = tuple(map(int, re.findall(r"\d+", _get_version(adapter))[:2]))
    if not adapter.min_version <= version < adapter.max_version_exclusive:
        specifier = ">={}.{},<{}.{}".format(*adapter.min_version, *adapter.max_version_exclusive)
        _reject_library(
            f"sassdiff does not support {adapter.display_name} {_get_version(adapter)}. Install a version {specifier}.",
            launch_log,
        )
    if adapter.entry_point:
        pkgutil.resolve_name(f"{__package__}.{adapter.entry_point}")(sys.modules[module_name], launch_log)


def _get_version(adapter: _Adapter) -> str:
    return str(getattr(sys.modules[adapter.version_module], "__version__", "0.0"))


def _reject_library(message: str, launch_log: LaunchLog) -> None:
    launch_log.record_error(message)
    raise WorkerError(message)
