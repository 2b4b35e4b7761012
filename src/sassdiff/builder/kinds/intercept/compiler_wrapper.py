"""Runs instead of a compiler or linker, as `compiler_wrapper.py PROGRAM ARGV...`.

It logs the call with the contents of its inputs, and writes a placeholder for each output unless the build needs
real outputs. A build's compiler probes always run the real compiler, since their results determine the flags.
The module has few imports, so that it starts quickly.
"""

import hashlib
import json
import os
import re
import sys
import time
from pathlib import Path
from typing import Any

if __name__ == "__main__":
    sys.path.append(str(Path(__file__).parents[4]))  # Python runs with -I -S, so site-packages is not on the path.

from sassdiff.builder.arguments import (
    DEPENDENCY_FILE,
    DEVICE_CODE_SUFFIXES,
    FORCED_INCLUDE,
    INCLUDE_DIRECTORY,
    NO_CODE_FLAGS,
    OUTPUT_DIRECTORY,
    OUTPUT_FILE,
    expand_option_files,
    get_option_values,
)
from sassdiff.builder.tree_log import TreeLog
from sassdiff.model.errors import SassdiffError

PLACEHOLDER_MARKER = b"# A placeholder of sassdiff: "
PROBE_DIRECTORIES = ("/CMakeScratch/", "/CMakeTmp/", "/CompilerId", "/meson-private/", "/conftest")
OUTPUT_SUFFIXES = {
    **dict.fromkeys(("-c", "--compile", "-dc", "--device-c", "-dw", "--device-w"), ".o"),
    **DEVICE_CODE_SUFFIXES,
}
"""The flags that stop a compiler before the link, each with the suffix of its default output."""
_SOURCE_SUFFIXES = (".cu", ".c", ".cc", ".cpp", ".cxx", ".C")
_THIN_ARCHIVE_MAGIC = b"!<thin>\n"
_MAX_PROBE_BYTES = 4096
_CLOCK_TICK_NS = 8_000_000  # A file's timestamp can lag behind the clock by half of this value.


def main() -> None:
    program, *argv = sys.argv[1:]
    log_directory = os.environ["SASSDIFF_RECORDING"]
    settings = json.loads(Path(log_directory, "settings.json").read_bytes())
    workspace_prefix, env = settings["home"], dict(os.environ)
    del os.environ["SASSDIFF_COMPILERS"]
    try:
        arguments = expand_option_files(argv[1:], Path.cwd())
    except SassdiffError as error:
        sys.exit(str(error))
    outputs, inputs = _find_outputs_and_inputs(arguments)
    writes_code = inputs and NO_CODE_FLAGS.isdisjoint(arguments)
    if not writes_code or _is_compiler_probe(arguments, inputs, outputs, workspace_prefix, settings["started"]):
        os.execv(program, argv)

    tree_log = TreeLog(workspace_prefix.rstrip("/"), log_directory)
    external_paths = {
        path for path in (*inputs, *outputs) if not os.path.realpath(path).startswith((workspace_prefix, log_directory))
    }
    call: dict[str, Any] = {
        "program": program,
        "arguments": arguments,
        "cwd": os.getcwd(),
        "env": env,
        "time_ns": time.time_ns() - _CLOCK_TICK_NS,
        "snapshot_index": tree_log.take_snapshot() if os.path.basename(program) == "nvcc" else 0,
        "inputs": [(path, tree_log.store_file(path)) for path in inputs if path not in external_paths],
        "external_inputs": [path for path in inputs if path in external_paths],
        "external_outputs": [path for path in outputs if path in external_paths],
    }
    if call["external_outputs"]:
        outputs, exit_code = [], 1
    elif settings["use_placeholders"] and outputs:
        identity = repr([call["cwd"], arguments, call["inputs"]]).replace(workspace_prefix, "")
        _write_placeholders(outputs, identity, get_option_values(arguments, DEPENDENCY_FILE))
        exit_code = 0
    else:
        exit_code = os.spawnv(os.P_WAIT, program, argv)
    call["outputs"] = [
        (path, tree_log.store_file(path), os.stat(path).st_mtime_ns) for path in outputs if os.path.isfile(path)
    ]
    with open(f"{log_directory}/calls.jsonl", "ab", buffering=0) as log:
        log.write(json.dumps(call).encode() + b"\n")
    sys.exit(exit_code)


