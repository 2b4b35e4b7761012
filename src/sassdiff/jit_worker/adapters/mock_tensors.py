"""Runs PyTorch's operators on the CPU, on tensors that report a CUDA device."""

import ctypes
import weakref
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch.overrides import TorchFunctionMode
from torch.utils import _device
from torch.utils._pytree import tree_leaves, tree_map_only

from .patching import Function, create_stub, wrap_function

_GPU, _CPU = torch.device("cuda", 0), torch.device("cpu")
_DLPACK_CUDA = 2
_MIN_PREZEROED_BYTES = 64 << 20  # An allocation of this size comes from the operating system, which zeroes it.
_MAX_MATMUL_MULTIPLICATIONS = 1 << 22
# Autocast runs these operators in float32 on a GPU, but leaves their dtype unchanged on a CPU.
_AUTOCAST_FLOAT32_OPERATORS = {
    *("softmax", "log_softmax", "softmin", "softplus", "layer_norm", "group_norm", "normalize", "norm", "renorm"),
    *("sum", "prod", "cumsum", "cumprod", "logsumexp", "dist", "pdist", "cosine_similarity", "interpolate"),
    *("exp", "expm1", "log", "log2", "log10", "log1p", "pow", "__pow__", "__rpow__", "rsqrt", "reciprocal"),
    *("__rdiv__", "acos", "asin", "cosh", "sinh", "tan", "erfinv"),
    *(["rms_norm"] if torch._C._dispatch_has_kernel_for_dispatch_key("aten::rms_norm", "AutocastCUDA") else []),
}
# These operators convert a tensor's values to a Python value or a shape, either of which can select a launch.
_VALUE_READING_OPERATORS = {
    *("item", "tolist", "numpy", "__array__", "__bool__", "__int__", "__float__", "__index__", "__contains__"),
    *("equal", "allclose", "is_nonzero", "nonzero", "argwhere", "unique", "unique_consecutive", "masked_select"),
    *("bincount", "repeat_interleave"),
}
read_callbacks: list[Callable[[], None]] = []
# Autograd creates gradients outside the function mode, so host storages are tracked and all others count as on the GPU.
_host_storages: "weakref.WeakSet[Any]" = weakref.WeakSet()
_aten_overrides = torch.library.Library("aten", "IMPL")


def skip_large_matmuls() -> None:
    """Make large floating-point matrix multiplications return zeros.

    They would take hours on a CPU, and no launch depends on their values.
    """

    def multiply_matrices(operator_name: str, *operands: Any, **scale_factors: object) -> Any:
        left, right = operands[-2:]
        result = left.new_zeros((*left.shape[:-1], right.shape[-1]))
        if result.numel() * left.shape[-1] <= _MAX_MATMUL_MULTIPLICATIONS or not result.is_floating_point():
            getattr(torch.ops.aten, operator_name).out(*operands, **scale_factors, out=result)
        return result

    for name in ("mm", "bmm", "addmm", "baddbmm"):
        _aten_overrides.impl(name, partial(multiply_matrices, name), "CPU")


def patch_tensor_loaders() -> None:
    """Patch `torch.from_numpy` and the deserialization of storages, which bypass `MockCudaMode`."""

    @wrap_function(torch, "from_numpy")
    def from_numpy(original: Function, array: object) -> Any:
        tensor = original(array)
        _host_storages.add(_get_storage(tensor))
        return tensor

    @wrap_function(torch.serialization, "default_restore_location")
    def restore_storage(original: Function, storage: Any, location: str) -> Any:
        return original(storage, "cpu" if location.startswith("cuda") else location)


def wrap_in_mock_mode(function: Function) -> Function:
    """Return a wrapper that calls `function` with `MockCudaMode` active."""

    def wrapper(*args: object, **kwargs: object) -> Any:
        if any(isinstance(mode, MockCudaMode) for mode in torch.overrides._get_current_function_mode_stack()):
            return function(*args, **kwargs)
        with MockCudaMode():
            return function(*args, **kwargs)

    return wrapper


def _is_gpu_tensor(tensor: Any) -> bool:
    return bool(tensor.is_cpu) and _get_storage(tensor) not in _host_storages


def _get_storage(tensor: Any) -> Any:
    return tensor.untyped_storage() if torch._C._has_storage(tensor) else tensor


def _parse_device(value: object) -> Any:
    is_device = isinstance(value, torch.device) or (isinstance(value, str) and value.startswith(("cuda", "cpu")))
    return torch.device(value) if is_device else None


def _get_cuda_array_interface(tensor: Any) -> dict[str, Any]:
    interface = tensor.detach().numpy().__array_interface__
    return {key: interface[key] for key in ("shape", "typestr", "data", "strides", "version")}


def _export_dlpack(tensor: Any, **_: object) -> Any:
    """Return a DLPack capsule of `tensor` whose device type is CUDA."""
    capsule = torch._C._to_dlpack(tensor)
    prototype = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
    dltensor_address = prototype(("PyCapsule_GetPointer", ctypes.pythonapi))(capsule, b"dltensor")
    ctypes.c_int.from_address(dltensor_address + ctypes.sizeof(ctypes.c_void_p)).value = _DLPACK_CUDA
    return capsule


