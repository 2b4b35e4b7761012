"""Gives Triton and Gluon a driver that only records launches, so the JIT and the autotuner run as usual."""

import ast
import re
import sys
from contextvars import ContextVar
from functools import partial
from types import SimpleNamespace
from typing import Any

from ..launch_log import LaunchLog
from ..protocol import IR_LINES_FILE, SourceLine, Specialization
from .device_attributes import get_device_attributes, read_register_count
from .patching import Function, MockCudaObject, create_stub, get_qualified_name, get_source_location, wrap_function

_LAUNCH_OPTIONS = ("num_warps", "num_stages", "num_ctas", "maxnreg")
_ATTRIBUTE_BY_PROPERTY = {
    "max_shared_mem": "MAX_SHARED_MEMORY_PER_BLOCK_OPTIN",
    "max_num_regs": "MAX_REGISTERS_PER_BLOCK",
    "multiprocessor_count": "MULTIPROCESSOR_COUNT",
    "warpSize": "WARP_SIZE",
    "sm_clock_rate": "CLOCK_RATE",
    "mem_clock_rate": "MEMORY_CLOCK_RATE",
    "mem_bus_width": "GLOBAL_MEMORY_BUS_WIDTH",
}
# On sm_107, Triton queries the oversized limit: a carveout of 328 KiB, minus the 1 KiB that the system reserves.
_OVERSIZED_SHARED_BYTES = {107: 327 << 10}
_REGISTERS_PER_SM = 65536


def adapt_triton(triton: Any, launch_log: LaunchLog) -> None:
    triton.runtime.driver.set_active(_create_mock_driver(launch_log))
    _trace_code_generator(launch_log)
    skipped_errors = (triton.OutOfResources, triton.compiler.errors.CompileTimeAssertionFailure)

    @wrap_function(triton.runtime.Autotuner, "run")
    def run_autotuner(original: Function, self: Any, *args: object, **kwargs: object) -> Any:
        """Run the autotuner without its cache, so that each launch tries every configuration.

        A real GPU may select any configuration, which then serves every later launch with the same key.
        """
        self.cache.clear()
        self.cache_results = False
        return original(self, *args, **kwargs)

    is_launching = ContextVar("is_launching", default=False)

    @wrap_function(triton.compiler.CompiledKernel, "__init__")
    def compile_kernel(original: Function, self: Any, *args: object, **kwargs: object) -> None:
        """Record a kernel that is compiled outside a launch, as by `triton.compile`.

        A launch is recorded only when it runs, which excludes one that exceeds the resources of the device.
        """
        original(self, *args, **kwargs)
        if not is_launching.get():
            launch_log.record_compilation(
                launch_log.save_blob(self.kernel), self.name, _build_specialization(self.src, self.metadata)
            )

    @wrap_function(triton.JITFunction, "run")
    def run_kernel(original: Function, self: Any, *args: object, **kwargs: object) -> Any:
        token = is_launching.set(not kwargs["warmup"])
        try:
            return original(self, *args, **kwargs)
        except triton.CompilationError as error:
            if not isinstance(error, skipped_errors):
                launch_log.record_error(f"{get_qualified_name(self.fn)} does not compile: {error}")
            raise
        finally:
            is_launching.reset(token)


def _trace_code_generator(launch_log: LaunchLog) -> None:
    """Record the statements that Triton generates IR for. They exclude each branch that a constant condition discards.

    The locations in the IR would not do: a statement such as a cast to the same type generates no operation.
    """
    from triton.compiler.code_generator import CodeGenerator

    recorded_lines = set()

    @wrap_function(CodeGenerator, "visit")
    def visit_node(original: Function, self: Any, node: Any) -> Any:
        # The assignments that Triton synthesizes for default arguments have no line number.
        if isinstance(node, ast.stmt) and hasattr(node, "lineno"):
            location = SourceLine(self.file_name, self.begin_line + node.lineno)
            if location not in recorded_lines:
                recorded_lines.add(location)
                launch_log.append_entry(IR_LINES_FILE, location)
        return original(self, node)


def _create_mock_driver(launch_log: LaunchLog) -> Any:
    from triton.backends.nvidia.driver import CudaDriver

    attributes = get_device_attributes(launch_log.device)
    properties = {name: attributes[attribute] for name, attribute in _ATTRIBUTE_BY_PROPERTY.items()}
    properties["max_shared_mem"] = _OVERSIZED_SHARED_BYTES.get(launch_log.device.arch, properties["max_shared_mem"])

    def load_binary(name: str, cubin: bytes, shared: int, device: int) -> tuple[object, ...]:
        """Return the module, the function, the register count, the spill count and the maximum block size."""
        code_file, register_count = launch_log.save_blob(cubin), read_register_count(cubin)
        return code_file, code_file, register_count, 0, min(1024, _REGISTERS_PER_SM // (-(-register_count // 8) * 8))

    def run_benchmark(kernel_call: Function, quantiles: Any = (0.5,), **kwargs: object) -> list[float]:
        kernel_call()
        return [MockCudaObject.ELAPSED_MS] * len(quantiles)

    driver = CudaDriver.__new__(CudaDriver)  # Its constructor would link to the real driver.
    vars(driver).update(
        utils=SimpleNamespace(
            load_binary=load_binary, unload_module=create_stub(None), get_device_properties=create_stub(properties)
        ),
        launcher_cls=lambda source, metadata: partial(
            _record_launch, launch_log, _build_specialization(source, metadata), metadata
        ),
        get_device_capability=create_stub(launch_log.device.compute_capability),
        get_current_device=create_stub(0),
        set_current_device=create_stub(None),
        get_current_stream=create_stub(0),
        get_benchmarker=create_stub(run_benchmark),
        get_empty_cache_for_benchmark=create_stub(None),
        clear_cache=create_stub(None),
    )
    return driver


def _record_launch(launch_log: LaunchLog, specialization: Specialization, metadata: Any, *args: Any) -> None:
    grid, (_stream, code_file, *arguments) = tuple(map(int, args[:3])), args[3:]
    launch_log.record_launch(
        code_file, metadata.name, specialization, grid, (32 * metadata.num_warps, 1, 1), metadata.shared, arguments
    )


def _build_specialization(source: Any, metadata: Any) -> Specialization:
    if not hasattr(source, "fn"):  # The kernel was compiled from an IR file.
        return Specialization()
    settings = {}
    for index, name in enumerate(source.fn.arg_names):
        type_name = source.signature.get(name, "constexpr")
        value = source.constants.get((index,), type_name)
        settings[name] = _format_setting(value) + (":16" if source.attrs.get((index,)) else "")
    settings |= {name: str(value) for name in _LAUNCH_OPTIONS if (value := getattr(metadata, name, None)) is not None}
    parameter_names = [name for name, type_name in source.signature.items() if type_name != "constexpr"]
    is_flat = all(re.fullmatch(r"[*\w]+", str(type_name)) for type_name in source.signature.values())
    parameter_names = parameter_names if is_flat else []  # A tuple or a descriptor expands to several parameters.
    function_arguments = [
        value for value in source.constants.values() if isinstance(value, sys.modules["triton"].JITFunction)
    ]
    source_locations = [get_source_location(function.fn) for function in (source.fn, *function_arguments)]
    return Specialization(get_qualified_name(source.fn.fn), settings, source_locations, parameter_names)


def _format_setting(value: Any) -> str:
    """Return the name or string form of `value`, without memory addresses."""
    return re.sub(r" at 0x\w+", "", str(getattr(value, "__name__", value)))
