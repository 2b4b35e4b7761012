"""Mocks the CUDA driver for numba-cuda and cuda-python. It has memory, streams and modules, and runs no kernel.

Each `cu...` method of `_MockDriver` implements the driver function of that name, and gets its arguments as integers.
"""

import ctypes
import itertools
import mmap
import os
import re
import struct
from pathlib import Path
from typing import Any

from ..launch_log import LaunchLog
from ..protocol import Specialization
from .device_attributes import DEVICE_MEMORY_BYTES, get_device_attributes, read_register_count
from .patching import MockCudaObject

_ERROR_INVALID_VALUE, _ERROR_NOT_SUPPORTED = 1, 801
_MAX_ARGUMENT_COUNT = 12
_DriverFunction = ctypes.CFUNCTYPE(ctypes.c_int, *[ctypes.c_uint64] * _MAX_ARGUMENT_COUNT)
_SymbolResolver = ctypes.CFUNCTYPE(ctypes.c_void_p, ctypes.c_char_p)
_INT_MASK = 0xFFFFFFFF  # The upper half of a register that holds an int is undefined.
_DRIVER_VERSION = 13050
_HANDLE_FUNCTIONS = re.compile(
    r"cu(CtxCreate|CtxGetCurrent|CtxPopCurrent|DevicePrimaryCtxRetain|StreamCreate\w*|EventCreate"
    r"|DeviceGet(Default)?MemPool|MemPoolCreate)"
)
_ZERO_RESULT_FUNCTIONS = re.compile(r"cu(DeviceGet|CtxGetDevice|CtxGetFlags|CtxGetLimit)")
_NO_OP_FUNCTIONS = re.compile(
    r"cu(Init|Profiler\w+|EventRecord\w*|StreamWaitEvent|MemHost(Unr|R)egister|MemAdvise|MemPrefetchAsync|Memset\w+"
    r"|ThreadExchange\w+|MemPoolTrimTo"
    r"|\w+(Synchronize|Destroy|Release|Reset|Unload|Query|Set(Current|Attribute|\w+Config|Limit|Flags)|PushCurrent))"
)
# Each key is a method of `_MockDriver`, and its pattern matches the other driver functions that it implements.
_FUNCTION_ALIASES = {
    "cuMemAlloc": r"cuMem(Alloc(Host|Managed|Async|FromPoolAsync)|HostAlloc)",
    "cuMemFree": r"cuMemFree(Host|Async)",
    "cuMemcpy": r"cuMemcpy(HtoD|DtoH|DtoD)?(Async)?",
    "cuModuleLoad": r"cuLibraryLoadFromFile",
    "cuModuleLoadData": r"cu(Module|Library)Load(Data|DataEx|FatBinary)",
    "cuModuleGetFunction": r"cuLibraryGetKernel",
    "cuModuleGetGlobal": r"cuLibraryGet(Global|Managed)",
    "cuKernelGetFunction": r"cuLibraryGetModule|cuMemHostGetDevicePointer",
    "cuFuncGetAttribute": r"cuKernelGetAttribute",
    "cuLaunchKernel": r"cuLaunchCooperativeKernel",
    "cuOccupancyMaxActiveBlocksPerMultiprocessor": r"cuOccupancyMaxActiveBlocksPerMultiprocessorWithFlags",
    "cuOccupancyMaxPotentialBlockSize": r"cuOccupancyMaxPotentialBlockSizeWithFlags",
}
_COPY_TO_HOST_FUNCTIONS = re.compile(r"cuMemcpy(DtoH)?(Async)?")  # Without DtoH, the direction is unknown.
_MEMORY_MAPPING_FUNCTIONS = re.compile(r"cuMem(AllocManaged|HostGetDevicePointer)")
_UNSUPPORTED_KERNEL_FUNCTIONS = re.compile(r"cu(Launch(?!Host)|Link|GraphAddKernel|GraphAddNode)")
_FATBIN_MAGIC = b"\x50\xed\x55\xba"
_FUNC_ATTRIBUTE_MAX_THREADS, _FUNC_ATTRIBUTE_NUM_REGS = 0, 4
_GLOBAL_VARIABLE_BYTES = 64 << 10
_live_callbacks: list[object] = []  # These references keep the ctypes callbacks from being garbage-collected.


