"""Records the cubins that a script compiles ahead of time with CuTe DSL, Warp and cuTile."""

import io
import os
import re
from pathlib import Path
from typing import Any

from ..launch_log import LaunchLog
from ..protocol import Specialization
from .patching import Function, create_stub, get_qualified_name, get_source_location, wrap_function


def adapt_cute(cute: Any, launch_log: LaunchLog) -> None:
    """Record the cubin of each `cute.compile` call.

    The parent process sets the environment variables that select the architecture and make CuTe DSL keep its cubins.
    """

    @wrap_function(type(cute.compile), "__call__")
    def compile_function(original: Function, self: Any, function: Any, *args: object, **kwargs: object) -> Any:
        compiled = original(self, function, *args, **kwargs)
        host_function = getattr(
            function, "__func__", function if hasattr(function, "__code__") else type(function).__call__
        )
        locations = [get_source_location(getattr(host_function, "__wrapped__", host_function))]
        launch_log.record_compilation(
            launch_log.save_blob(compiled.__cubin__), specialization=Specialization(source_locations=locations)
        )
        type(compiled).__call__ = create_stub(None)
        launch_log.has_launched = True
        return compiled


def adapt_warp(warp: Any, launch_log: LaunchLog) -> None:
    @wrap_function(warp, "compile_aot_module")
    def compile_module(original: Function, module: Any, *args: object, **kwargs: object) -> Any:
        paths = original(module, *args, **kwargs)
        warp_module = (
            module if isinstance(module, warp.Module) else warp.get_module(getattr(module, "__name__", module))
        )
        for path in (path for path in map(Path, paths) if path.suffix in (".cubin", ".ptx")):
            contents = path.read_bytes()
            for kernel in warp_module.kernels.values():
                # A symbol contains a hash of the kernel's source.
                pattern = rf"(?<=[\0 ]){re.escape(kernel.key)}(?:_[0-9a-f]{{8}})?_cuda_kernel_(forward|backward)\b"
                for match in {match[0]: match for match in re.finditer(pattern.encode(), contents)}.values():
                    name = f"{get_qualified_name(kernel.func)}_{match[1].decode()}"
                    specialization = Specialization(name, {}, [get_source_location(kernel.func)])
                    launch_log.record_compilation(launch_log.save_blob(contents), match[0].decode(), specialization)
        return paths

    @wrap_function(warp, "launch")
    def launch_kernel(original: Function, *args: object, **kwargs: object) -> Any:
        launch_log.record_unsupported_jit("warp.launch", "Compile them with `warp.compile_aot_module` instead.")
        return original(*args, **kwargs)


def adapt_tile(tile: Any, launch_log: LaunchLog) -> None:
    from cuda.tile import compilation

    @wrap_function(compilation, "export_kernel")
    def export_kernel(original: Function, kernel: Any, signatures: Any, output_file: Any, **kwargs: Any) -> None:
        buffer = io.BytesIO()
        original(kernel, signatures, buffer, **kwargs)
        if isinstance(output_file, str | bytes | os.PathLike):
            Path(os.fsdecode(output_file)).write_bytes(buffer.getvalue())
        else:
            output_file.write(buffer.getvalue())
        if kwargs["output_format"] == "cubin":
            specialization = Specialization(source_locations=[get_source_location(kernel._pyfunc)])
            launch_log.record_compilation(launch_log.save_blob(buffer.getvalue()), specialization=specialization)
        else:
            launch_log.record_unsupported_jit("cuTile's bytecode", 'Export it with output_format="cubin".')

    tile.launch = lambda *_: launch_log.record_unsupported_jit(
        "cuda.tile.launch", "Compile them with `export_kernel` instead."
    )
