"""Compiles one program with the NVRTC library that the request names."""

import ctypes
import os
from pathlib import Path
from typing import Any

from .protocol import CompiledImage, CompileResult, NvrtcRequest, WorkerError


def read_request(fields: dict[str, Any]) -> NvrtcRequest:
    return NvrtcRequest(**fields)


def compile_target(request: NvrtcRequest, exchange_directory: Path) -> CompileResult:
    # The bindings use a library that is already loaded, and NVRTC finds its built-ins the same way.
    *_, library = [ctypes.CDLL(path, mode=ctypes.RTLD_GLOBAL) for path in request.libraries]
    from cuda.bindings import nvrtc

    def call_nvrtc(function: Any, *arguments: object) -> Any:
        status, *values = function(*arguments)
        if status:
            raise WorkerError(f"{function.__name__} failed: {status.name}. Run `sassdiff doctor`.")
        return values[0] if len(values) == 1 else values

    def read_output(get_size: Any, get_contents: Any) -> bytes:
        buffer = bytearray(call_nvrtc(get_size, program))
        call_nvrtc(get_contents, program, buffer)
        return bytes(buffer)

    expected_version = [ctypes.c_int(), ctypes.c_int()]
    library.nvrtcVersion(*map(ctypes.byref, expected_version))
    version = call_nvrtc(nvrtc.nvrtcVersion)
    if version != [component.value for component in expected_version]:
        raise WorkerError(f"cuda-python loaded another NVRTC than {request.libraries[-1]}. Upgrade cuda-python.")
    tool_version = "NVRTC {}.{}".format(*version)
    source = Path(request.source).read_bytes()
    program = call_nvrtc(nvrtc.nvrtcCreateProgram, source, os.fsencode(request.source), 0, [], [])
    for expression in request.name_expressions:
        call_nvrtc(nvrtc.nvrtcAddNameExpression, program, expression.encode())
    options = [*request.options, "--frandom-seed=1"] if version >= [12, 9] else request.options
    (status,) = nvrtc.nvrtcCompileProgram(program, len(options), list(map(os.fsencode, options)))
    log = read_output(nvrtc.nvrtcGetProgramLogSize, nvrtc.nvrtcGetProgramLog).rstrip(b"\0").decode(errors="replace")
    if status:
        raise WorkerError(f"{tool_version} failed:\n{log}")
    if not (cubin := read_output(nvrtc.nvrtcGetCUBINSize, nvrtc.nvrtcGetCUBIN)):
        raise WorkerError(f"With these flags {tool_version} generates no SASS. Remove -dlto.")
    ptx = read_output(nvrtc.nvrtcGetPTXSize, nvrtc.nvrtcGetPTX).rstrip(b"\0")
    return CompileResult(tool_version, [CompiledImage(cubin, ptx.decode(errors="replace"), {}, log=log)])
