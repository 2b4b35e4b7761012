"""Reports whether, where and how a CUDA change altered the GPU machine code. docs/python.md describes this API."""

import importlib
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from sassdiff.commands.compare import compare
    from sassdiff.commands.diff import diff, show
    from sassdiff.commands.inspect import inspect
    from sassdiff.commands.load import load
    from sassdiff.commands.log import log
    from sassdiff.commands.snapshot import snapshot, targets
    from sassdiff.commands.watch import watch
    from sassdiff.model.errors import SassdiffError
    from sassdiff.model.inspection import Inspection, Save
    from sassdiff.model.options import Options
    from sassdiff.model.result import Kernel, Log, Report, Unit
    from sassdiff.runtime.session import Progress

__version__ = "0.2.0"
__all__ = [
    "Inspection",
    "Kernel",
    "Log",
    "Options",
    "Progress",
    "Report",
    "SassdiffError",
    "Save",
    "Unit",
    "compare",
    "diff",
    "inspect",
    "load",
    "log",
    "show",
    "snapshot",
    "targets",
    "watch",
]
# Names are imported on first use, so that each command imports only what it needs.
_EXPORTS_BY_MODULE = {
    "runtime.session": ("Progress",),
    "model.errors": ("SassdiffError",),
    "model.options": ("Options",),
    "model.result": ("Kernel", "Log", "Report", "Unit"),
    "model.inspection": ("Inspection", "Save"),
    "commands.compare": ("compare",),
    "commands.diff": ("diff", "show"),
    "commands.inspect": ("inspect",),
    "commands.watch": ("watch",),
    "commands.log": ("log",),
    "commands.load": ("load",),
    "commands.snapshot": ("snapshot", "targets"),
}


def __getattr__(name: str) -> object:
    for module, names in _EXPORTS_BY_MODULE.items():
        if name in names:
            return getattr(importlib.import_module(f"{__name__}.{module}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
