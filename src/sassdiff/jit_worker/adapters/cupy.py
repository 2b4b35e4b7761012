"""Backs CuPy's arrays with NumPy, and compiles raw kernels with CuPy's compiler for the requested architecture."""

from contextlib import suppress
from functools import cached_property, partial
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy

from ..launch_log import LaunchLog
from ..protocol import Specialization
from .device_attributes import DEVICE_MEMORY_BYTES, get_device_attributes, read_register_count
from .nvrtc import parse_include_dirs
from .patching import Function, MockCudaObject, create_stub, set_attributes, wrap_function

_UNSUPPORTED_JITS = ("ElementwiseKernel", "ReductionKernel", "fuse", "vectorize")
_ATTRIBUTE_BY_PROPERTY = {
    "major": "COMPUTE_CAPABILITY_MAJOR",
    "minor": "COMPUTE_CAPABILITY_MINOR",
    "multiProcessorCount": "MULTIPROCESSOR_COUNT",
    "warpSize": "WARP_SIZE",
    "maxThreadsPerBlock": "MAX_THREADS_PER_BLOCK",
    "maxThreadsPerMultiProcessor": "MAX_THREADS_PER_MULTIPROCESSOR",
    "sharedMemPerBlock": "MAX_SHARED_MEMORY_PER_BLOCK",
    "sharedMemPerBlockOptin": "MAX_SHARED_MEMORY_PER_BLOCK_OPTIN",
    "sharedMemPerMultiprocessor": "MAX_SHARED_MEMORY_PER_MULTIPROCESSOR",
}


def adapt_cupy(cupy: Any, launch_log: LaunchLog) -> None:
    import cupyx.jit

    _patch_compiler(cupy, launch_log)
    _mock_device_queries(cupy, launch_log)
    _redirect_functions_to_numpy(cupy)
    _track_device_reads(cupy, launch_log)
    cupy.RawModule = type("RawModule", (_MockRawModule,), {"cupy": cupy, "launch_log": launch_log})
    cupy.RawKernel = partial(_create_raw_kernel, cupy.RawModule)
    for name in _UNSUPPORTED_JITS:
        setattr(cupy, name, create_stub(partial(_record_unsupported_call, launch_log, f"cupy.{name}")))
    cupyx.jit.rawkernel = create_stub(
        create_stub(_UnsupportedKernel(_record_unsupported_call, launch_log, "cupyx.jit"))
    )


def _record_unsupported_call(launch_log: LaunchLog, jit_name: str, *args: object, **kwargs: object) -> None:
    launch_log.record_unsupported_jit(jit_name)


class _UnsupportedKernel(partial[None]):
    def __getitem__(self, launch_config: object) -> Function:
        return self


class _MockArray(numpy.ndarray[Any, Any]):
    """A NumPy array with the interface of `cupy.ndarray`."""

    device: Any = MockCudaObject()

    @property
    def data(self) -> Any:
        return SimpleNamespace(ptr=self.ctypes.data)

    @property
    def __cuda_array_interface__(self) -> dict[str, Any]:
        return dict(self.__array_interface__)

    def get(self, *args: object, **kwargs: object) -> Any:
        return numpy.array(self)

    def set(self, values: Any, stream: object = None) -> None:
        self[...] = values

    def __getitem__(self, index: Any) -> Any:
        return _convert_to_mock_array(super().__getitem__(index))


def _convert_to_mock_array(value: Any) -> Any:
    """Return a `_MockArray` view of `value` if it is a NumPy array or scalar, and otherwise `value` itself."""
    return numpy.asarray(value).view(_MockArray) if isinstance(value, numpy.ndarray | numpy.generic) else value


