"""Records what bypasses the adapters: opened files, and CUDA libraries and compilers that the tree uses directly."""

import os
import re
import sys
import traceback
from typing import Any

from .launch_log import LaunchLog
from .protocol import OPENED_PATHS_FILE

_CUDA_LIBRARY = re.compile(r"lib(cuda|cudart|nvrtc|nvJitLink|nvvm)\.so")
_COMPILER_COMMAND = re.compile(r"\b(nvcc|ptxas)\b.*\.(cu|ptx)\b")
_SUBPROCESS_EVENTS = ("subprocess.Popen", "os.system")
_SKIPPED_FRAME_FILES = ("subprocess.py", "ctypes/__init__.py", __file__)


def install_audit_hook(launch_log: LaunchLog) -> None:
    opened_paths: set[str] = set()

    def is_called_from_tree() -> bool:
        files = (frame.f_code.co_filename for frame, _ in traceback.walk_stack(sys._getframe()))
        return launch_log.is_in_tree(next((file for file in files if not file.endswith(_SKIPPED_FRAME_FILES)), ""))

    def handle_event(event: str, arguments: tuple[Any, ...]) -> None:
        if event == "open" and isinstance(arguments[0], str | os.PathLike):
            path = os.path.abspath(os.fsdecode(arguments[0]))
            if (
                path not in opened_paths
                and "site-packages" not in path
                and not path.startswith(str(launch_log.exchange_directory))
            ):
                opened_paths.add(path)
                launch_log.append_entry(OPENED_PATHS_FILE, path)
        elif event == "ctypes.dlopen" and (match := _CUDA_LIBRARY.search(str(arguments[0]))) and is_called_from_tree():
            launch_log.record_unsupported_jit(f"{match[0]} through ctypes", "Use cuda-python's bindings.")
        elif event in _SUBPROCESS_EVENTS and _COMPILER_COMMAND.search(repr(arguments[:2])) and is_called_from_tree():
            launch_log.record_unsupported_jit("nvcc", 'Compare those files in a target of kind "build".')

    sys.addaudithook(handle_event)