def load_mock_driver(launch_log: LaunchLog) -> None:
    """Load the mock libcuda into this process.

    Call this before importing any CUDA library: the dynamic loader uses the first library that was loaded under a name,
    and PyTorch would load a real driver.
    """
    driver = _MockDriver(launch_log)

    def resolve_symbol(name: bytes) -> int | None:
        callback = _DriverFunction(lambda *arguments: driver.handle_call(name.decode(), arguments))
        _live_callbacks.append(callback)
        # Without the unversioned function, the CUDA runtime that other libraries link reports that there is no driver.
        return None if name == b"cuGetProcAddress" else ctypes.cast(callback, ctypes.c_void_p).value

    resolver = _SymbolResolver(resolve_symbol)
    _live_callbacks.append(resolver)
    library = ctypes.CDLL(launch_log.device.driver_path, mode=ctypes.RTLD_GLOBAL)
    ctypes.c_void_p.in_dll(library, "sassdiff_find").value = ctypes.cast(resolver, ctypes.c_void_p).value


def _write_struct(address: int, layout: str, *values: object) -> None:
    if address:
        ctypes.memmove(address, struct.pack(layout, *values), struct.calcsize(layout))


def _read_struct(address: int, layout: str) -> tuple[Any, ...]:
    return struct.unpack(layout, ctypes.string_at(address, struct.calcsize(layout)))


def _read_image(address: int) -> bytes:
    """Return the fatbin, cubin or NUL-terminated PTX at `address`. The driver API does not pass the size."""
    magic = ctypes.string_at(address, 4)
    if magic == _FATBIN_MAGIC:
        return ctypes.string_at(address, sum(_read_struct(address, "<6xHQ")))
    if magic != b"\x7fELF":
        return ctypes.string_at(address)
    segments_offset, sections_offset, segment_size, segment_count, section_size, section_count = _read_struct(
        address, "<32xQQ6x4H"
    )
    table_ends = segments_offset + segment_size * segment_count, sections_offset + section_size * section_count
    return ctypes.string_at(address, max(table_ends))


