"""Records the headers that NVRTC programs may read, and the cubins that are never loaded.

NVRTC needs no GPU, and the mock driver records the cubins that are loaded.
"""

import os
import re
from collections.abc import Iterable
from typing import Any

from ..launch_log import LaunchLog
from .patching import Function, wrap_function


def parse_include_dirs(options: Iterable[str | bytes]) -> list[str]:
    joined_options = "\0".join(map(os.fsdecode, options))
    return re.findall(r"(?:^|\0)(?:-I|--include-path|-isystem)[= \0]?([^\0]+)", joined_options)


def adapt_bindings(nvrtc: Any, launch_log: LaunchLog) -> None:
    sources: dict[int, tuple[bytes, str]] = {}

    @wrap_function(nvrtc, "nvrtcCreateProgram")
    def create_program(original: Function, src: bytes, name: bytes, *headers: Any, **kwargs: Any) -> Any:
        status, program = original(src, name, *headers, **kwargs)
        sources[int(program)] = src, os.path.dirname(os.fsdecode(name or b""))
        return status, program

    @wrap_function(nvrtc, "nvrtcCompileProgram")
    def compile_program(original: Function, prog: Any, numOptions: int, options: Any) -> Any:
        if int(prog) in sources:
            source, directory = sources[int(prog)]
            launch_log.record_program(source, [directory, *parse_include_dirs(options or ())])
        result = original(prog, numOptions, options)
        if not result[0] and (cubin := bytearray(nvrtc.nvrtcGetCUBINSize(prog)[1] or 0)):
            nvrtc.nvrtcGetCUBIN(prog, cubin)
            launch_log.record_compilation(launch_log.save_blob(bytes(cubin)))
        return result


def adapt_core(core: Any, launch_log: LaunchLog) -> None:
    class Program(core.Program):  # type: ignore[misc]
        def __init__(self, code: Any, code_type: Any, options: Any = None) -> None:
            super().__init__(code, code_type, options)
            if code_type == "c++":
                include_path = getattr(options, "include_path", None) or []
                launch_log.record_program(
                    code.encode(), [".", *([include_path] if isinstance(include_path, str) else include_path)]
                )

        def compile(self, target_type: Any, *args: object, **kwargs: object) -> Any:
            object_code = super().compile(target_type, *args, **kwargs)
            if target_type == "cubin":
                launch_log.record_compilation(launch_log.save_blob(bytes(object_code.code)))
            return object_code

    core.Program = Program
