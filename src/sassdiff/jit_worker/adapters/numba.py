"""Names the kernels that numba-cuda runs on the mock driver, since their symbols depend on the compilation order."""

import inspect
import re
from typing import Any

from ..launch_log import LaunchLog
from ..protocol import Specialization
from .patching import Function, create_stub, get_qualified_name, get_source_location, wrap_function

_VISIBLE_DEFINITION = re.compile(r"\.visible\s+\.(?:entry|func)\s*(?:\([^)]*\)\s*)?([\w$]+)")


def adapt_numba(cuda: Any, launch_log: LaunchLog) -> None:
    from numba.cuda import compiler, dispatcher

    dispatcher.CUDADispatcher.enable_caching = create_stub(None)

    @wrap_function(dispatcher.CUDADispatcher, "__init__")
    def initialize_dispatcher(original: Function, self: Any, *args: object, **kwargs: object) -> None:
        original(self, *args, **kwargs)
        if launch_log.with_line_info and not self.targetoptions.get("debug"):
            self.targetoptions["lineinfo"] = True

    @wrap_function(dispatcher._Kernel, "__init__")
    def compile_kernel(original: Function, self: Any, function: Any, types: Any, **options: object) -> None:
        original(self, function, types, **options)
        parameter_types = dict(zip(inspect.signature(function).parameters, types, strict=False))
        settings = {name: format_numba_type(numba_type) for name, numba_type in parameter_types.items()}
        specialization = Specialization(
            get_qualified_name(function),
            settings,
            [get_source_location(function)],
            _flatten_parameter_names(parameter_types),
        )
        launch_log.specializations[self.entry_name] = specialization

    @wrap_function(compiler, "_compile_pyfunc_with_fixup")
    def compile_function(original: Function, function: Any, signature: Any, **options: Any) -> Any:
        """Record the PTX of a call to `cuda.compile`, `compile_ptx` or `compile_all`.

        LTO-IR has no SASS, so the PTX of the same function is compared instead.
        """
        result = original(function, signature, **options)
        library, _ = (
            original(function, signature, **options | {"lto": False, "forceinline": False})
            if options["lto"]
            else result
        )
        python_function = getattr(function, "py_func", function)
        settings = {"signature": str(signature)}
        specialization = Specialization(
            get_qualified_name(python_function), settings, [get_source_location(python_function)]
        )
        for ptx in library.get_asm_strs(cc=options["cc"]):
            if match := _VISIBLE_DEFINITION.search(ptx):
                launch_log.record_compilation(launch_log.save_blob(ptx.encode()), match[1], specialization)
        return result

    @wrap_function(dispatcher._Kernel, "launch")
    def launch_kernel(original: Function, self: Any, arguments: Any, *launch_config: object, **kwargs: object) -> None:
        launch_log.pending_arguments = arguments
        original(self, arguments, *launch_config, **kwargs)


def _flatten_parameter_names(parameter_types: dict[str, Any]) -> list[str]:
    """Return the parameter names of the compiled kernel, in which each field of an array is a separate parameter.

    The list ends at the first entry of `parameter_types` that is neither an array nor a number.
    """
    names = []
    for name, numba_type in parameter_types.items():
        if hasattr(numba_type, "ndim"):
            axis_fields = [f"{field}[{axis}]" for field in ("shape", "strides") for axis in range(numba_type.ndim)]
            names += [f"{name}.{field}" for field in ("meminfo", "parent", "size", "itemsize", "data", *axis_fields)]
        elif str(numba_type).startswith(("int", "uint", "float", "bool")):
            names.append(name)
        else:
            break
    return names


def format_numba_type(numba_type: Any) -> str:
    """Return `numba_type` in the syntax of signatures: `float32[::1]`, not `array(float32, 1d, C)`."""
    if not str(numba_type).startswith("array(") or not numba_type.ndim:
        return str(numba_type)
    axes = [":"] * numba_type.ndim
    if numba_type.layout != "A":
        axes[-1 if numba_type.layout == "C" else 0] = "::1"
    return f"{numba_type.dtype}[{', '.join(axes)}]"