def _redirect_functions_to_numpy(cupy: Any) -> None:
    def call_numpy(function: Function, *args: object, **kwargs: object) -> Any:
        return _convert_to_mock_array(function(*args, **kwargs))

    def call_numpy_sampler(function: Function, *args: object, dtype: Any = None, **kwargs: object) -> Any:
        return _convert_to_mock_array(numpy.asarray(function(*args, **kwargs), dtype=dtype))

    module_pairs = (cupy, numpy), (cupy.linalg, numpy.linalg), (cupy.fft, numpy.fft), (cupy.testing, numpy.testing)
    for cupy_module, numpy_module in (*module_pairs, (cupy.random, numpy.random)):
        for name in set(dir(cupy_module)) & set(numpy_module.__all__):
            if callable(function := getattr(numpy_module, name)) and not isinstance(function, type):
                is_sampler = numpy_module is numpy.random and name not in ("seed", "default_rng")
                setattr(cupy_module, name, partial(call_numpy_sampler if is_sampler else call_numpy, function))
    set_attributes(
        cupy, {"ndarray": _MockArray, "asnumpy": numpy.array, "empty": cupy.zeros, "empty_like": cupy.zeros_like}
    )


def _track_device_reads(cupy: Any, launch_log: LaunchLog) -> None:
    def record_read(original: Function, *args: object, **kwargs: object) -> Any:
        launch_log.dependences.record_read()
        return original(*args, **kwargs)

    for name in ("get", "item", "tolist", "nonzero", "__bool__", "__int__", "__float__", "__index__"):
        wrap_function(_MockArray, name)(record_read)
    for name in ("asnumpy", "nonzero", "unique"):
        wrap_function(cupy, name)(record_read)


def _mock_device_queries(cupy: Any, launch_log: LaunchLog) -> None:
    device, driver_attributes = launch_log.device, get_device_attributes(launch_log.device)

    class Device(MockCudaObject):
        compute_capability = str(device.arch)
        mem_info = DEVICE_MEMORY_BYTES, DEVICE_MEMORY_BYTES
        attributes = {_format_attribute_name(name): value for name, value in driver_attributes.items()}  # noqa: RUF012

    class Stream(MockCudaObject):
        null = MockCudaObject()

    properties: dict[str, object] = {
        name: driver_attributes[attribute] for name, attribute in _ATTRIBUTE_BY_PROPERTY.items()
    }
    return_values = {"getDevice": 0, "getDeviceCount": 1, "setDevice": None, "deviceSynchronize": None}
    device_properties = properties | {"name": device.name.encode(), "totalGlobalMem": DEVICE_MEMORY_BYTES}
    set_attributes(cupy.cuda.runtime, {name: create_stub(value) for name, value in return_values.items()})
    cupy.cuda.runtime.getDeviceProperties = create_stub(device_properties)
    set_attributes(
        cupy.cuda, {"Device": Device, "Stream": Stream, "Event": MockCudaObject, "get_current_stream": MockCudaObject}
    )
    cupy.cuda.get_elapsed_time = create_stub(MockCudaObject.ELAPSED_MS)
    cupy.is_available = cupy.cuda.is_available = create_stub(True)
    cupy.cuda.device.Device, _MockArray.device = Device, Device()


def _format_attribute_name(driver_name: str) -> str:
    """Return CuPy's camel-case name for the device attribute `driver_name`."""
    name = driver_name.title().replace("_", "")
    return name if "SharedMemory" in name or "Registers" in name else name.replace("processor", "Processor")


def _patch_compiler(cupy: Any, launch_log: LaunchLog) -> None:
    """Make CuPy's compiler work without a device, and record each program that it compiles."""
    compiler = cupy.cuda.compiler

    class Module(cupy.cuda.function.Module):  # type: ignore[misc]
        def load(self, cubin: bytes) -> None:
            self.cubin = cubin + b"\0"  # CuPy drops the last byte of a cubin, as it does for PTX.

    compiler.function = SimpleNamespace(Module=Module, LinkState=cupy.cuda.function.LinkState)
    compiler._get_arch = create_stub(str(launch_log.device.arch))
    compiler._get_arch_for_options_for_nvrtc = compiler._get_arch_for_options_for_nvrtc.__wrapped__

    @wrap_function(compiler, "_compile_module_with_cache")
    def compile_module(original: Function, source: str, options: tuple[str, ...], **kwargs: object) -> Any:
        launch_log.record_program(source.encode(), parse_include_dirs(options))
        return original(source, (*options, "-lineinfo") if launch_log.with_line_info else options, **kwargs)