def _find_outputs_and_inputs(arguments: list[str]) -> tuple[list[str], list[str]]:
    """Return the absolute paths of the outputs and of the inputs in `arguments`, including `-l` libraries."""
    names = [name for argument in arguments for name in _split_linker_options(argument)]
    library_directories = _get_linker_values(names, "-L", "--library-path")
    inputs = []
    for name, previous in zip(names, ["", *names], strict=False):
        if library := (
            name if previous in ("-l", "--library") else re.sub(r"^(?:-l=?|--library=)(.*)|.*", r"\1", name)
        ):
            file_name = library[1:] if library.startswith(":") else f"lib{library}.a"
            candidates = (os.path.join(directory, file_name) for directory in library_directories)
            name = next(filter(os.path.isfile, candidates), "")
        if not name.startswith("-") and os.path.isfile(name):
            inputs += _expand_thin_archive(os.path.abspath(name))
    if not (outputs := get_option_values(arguments, OUTPUT_FILE)[-1:]):
        suffix = next((OUTPUT_SUFFIXES[argument] for argument in arguments if argument in OUTPUT_SUFFIXES), None)
        output_directory = "".join(get_option_values(arguments, OUTPUT_DIRECTORY)[-1:])
        file_names = [Path(path).stem + suffix for path in inputs] if suffix else ["a.out"]
        outputs = [os.path.join(output_directory, file_name) for file_name in file_names]
    return [os.path.abspath(path) for path in outputs if path not in (os.devnull, "-")], inputs


def _split_linker_options(argument: str) -> list[str]:
    match = re.fullmatch(r"(?:-Wl,|-Xlinker=|--linker-options=)(.*)", argument, re.DOTALL)
    return match[1].split(",") if match else [argument]


def _get_linker_values(arguments: list[str], short_name: str, long_name: str) -> list[str]:
    joined = "\0".join(["", *arguments])
    return re.findall(f"\0(?:{long_name}|{short_name})[=\0]?([^\0]+)", joined)


def _expand_thin_archive(path: str) -> list[str]:
    """Return the members of `path` if it is a thin archive, which stores only their paths, or else `[path]`."""
    with open(path, "rb") as file:
        if file.read(len(_THIN_ARCHIVE_MAGIC)) != _THIN_ARCHIVE_MAGIC:
            return [path]
    import subprocess

    listing = subprocess.run(["ar", "t", path], capture_output=True, check=True).stdout
    return [os.path.abspath(os.fsdecode(line)) for line in listing.splitlines()]


def _is_compiler_probe(
    arguments: list[str], inputs: list[str], outputs: list[str], workspace_prefix: str, start_time_ns: int
) -> bool:
    """Return whether the call with `arguments` only tests the compiler.

    A false negative only costs time. A false positive leaves device code that no recorded call accounts for.
    """

    def is_in_tree(path: str) -> bool:
        return f"{os.path.realpath(path)}/".startswith(workspace_prefix)

    paths = [path.replace(workspace_prefix, "/") for path in (f"{os.getcwd()}/", *inputs, *outputs)]
    if any(name in path for path in paths for name in PROBE_DIRECTORIES):
        return True
    if any(map(is_in_tree, get_option_values(arguments, INCLUDE_DIRECTORY))) or get_option_values(
        arguments, FORCED_INCLUDE
    ):
        return False
    accesses_tree = any(map(is_in_tree, (*inputs, *outputs)))
    return all(_is_probe_source(path, start_time_ns, accesses_tree) for path in inputs)


def _is_probe_source(path: str, start_time_ns: int, accesses_tree: bool) -> bool:
    """Return whether `path` is a short source without project code that the build wrote after `start_time_ns`."""
    status = os.stat(path)
    if not path.endswith(_SOURCE_SUFFIXES) or status.st_mtime_ns < start_time_ns or status.st_size > _MAX_PROBE_BYTES:
        return False
    text = Path(path).read_bytes()
    is_trivial = b"main(" in text or b"){}" in b"".join(text.split())
    has_device_code = b"__global__" in text or b"__device__" in text
    return b'include "' not in text and (not has_device_code or (is_trivial and not accesses_tree))


def _write_placeholders(outputs: list[str], identity: str, dependency_files: list[str]) -> None:
    """Write a placeholder to each of `outputs`, and an empty file to each of `dependency_files`.

    Each placeholder has unique contents, derived from `identity`, which identify it in an archive, a copy or a link.
    """
    for index, path in enumerate(outputs):
        token = hashlib.sha256(os.fsencode(f"{identity}{index}")).hexdigest().encode()
        Path(path).unlink(missing_ok=True)
        Path(path).write_bytes(
            b'#!/bin/sh\n%s%s\n: > "$SASSDIFF_RECORDING/needed"\nexit 1\n' % (PLACEHOLDER_MARKER, token)
        )
        os.chmod(path, 0o755)
        # This timestamp has a finer resolution than the kernel's, so that any later write changes it.
        now_ns = time.time_ns()
        os.utime(path, ns=(now_ns, now_ns))
    for path in dependency_files:
        Path(path).write_bytes(b"")


if __name__ == "__main__":
    main()