class _MockDriver:
    def __init__(self, launch_log: LaunchLog) -> None:
        self._launch_log = launch_log
        self._device = launch_log.device
        self._allocations: dict[int, mmap.mmap] = {}
        self._handles = itertools.count(0x1000, 0x10)
        self._context = next(self._handles)
        self._error_message = ctypes.create_string_buffer(256)
        self._modules: dict[int, str] = {}  # The code file of each module handle.
        self._functions: dict[int, tuple[str, str]] = {}  # The code file and symbol of each function handle.

    def handle_call(self, name: str, arguments: tuple[int, ...]) -> int:
        """Run the driver function `name`, and return its CUresult."""
        try:
            return self._dispatch_call(name, arguments)
        except Exception as error:  # ctypes would print the exception, and return an arbitrary status.
            self._launch_log.record_error(f"The mock driver failed in {name}: {error!r}. Please report it.")
            return _ERROR_INVALID_VALUE

    def _dispatch_call(self, name: str, arguments: tuple[int, ...]) -> int:
        if _COPY_TO_HOST_FUNCTIONS.fullmatch(name):
            self._launch_log.dependences.record_read()
        elif _MEMORY_MAPPING_FUNCTIONS.fullmatch(name):
            self._launch_log.dependences.has_mapped_memory = True
        method_name = next((key for key, pattern in _FUNCTION_ALIASES.items() if re.fullmatch(pattern, name)), name)
        if method := getattr(self, method_name, None):
            return int(method(*arguments[: method.__code__.co_argcount - 1]) or 0)
        if _HANDLE_FUNCTIONS.fullmatch(name):
            _write_struct(arguments[0], "Q", self._context if "Ctx" in name else next(self._handles))
        elif _ZERO_RESULT_FUNCTIONS.fullmatch(name):
            _write_struct(arguments[0], "i", 0)
        elif not _NO_OP_FUNCTIONS.fullmatch(name):
            if _UNSUPPORTED_KERNEL_FUNCTIONS.match(name):
                self._launch_log.record_unsupported_jit(f"the driver's {name}")
            self._error_message.value = f"sassdiff's mock driver does not implement {name}".encode()
            return _ERROR_NOT_SUPPORTED
        return 0

    def cuDriverGetVersion(self, version: int) -> None:
        _write_struct(version, "i", _DRIVER_VERSION)

    def cuGetErrorName(self, error: int, text: int) -> None:
        _write_struct(text, "P", ctypes.addressof(self._error_message))

    cuGetErrorString = cuGetErrorName

    def cuDeviceGetCount(self, count: int) -> None:
        _write_struct(count, "i", 1)

    def cuDeviceGetName(self, name: int, length: int) -> None:
        _write_struct(name, f"{length & _INT_MASK}s", self._device.name.encode())

    def cuDeviceGetUuid(self, uuid: int) -> None:
        _write_struct(uuid, "16s", b"")

    def cuDeviceTotalMem(self, size: int) -> None:
        _write_struct(size, "Q", DEVICE_MEMORY_BYTES)

    def cuDeviceGetAttribute(self, value: int, attribute: int) -> None:
        from cuda.bindings.driver import CUdevice_attribute

        name = CUdevice_attribute(attribute & _INT_MASK).name.removeprefix("CU_DEVICE_ATTRIBUTE_")
        _write_struct(value, "i", get_device_attributes(self._device).get(name, 0))

    def cuStreamGetCtx(self, stream: int, context: int) -> None:
        _write_struct(context, "Q", self._context)

    def cuStreamIsCapturing(self, stream: int, status: int) -> None:
        _write_struct(status, "i", 0)

    cuStreamGetFlags = cuStreamGetPriority = cuStreamGetDevice = cuStreamIsCapturing

    def cuCtxGetStreamPriorityRange(self, least_priority: int, greatest_priority: int) -> None:
        _write_struct(least_priority, "i", 0)
        _write_struct(greatest_priority, "i", -5)

    def cuEventElapsedTime(self, milliseconds: int) -> None:
        _write_struct(milliseconds, "f", MockCudaObject.ELAPSED_MS)

    def cuMemGetInfo(self, free: int, total: int) -> None:
        _write_struct(free, "Q", DEVICE_MEMORY_BYTES)
        _write_struct(total, "Q", DEVICE_MEMORY_BYTES)

    def cuMemPoolGetAttribute(self, pool: int, attribute: int, value: int) -> None:
        _write_struct(value, "i", 1)

    def cuMemAlloc(self, pointer: int, size: int) -> None:
        """Allocate `size` bytes as an anonymous mapping, whose pages use no memory until they are accessed."""
        mapping = mmap.mmap(-1, size or 1, flags=mmap.MAP_PRIVATE)
        address = ctypes.addressof(ctypes.c_char.from_buffer(mapping))
        self._allocations[address] = mapping
        _write_struct(pointer, "Q", address)

    def cuMemFree(self, pointer: int) -> None:
        self._allocations.pop(pointer, None)

    def cuMemcpy(self, destination: int, source: int, size: int) -> None:
        ctypes.memmove(destination, source, size)

    def cuMemsetD8(self, destination: int, value: int, size: int) -> None:
        ctypes.memset(destination, value & 0xFF, size)

    def cuMemGetAddressRange(self, start: int, size: int, pointer: int) -> None:
        _write_struct(start, "Q", pointer)
        _write_struct(size, "Q", len(self._allocations.get(pointer, b"")))

    def cuPointerGetAttribute(self, value: int, attribute: int, pointer: int) -> None:
        context, memory_type, device_pointer, host_pointer, device_memory_type = 1, 2, 3, 4, 2
        results = {context: ("Q", self._context), memory_type: ("i", device_memory_type)}
        results |= dict.fromkeys((device_pointer, host_pointer), ("Q", pointer))
        _write_struct(value, *results.get(attribute & _INT_MASK, ("i", 0)))

    def cuModuleLoad(self, module: int, path: int) -> None:
        self._load_module(module, Path(os.fsdecode(ctypes.string_at(path))).read_bytes())

    def cuModuleLoadData(self, module: int, image: int) -> None:
        self._load_module(module, _read_image(image))

    def cuModuleGetFunction(self, function: int, module: int, name: int) -> None:
        handle = next(self._handles)
        self._functions[handle] = self._modules[module], ctypes.string_at(name).decode()
        _write_struct(function, "Q", handle)

    def cuModuleGetGlobal(self, pointer: int, size: int) -> None:
        self.cuMemAlloc(pointer, _GLOBAL_VARIABLE_BYTES)
        _write_struct(size, "Q", ctypes.sizeof(ctypes.c_int))  # This is the size of numba's error code variables.

    def cuKernelGetFunction(self, function: int, kernel: int) -> None:
        _write_struct(function, "Q", kernel)

    def cuFuncGetAttribute(self, value: int, attribute: int, function: int) -> None:
        cubin = (self._launch_log.exchange_directory / self._functions[function][0]).read_bytes()
        _write_struct(
            value,
            "i",
            {_FUNC_ATTRIBUTE_MAX_THREADS: 1024, _FUNC_ATTRIBUTE_NUM_REGS: read_register_count(cubin)}.get(
                attribute & _INT_MASK, 0
            ),
        )

    def cuOccupancyMaxActiveBlocksPerMultiprocessor(self, block_count: int, function: int, block_size: int) -> None:
        _write_struct(
            block_count,
            "i",
            min(self._device.max_blocks_per_sm, self._device.max_threads_per_sm // (block_size & _INT_MASK)),
        )

    def cuOccupancyMaxPotentialBlockSize(self, grid_size: int, block_size: int) -> None:
        """Select the largest block size that fills an SM, as the real driver does if the register count allows it."""
        blocks_per_sm = -(-self._device.max_threads_per_sm // 1024)
        _write_struct(grid_size, "i", blocks_per_sm * self._device.sm_count)
        _write_struct(block_size, "i", self._device.max_threads_per_sm // blocks_per_sm)

    def cuLaunchKernel(
        self,
        function: int,
        grid_x: int,
        grid_y: int,
        grid_z: int,
        block_x: int,
        block_y: int,
        block_z: int,
        shared_bytes: int,
    ) -> None:
        values = (grid_x, grid_y, grid_z, block_x, block_y, block_z, shared_bytes)
        self._record_launch(function, *(value & _INT_MASK for value in values))

    def cuLaunchKernelEx(self, launch_config: int, function: int) -> None:
        self._record_launch(function, *_read_struct(launch_config, "7I"))

    def _load_module(self, handle_address: int, image: bytes) -> None:
        launch_log, handle = self._launch_log, next(self._handles)
        code_file = self._modules[handle] = launch_log.save_blob(image)
        symbol = next((symbol for symbol in launch_log.specializations if symbol.encode() in image), "")
        launch_log.record_compilation(code_file, symbol, launch_log.specializations.get(symbol))
        _write_struct(handle_address, "Q", handle)

    def _record_launch(self, function: int, *values: int) -> None:
        """Record a launch. `values` are the dimensions of the grid and of the block, and the dynamic shared bytes."""
        grid, block, shared_bytes = values[:3], values[3:6], values[6]
        launch_log, (code_file, symbol) = self._launch_log, self._functions[function]
        arguments, launch_log.pending_arguments = launch_log.pending_arguments, ()
        launch_log.record_launch(
            code_file,
            symbol,
            launch_log.specializations.get(symbol, Specialization()),
            grid,
            block,
            shared_bytes,
            arguments,
        )