class _MockRawModule:
    """The replacement for `cupy.RawModule`. `adapt_cupy` sets the class attributes in a subclass."""

    cupy: Any
    launch_log: LaunchLog

    def __init__(
        self,
        code: str | None = None,
        *,
        path: str | None = None,
        options: tuple[str, ...] = (),
        backend: str = "nvrtc",
        translate_cucomplex: bool = False,
        enable_cooperative_groups: bool = False,
        name_expressions: Any = None,
        jitify: bool = False,
    ) -> None:
        self.code, self.file_path, self.options, self.backend = code, path, options, backend
        names = name_expressions and tuple(name_expressions)
        self._compile_arguments = translate_cucomplex, enable_cooperative_groups, bool(jitify), names
        self.launch_log.exit_callbacks.append(self._compile_ignoring_errors)

    def _compile_ignoring_errors(self) -> Any:
        """Compile the module if possible. A module that was never launched may be meant for another architecture."""
        with suppress(self.cupy.cuda.compiler.CompileException):
            return self._compiled_module

    def compile(self, log_stream: object = None) -> Any:
        try:
            return self._compiled_module
        except self.cupy.cuda.compiler.CompileException as error:
            self.launch_log.record_error(f"A raw kernel does not compile: {error}")
            raise

    @cached_property
    def _compiled_module(self) -> Any:
        """The `cubin`, the name of its file in the exchange directory (`code`), and its name expressions' `symbols`."""
        symbols: dict[str, str] = {}
        if self.file_path:
            cubin = Path(self.file_path).read_bytes()
        else:
            compile_module = self.cupy._core.raw._get_raw_module.__wrapped__
            module = compile_module(self.code, None, self.options, self.backend, *self._compile_arguments, None)
            cubin, symbols = module.cubin, module.mapping or {}
        self.launch_log.record_compilation(code_file := self.launch_log.save_blob(cubin))
        return SimpleNamespace(cubin=cubin, code=code_file, symbols=symbols)

    def get_function(self, name: str) -> "_MockRawKernel":
        return _MockRawKernel(self, name)


class _MockRawKernel:
    """The replacement for `cupy.RawKernel`. A call records a launch."""

    max_threads_per_block = 1024
    shared_size_bytes = local_size_bytes = const_size_bytes = max_dynamic_shared_size_bytes = 0

    def __init__(self, module: _MockRawModule, name: str) -> None:
        self._module, self.name, self.code, self.compile = module, name, module.code, module.compile

    @property
    def num_regs(self) -> int:
        return read_register_count(self._module.compile().cubin)

    def __call__(
        self, grid: tuple[int, ...], block: tuple[int, ...], args: Any, *, shared_mem: int = 0, **_: object
    ) -> None:
        compiled, block_shape = self._module.compile(), (*map(int, block), 1, 1)[:3]
        symbol = compiled.symbols.get(self.name, self.name)
        self._module.launch_log.record_launch(
            compiled.code, symbol, Specialization(), (*map(int, grid), 1, 1)[:3], block_shape, int(shared_mem), args
        )


def _create_raw_kernel(
    module_class: Any,
    code: str,
    name: str,
    options: tuple[str, ...] = (),
    backend: str = "nvrtc",
    *args: bool,
    **kwargs: Any,
) -> _MockRawKernel:
    kwargs |= dict(zip(["translate_cucomplex"], args, strict=False))
    return _MockRawKernel(module_class(code, options=options, backend=backend, **kwargs), name)
