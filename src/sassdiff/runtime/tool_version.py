"""Queries the version of a CUDA toolkit program."""

import re
from pathlib import Path

from sassdiff.model.errors import BuildError
from sassdiff.runtime.processes import decode_output, run_command


def query_tool_version(tool: Path) -> str:
    output = decode_output(run_command([tool, "--version"]).stdout)
    if not (match := re.search(r"release [\d.]+, V([\d.]+)", output)):
        raise BuildError(f"{tool} does not print a CUDA version. Name NVIDIA's toolkit with --toolkit.")
    return match[1]
