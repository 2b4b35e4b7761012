"""Runs numba-cuda's pipeline without a real driver, so the cubins are those that `@cuda.jit` would load."""

import json
from pathlib import Path
from types import ModuleType
from typing import Any

from .adapters import install_mock_gpu
from .adapters.numba import format_numba_type
from .adapters.patching import Function, wrap_function
from .definitions import is_defined_in_tree, reject_deferred_kernels
from .import_hook import import_from_tree
from .launch_log import LaunchLog
from .main import import_dependency
from .protocol import CompiledImage, CompileResult, NumbaRequest, WorkerError, decode_device_field


def read_request(fields: dict[str, Any]) -> NumbaRequest:
    return NumbaRequest(**decode_device_field(fields))


def compile_target(request: NumbaRequest, exchange_directory: Path) -> CompileResult:
    install_mock_gpu(LaunchLog(request, exchange_directory))
    version = import_dependency("numba_cuda", "numba").__version__
    dispatcher_module = import_dependency("numba.cuda.dispatcher", "numba")
    from cuda.bindings import nvjitlink, nvvm
    from numba import cuda

    dispatchers = _track_dispatchers(dispatcher_module)
    _enable_eager_ufunc_compilation()
    module = import_from_tree(request.module, request.import_roots)
    unmatched_names = _compile_signatures(_select_kernels(module, dispatchers), request.signatures)
    reject_deferred_kernels(module, [cuda.jit], [kernel.py_func for kernel in dispatchers], request)
    images = []
    for name, kernel in _select_kernels(module, dispatchers).items():
        if not kernel.overloads and not request.is_ignored(name):
            raise WorkerError(_describe_missing_signature(module.__name__, name, kernel))
        for types, overload in kernel.overloads.items():
            if isinstance(overload, dispatcher_module._Kernel):  # Any other overload is called as a device function.
                images.append(_extract_image(overload, f"{name}({', '.join(map(format_numba_type, types))})"))
    tool_versions = "numba-cuda {}, NVVM {}.{}, nvJitLink {}.{}".format(version, *nvvm.version(), *nvjitlink.version())
    return CompileResult(tool_versions, images, unmatched_names)


def _compile_signatures(kernels: dict[str, Any], signatures: dict[str, list[str]]) -> tuple[str, ...]:
    """Compile `kernels` for their configured `signatures`, and return the keys of `signatures` that match no kernel."""
    unmatched_names = []
    for name, kernel_signatures in signatures.items():
        matching_kernels = [
            kernel for qualified_name, kernel in kernels.items() if f".{qualified_name}".endswith(f".{name}")
        ]
        if not matching_kernels:
            unmatched_names.append(name)
        for kernel in matching_kernels:
            kernel.disable_compile(False)
            kernel._specialized = False
            for signature in kernel_signatures:
                kernel.compile(signature)
    return tuple(unmatched_names)


def _extract_image(overload: Any, kernel_name: str) -> CompiledImage:
    cubin = overload.library.get_cubin()
    return CompiledImage(
        bytes(getattr(cubin, "code", cubin)), overload.library.get_asm_str(), {overload.entry_name: kernel_name}
    )


def _describe_missing_signature(module_name: str, kernel_name: str, kernel: Any) -> str:
    config_key = json.dumps(kernel_name.removeprefix(module_name + "."))
    example_types = ", ".join(["float32[::1]"] * kernel.py_func.__code__.co_argcount)
    return (
        f"The kernel {kernel_name} has no signature, so its code is unknown. Add to sassdiff.toml, with its real "
        f'types:\n[[target]]\nkind = "numba"\nmodule = "{module_name}"\n'
        f'signatures = {{ {config_key} = ["void({example_types})"] }}\n'
        f"To leave it out instead, add: ignore = [{config_key}]"
    )


def _enable_eager_ufunc_compilation() -> None:
    """Make `@vectorize` compile its kernels for contiguous arrays when they are defined.

    It knows their types by then, but would otherwise compile them at the first call.
    """
    from numba.cuda.vectorizers import CUDAVectorize

    create_kernel = CUDAVectorize._compile_kernel

    def create_and_compile_kernel(self: Any, function: Any, signature: Any) -> Any:
        kernel = create_kernel(self, function, signature)
        kernel.compile(tuple(array.copy(layout="C") for array in signature.args))
        return kernel

    CUDAVectorize._compile_kernel = create_and_compile_kernel


def _track_dispatchers(dispatcher_module: Any) -> list[Any]:
    """Return a list to which every `CUDADispatcher` is appended when it is created."""
    dispatchers = []

    @wrap_function(dispatcher_module.CUDADispatcher, "__init__")
    def record_dispatcher(original: Function, self: Any, *args: object, **kwargs: object) -> None:
        original(self, *args, **kwargs)
        dispatchers.append(self)

    return dispatchers


def _select_kernels(module: ModuleType, dispatchers: list[Any]) -> dict[str, Any]:
    """Return the `dispatchers` to compare, by qualified name.

    They are all that the import compiled, and those that `module` defines or takes from the source tree.
    """
    names_by_id = {id(value): name for name, value in reversed(vars(module).items())}
    kernels: dict[str, Any] = {}
    for kernel in dispatchers:
        if not _should_compare_kernel(kernel, module, is_bound=id(kernel) in names_by_id):
            continue
        kernel_name = f"{kernel.py_func.__module__}.{kernel.py_func.__qualname__}"
        if "<locals>" in kernel_name and id(kernel) in names_by_id:  # All kernels from one factory share their name.
            kernel_name = f"{module.__name__}.{names_by_id[id(kernel)]}"
        candidates = (
            f"{kernel_name}#{ordinal}" if ordinal > 1 else kernel_name for ordinal in range(1, len(dispatchers) + 1)
        )
        kernels[next(candidate for candidate in candidates if candidate not in kernels)] = kernel
    return kernels


def _should_compare_kernel(kernel: Any, module: ModuleType, is_bound: bool) -> bool:
    function = kernel.py_func
    is_from_module = f"{function.__module__}.".startswith(f"{module.__name__}.")
    is_from_tree = is_defined_in_tree(function) and (is_bound or "<locals>" in function.__qualname__)
    return bool(is_from_module or is_from_tree or kernel.overloads) and not kernel.targetoptions.get("device")
