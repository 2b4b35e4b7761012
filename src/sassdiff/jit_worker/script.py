"""Runs the user's script as the Python interpreter would, on the mock GPU."""

import json
import os
import random
import runpy
import sys
from pathlib import Path
from types import ModuleType
from typing import Any

from .adapters import format_library_versions, install_mock_gpu
from .assertion_suppression import compile_with_guards, suppress_numeric_assertions
from .audit_hook import install_audit_hook
from .import_hook import install_import_hook
from .launch_log import LaunchLog
from .line_tracing import trace_executed_lines
from .protocol import EXCHANGE_DIRECTORY_VARIABLE, CompileResult, EarlyExitError, ScriptRequest, decode_device_field


def read_request(fields: dict[str, Any]) -> ScriptRequest:
    return ScriptRequest(**decode_device_field(fields))


def compile_target(request: ScriptRequest, exchange_directory: Path) -> CompileResult:
    launch_log = _prepare_process(request, exchange_directory)
    startup_directory = str(Path(__file__).with_name("startup"))
    search_path = [startup_directory, *request.import_roots, *filter(None, [os.environ.get("PYTHONPATH")])]
    os.environ |= {EXCHANGE_DIRECTORY_VARIABLE: str(exchange_directory), "PYTHONPATH": os.pathsep.join(search_path)}
    try:
        _run_script(request.arguments)
    except SystemExit as error:
        if error.code:
            status = int(error.code) if isinstance(error.code, int) else error.code
            raise EarlyExitError(
                f"The script stopped early (exit: {status}), so later launches were not recorded. No kernel runs, so "
                "write checks of results as assertions, whose failures are suppressed."
            ) from error
    for callback in launch_log.exit_callbacks:
        callback()
    return CompileResult(format_library_versions(), [])


def prepare_child_process() -> None:
    """Prepare a child process of the script in the same way as the worker. `startup/sitecustomize.py` calls this."""
    exchange_directory = Path(os.environ[EXCHANGE_DIRECTORY_VARIABLE])
    _prepare_process(read_request(json.loads((exchange_directory / "request.json").read_text())), exchange_directory)


def _prepare_process(request: ScriptRequest, exchange_directory: Path) -> LaunchLog:
    """Install the mock GPU and all hooks in this process, and return the log that they write to."""
    launch_log = LaunchLog(request, exchange_directory)
    install_import_hook(request.import_roots)
    install_mock_gpu(launch_log)
    install_audit_hook(launch_log)
    suppress_numeric_assertions(launch_log)
    trace_executed_lines(launch_log)
    random.seed(0)
    return launch_log


def _run_script(arguments: list[str]) -> None:
    if arguments[0] == "-m":
        sys.argv[:] = arguments[1:]
        runpy.run_module(arguments[1], run_name="__main__", alter_sys=True)
        return
    path = os.path.abspath(arguments[0])
    sys.argv[:] = [path, *arguments[1:]]
    sys.path.insert(0, os.path.dirname(path))
    main_module = sys.modules["__main__"] = ModuleType("__main__")
    main_module.__file__ = path
    exec(compile_with_guards(Path(path).read_bytes(), path), vars(main_module))
