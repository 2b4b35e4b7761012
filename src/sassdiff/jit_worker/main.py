"""The worker's entry point. It writes its response to files, so the output of user code cannot corrupt it."""

import dataclasses
import importlib
import json
import os
import sys
import traceback
from pathlib import Path
from typing import Any

from .protocol import CompileResult, EarlyExitError, ImageMetadata, Response, WorkerError


def handle_request(worker_name: str, exchange_directory: Path) -> None:
    """Run the module `worker_name` on the request in `exchange_directory`, write the response there, and exit."""
    response = Response()
    try:
        worker = importlib.import_module(f"{__package__}.{worker_name}")
        request = worker.read_request(json.loads((exchange_directory / "request.json").read_text()))
        _write_result(worker.compile_target(request, exchange_directory), response, exchange_directory)
    except WorkerError as error:
        response.error, response.has_exited_early = str(error), isinstance(error, EarlyExitError)
    except SystemExit as error:
        response.error = f'The module exits ({error.code}) on import. Guard that with `if __name__ == "__main__":`.'
    except BaseException as error:
        frames = [
            frame for frame in traceback.extract_tb(error.__traceback__) if frame.filename.startswith(os.getcwd())
        ]
        traceback_lines = [f"  {frame.filename}:{frame.lineno}: {frame.line}" for frame in frames]
        response.error = "\n".join([f"{type(error).__name__}: {error}", *traceback_lines])
        response.is_module_missing = isinstance(error, ModuleNotFoundError) and "in this revision" not in str(error)
    response.module_files = _list_module_files()
    response.search_dirs = [str(directory) for directory in sys.path]
    text = json.dumps(dataclasses.asdict(response), ensure_ascii=False)
    (exchange_directory / "answer.json").write_bytes(text.encode(errors="replace"))
    for stream in (sys.__stdout__, sys.__stderr__):
        if stream and not stream.closed:
            stream.flush()
    os._exit(0)  # Threads and exit handlers of user code must not keep the process alive.


def _write_result(result: CompileResult, response: Response, exchange_directory: Path) -> None:
    """Write the cubins and PTX of `result` to `exchange_directory`, and copy its metadata to `response`."""
    response.tool_versions, response.unmatched_names = result.tool_versions, list(result.unmatched_names)
    for index, image in enumerate(result.images):
        response.images.append(ImageMetadata(image.kernel_names, image.dynamic_shared_bytes, image.log))
        (exchange_directory / f"{index}.cubin").write_bytes(image.cubin)
        (exchange_directory / f"{index}.ptx").write_bytes(image.ptx.encode())


def _list_module_files() -> list[str]:
    """Return the files of all imported modules, except those of the worker."""
    # This avoids getattr(module, "__file__"), because an attribute access on a lazy module triggers imports.
    files = (getattr(module, "__dict__", {}).get("__file__") for module in list(sys.modules.values()))
    return [file for file in files if isinstance(file, str) and not file.startswith(os.path.dirname(__file__))]


def import_dependency(module_name: str, extra: str) -> Any:
    """Import `module_name`, or raise a WorkerError that names the `extra` of sassdiff that installs it."""
    try:
        return importlib.import_module(module_name)
    except ImportError as error:
        hint = f"Run `pip install 'sassdiff[{extra}]'`"
        if extra == "numba" and sys.version_info >= (3, 15):
            hint = "numba-cuda requires Python 3.14 or older: run `uv tool install --python 3.14 '.[numba]'` in a clone"
        raise WorkerError(
            f"{sys.executable} cannot import {module_name} ({error}). {hint}, "
            "or set `python` to an interpreter that has it."
        ) from error
