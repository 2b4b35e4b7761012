"""Records the lines of the source tree that a script executes. This needs Python 3.12, and does nothing before."""

import sys
from types import CodeType

from .launch_log import LaunchLog
from .protocol import EXECUTED_LINES_FILE, SourceLine

_TOOL_ID = 4  # Python reserves 0, 1, 2 and 5 for debuggers, coverage tools, profilers and optimizers.


def trace_executed_lines(launch_log: LaunchLog) -> None:
    monitoring = getattr(sys, "monitoring", None)
    if monitoring is None or monitoring.get_tool(_TOOL_ID):
        return

    def start_function(code: CodeType, offset: int) -> object:
        if launch_log.is_in_tree(code.co_filename):
            monitoring.set_local_events(_TOOL_ID, code, monitoring.events.LINE)
        return monitoring.DISABLE

    def record_line(code: CodeType, line: int) -> object:
        launch_log.append_entry(EXECUTED_LINES_FILE, SourceLine(code.co_filename, line))
        return monitoring.DISABLE  # Each line is reported once, so loops run at full speed.

    monitoring.use_tool_id(_TOOL_ID, "sassdiff")
    monitoring.register_callback(_TOOL_ID, monitoring.events.PY_START, start_function)
    monitoring.register_callback(_TOOL_ID, monitoring.events.LINE, record_line)
    monitoring.set_events(_TOOL_ID, monitoring.events.PY_START)
