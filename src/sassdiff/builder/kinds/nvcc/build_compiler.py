"""Selects the nvcc for a build command: the one that the command names, unless the user requested a toolkit."""

import os
import shutil
from dataclasses import replace
from pathlib import Path

from sassdiff.builder.kinds.nvcc.nvcc_commands import Compilation
from sassdiff.builder.sides import OpaqueInput, Side
from sassdiff.toolkit.discovery import Toolkit


def select_compiler(side: Side, compilation: Compilation) -> Side:
    """Return `side`, with the toolkit that compiles `compilation`."""
    compiler = compilation.compiler or "nvcc"
    if "/" in compiler:
        compiler = os.path.normpath(compilation.cwd / compiler)
    elif "PATH" not in compilation.env:
        return side  # The toolkit of `side` is first on the PATH that a build inherits.
    path = shutil.which(compiler, path=compilation.env.get("PATH"))
    if path and _belongs_to_toolkit(path, side.toolkit):
        return side
    if side.toolkit.is_requested or not path:
        record_replaced_compiler(side, path or compiler)
        return side
    toolkit = side.tree.memoize(("build toolkit", path), [path], lambda: Toolkit("build", Path(path), side.session))
    return side.session.memoize((side, toolkit), lambda: replace(side, toolkit=toolkit))


def record_replaced_compiler(side: Side, path: str) -> None:
    """Record that the build selects the nvcc at `path` and that sassdiff uses a different one.

    The path becomes an opaque input, so that a change of compiler between the sides does not pass.
    """
    options = side.session.options
    if not options.base_toolkit and not options.head_toolkit:
        message = (
            f"Only one side's build selects {side.tree.format_for_display(path)}, and sassdiff compiled with another "
            "nvcc. Install that one and set no `toolkit`, or name both with --base-toolkit and --head-toolkit."
        )
        side.opaque_inputs.add(OpaqueInput(message, side.tree.virtualize_paths(path)))


def _belongs_to_toolkit(path: str, toolkit: Toolkit) -> bool:
    """Return whether `path` is the nvcc of `toolkit`.

    `toolkit.nvcc` may be a wrapper script, while a recording has the executable that the script runs.
    """
    return os.path.realpath(path) in map(os.path.realpath, (toolkit.nvcc, toolkit.root / "bin/nvcc"))
