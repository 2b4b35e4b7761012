"""Makes PyTorch report the mock GPU as its CUDA device. `mock_tensors.py` does the same for its tensors."""

import os
import threading
from types import SimpleNamespace
from typing import Any

import torch

from ..launch_log import LaunchLog
from .device_attributes import DEVICE_MEMORY_BYTES, get_device_attributes
from .mock_tensors import MockCudaMode, patch_tensor_loaders, read_callbacks, skip_large_matmuls, wrap_in_mock_mode
from .patching import Function, MockCudaObject, create_stub, set_attributes, wrap_function

_ATTRIBUTE_BY_PROPERTY = {
    "major": "COMPUTE_CAPABILITY_MAJOR",
    "minor": "COMPUTE_CAPABILITY_MINOR",
    "multi_processor_count": "MULTIPROCESSOR_COUNT",
    "warp_size": "WARP_SIZE",
    "max_threads_per_block": "MAX_THREADS_PER_BLOCK",
    "max_threads_per_multi_processor": "MAX_THREADS_PER_MULTIPROCESSOR",
    "regs_per_multiprocessor": "MAX_REGISTERS_PER_MULTIPROCESSOR",
    "shared_memory_per_block": "MAX_SHARED_MEMORY_PER_BLOCK",
    "shared_memory_per_block_optin": "MAX_SHARED_MEMORY_PER_BLOCK_OPTIN",
    "shared_memory_per_multiprocessor": "MAX_SHARED_MEMORY_PER_MULTIPROCESSOR",
    "L2_cache_size": "L2_CACHE_SIZE",
}
_NO_OP_FUNCTIONS = (
    *("init", "_lazy_init", "set_device", "synchronize", "empty_cache", "manual_seed", "manual_seed_all"),
    *("set_rng_state", "set_stream", "reset_peak_memory_stats"),
)
_ZERO_RESULT_FUNCTIONS = (
    "current_device",
    "memory_allocated",
    "max_memory_allocated",
    "memory_reserved",
    "max_memory_reserved",
)
_MOCKED_CONSTRUCTORS = ("Stream", "ExternalStream", "Event", "stream", "device", "device_of", "CUDAGraph", "graph")


def adapt_torch(_: object, launch_log: LaunchLog) -> None:
    torch.manual_seed(0)
    _mock_device_queries(launch_log)
    _mirror_autocast_to_cpu()
    patch_tensor_loaders()
    skip_large_matmuls()
    _patch_unsupported_jits(launch_log)
    read_callbacks.append(launch_log.dependences.record_read)
    MockCudaMode().__enter__()
    threading.Thread._bootstrap_inner = wrap_in_mock_mode(threading.Thread._bootstrap_inner)  # type: ignore[attr-defined]

    # A function mode is inactive during a call that it handles, but `backward` and custom operators call user code.
    @wrap_function(torch.autograd.function.BackwardCFunction, "apply")
    def apply_backward(original: Function, *args: object) -> Any:
        return wrap_in_mock_mode(original)(*args)

    @wrap_function(torch.library.Library, "impl")
    def register_operator(
        original: Function, self: Any, name: Any, fn: Any, dispatch_key: str = "", **kwargs: Any
    ) -> Any:
        key = dispatch_key or self.dispatch_key
        if self.ns == "aten" or not hasattr(fn, "__code__") or key == "Meta":
            return original(self, name, fn, dispatch_key, **kwargs)
        if key == "CPU":  # A CPU implementation would shadow the CUDA one, which is registered under this key.
            return None
        return original(self, name, wrap_in_mock_mode(fn), key.replace("CUDA", "CPU"), **kwargs)


def _mock_device_queries(launch_log: LaunchLog) -> None:
    device, attributes = launch_log.device, get_device_attributes(launch_log.device)
    properties = {name: attributes[attribute] for name, attribute in _ATTRIBUTE_BY_PROPERTY.items()}
    device_properties = SimpleNamespace(
        name=device.name, total_memory=DEVICE_MEMORY_BYTES, is_integrated=0, uuid="", **properties
    )
    return_values = dict.fromkeys(_NO_OP_FUNCTIONS) | dict.fromkeys(_ZERO_RESULT_FUNCTIONS, 0)
    return_values |= {
        "is_available": True,
        "device_count": 1,
        "get_device_properties": device_properties,
        "is_bf16_supported": device.arch >= 80,
        "is_current_stream_capturing": False,
        "mem_get_info": (DEVICE_MEMORY_BYTES, DEVICE_MEMORY_BYTES),
        "get_rng_state": torch.get_rng_state(),
        "current_stream": MockCudaObject(),
        "default_stream": MockCudaObject(),
    }
    set_attributes(
        torch.cuda,
        {name: create_stub(value) for name, value in return_values.items()}
        | dict.fromkeys(_MOCKED_CONSTRUCTORS, MockCudaObject),
    )
    set_attributes(torch.cuda.nvtx, dict.fromkeys(("range_push", "range_pop", "mark"), create_stub(0)))
    accelerator_functions = ("is_available", "device_count", "synchronize", "current_stream", "empty_cache")
    set_attributes(torch.accelerator, {name: getattr(torch.cuda, name) for name in accelerator_functions})
    torch.accelerator.current_accelerator = create_stub(torch.device("cuda"))
    torch.accelerator.current_device_index = torch._C._cuda_getCurrentRawStream = create_stub(0)
    torch._C._set_sdp_use_math = create_stub(None)  # This is the only attention backend that a CPU always supports.
    torch.version.cuda = torch.version.cuda or "13.0"

    class Generator(torch.Generator):  # type: ignore[misc]
        def __new__(cls, device: object = None) -> Any:
            return super().__new__(cls)

    torch.Generator = Generator


def _mirror_autocast_to_cpu() -> None:
    """Apply each autocast setting for CUDA to the CPU too, where the operators run."""
    for setter_name in ("set_autocast_enabled", "set_autocast_dtype"):

        @wrap_function(torch, setter_name)
        def mirror_setting(original: Function, *args: object) -> None:
            original(*args)
            if args[0] == "cuda":
                original("cpu", *args[1:])


def _patch_unsupported_jits(launch_log: LaunchLog) -> None:
    """Replace PyTorch's JIT compilers with functions that record an error in `launch_log`."""

    def compile_model(model: Any = None, **options: Any) -> Any:
        def record_use(*_: object) -> None:
            if not options.get("disable") and os.environ.get("TORCH_COMPILE_DISABLE") != "1":
                launch_log.record_unsupported_jit(
                    "torch.compile", "To compare only the other kernels, set TORCH_COMPILE_DISABLE=1."
                )

        def call_model(*args: object, **kwargs: object) -> Any:
            record_use()
            return model(*args, **kwargs)

        if isinstance(model, torch.nn.Module):
            model.register_forward_pre_hook(record_use)
            return model
        return call_model if model else lambda model: compile_model(model, **options)

    torch.compile = compile_model
    torch.cuda._compile_kernel = lambda *_, **__: launch_log.record_unsupported_jit("torch.cuda._compile_kernel")
    torch.cuda.jiterator._create_jit_fn = lambda *_, **__: launch_log.record_unsupported_jit("PyTorch's jiterator")


def adapt_extensions(cpp_extension: Any, launch_log: LaunchLog) -> None:
    @wrap_function(cpp_extension, "_jit_compile")
    def reject_extension(original: Function, *args: object, **kwargs: object) -> None:
        launch_log.record_unsupported_jit(
            "a C++ extension that PyTorch builds on import", 'Give it a target of kind "build".'
        )
        raise ImportError("sassdiff builds no extension for a script.")
