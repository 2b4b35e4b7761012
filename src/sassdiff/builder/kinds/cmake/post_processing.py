"""Finds the commands of a CMake build that process PTX or cubins after nvcc, and that may patch them."""

import os
from pathlib import Path

from sassdiff.builder.arguments import DEVICE_CODE_SUFFIXES
from sassdiff.builder.kinds.cmake.build_files import BuildFiles
from sassdiff.builder.kinds.nvcc.nvcc_commands import Compilation, parse_nvcc_call
from sassdiff.builder.sides import OpaqueInput, Side
from sassdiff.runtime.cache import compute_key


def record_post_processing(side: Side, build_files: BuildFiles, compilations: list[Compilation]) -> None:
    """Add an opaque input to `side` for each command in `build_files` that processes an output of `compilations`.

    The input covers the command line, and the contents of the files in the tree that it names.
    """
    output_names = {
        os.path.basename(compilation.output) or Path(compilation.path).stem + DEVICE_CODE_SUFFIXES[flag]
        for compilation in compilations
        for flag in DEVICE_CODE_SUFFIXES.keys() & compilation.arguments
    }
    tree = side.tree
    for command in build_files.commands if output_names else ():
        values = [argument.rpartition("=")[2] for argument in command.argv]
        processed_names = sorted(output_names.intersection(map(os.path.basename, values)))
        if processed_names and not parse_nvcc_call(command.argv):
            paths = (os.path.normpath(command.cwd / value) for value in values)
            digests = [
                tree.get_file_digest(tree.virtualize_paths(path))
                for path in paths
                if os.path.relpath(path, tree.root) in tree.files
            ]
            message = (
                f"A build step that handles {processed_names[0]} after nvcc changed, and sassdiff does not run it. "
                'Compare its result in a target of kind "command".'
            )
            side.opaque_inputs.add(
                OpaqueInput(message, compute_key(tree.virtualize_paths(" ".join(command.argv)), digests))
            )