_GPU_TENSOR_OVERRIDES: dict[object, Function] = {
    torch.Tensor.device.__get__: create_stub(_GPU),
    torch.Tensor.is_cuda.__get__: create_stub(True),
    torch.Tensor.is_cpu.__get__: create_stub(False),
    torch.Tensor.get_device: create_stub(0),
    torch.Tensor.record_stream: create_stub(None),
    torch.Tensor.__cuda_array_interface__.__get__: _get_cuda_array_interface,
    torch.Tensor.__dlpack__: _export_dlpack,
    torch.Tensor.__dlpack_device__: create_stub((_DLPACK_CUDA, 0)),
}


class MockCudaMode(TorchFunctionMode):  # type: ignore[misc]
    def __torch_function__(self, function: Any, types: object, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = dict(kwargs or {})
        if _reads_tensor_values(function, args):
            for callback in read_callbacks:
                callback()
        if function in _GPU_TENSOR_OVERRIDES and _is_gpu_tensor(args[0]):
            return _GPU_TENSOR_OVERRIDES[function](*args, **kwargs)
        if function is torch.Tensor.pin_memory:
            return args[0]
        if function in (torch.Tensor.cuda, torch.Tensor.cpu):
            return _move_tensor(args[0], function.__name__)
        if function is torch.Tensor.type and len(args) == 1 and not kwargs and _is_gpu_tensor(args[0]):
            return function(*args).replace("torch.", "torch.cuda.")
        if (
            function.__name__ in _AUTOCAST_FLOAT32_OPERATORS
            and torch.is_autocast_enabled("cuda")
            and not kwargs.get("dtype")
        ):
            args, kwargs = tree_map_only(torch.Tensor, _promote_to_float32, (args, kwargs))
        if function in (torch.Tensor.to, torch.Tensor.type_as):
            return _move_tensor(*args, **kwargs)
        if function in (torch.device, torch._C._nn._parse_to) or function.__name__ in ("__get__", "__set__"):
            return function(*args, **kwargs)
        return _run_on_cpu(function, args, kwargs)


def _reads_tensor_values(function: Any, args: Any) -> bool:
    if function is torch.Tensor.__getitem__:  # The shape of the result depends on the values of a Boolean mask.
        return any(getattr(index, "dtype", None) is torch.bool for index in tree_leaves(args[1]))
    return function.__name__ in _VALUE_READING_OPERATORS


def _promote_to_float32(tensor: Any) -> Any:
    return tensor.float() if tensor.dtype in (torch.float16, torch.bfloat16) else tensor


def _move_tensor(tensor: Any, *args: Any, copy: bool = False, **kwargs: Any) -> Any:
    """Emulate `tensor.to(...)`. A transfer between the host and the mock GPU makes a copy in host memory."""
    device, dtype, _, memory_format = torch._C._nn._parse_to(*args, **kwargs)
    if args and isinstance(args[0], torch.Tensor) and _is_gpu_tensor(args[0]):
        device = _GPU
    if device is not None and device.type not in ("cuda", "cpu"):
        return tensor.to(*args, **kwargs)
    is_gpu_result = _is_gpu_tensor(tensor) if device is None else device.type == "cuda"
    copy = copy or is_gpu_result != _is_gpu_tensor(tensor)
    result = tensor.to(dtype=dtype, copy=copy, memory_format=memory_format or torch.preserve_format)
    if not is_gpu_result:
        _host_storages.add(_get_storage(result))
    return result


def _run_on_cpu(function: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    """Call `function` on the CPU, and record which of its results count as host tensors."""
    device = _GPU if isinstance(kwargs.get("device"), int) else _parse_device(kwargs.get("device"))
    if kwargs.get("device") is None and function in _device._device_constructors():
        device = _device.CURRENT_DEVICE
    if device is not None and device.type == "cuda":
        kwargs["device"] = _CPU
    kwargs.pop("pin_memory", None)
    inputs = [value for value in tree_leaves((args, kwargs)) if isinstance(value, torch.Tensor)]
    is_gpu_result = any(map(_is_gpu_tensor, inputs)) if device is None else device.type == "cuda"
    result = function(*args, **kwargs)
    for tensor in (value for value in tree_leaves(result) if isinstance(value, torch.Tensor)):
        if is_gpu_result and device is not None and not _is_gpu_tensor(tensor) and tensor is result:
            return tensor.clone()  # `as_tensor` shares the host's memory.
        if not is_gpu_result and not any(_get_storage(tensor) is _get_storage(operand) for operand in inputs):
            _host_storages.add(_get_storage(tensor))
    if "empty" in function.__name__ and isinstance(result, torch.Tensor) and result.nbytes < _MIN_PREZEROED_BYTES:
        result.untyped_storage().fill_(0)  # No kernel will write it, and later launches may depend on its contents.
    return result
