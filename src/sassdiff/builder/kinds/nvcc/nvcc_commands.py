"""Finds the CUDA compilations in the commands of a build."""

import os
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

import msgspec

from sassdiff.builder.arguments import (
    FLAG_VARIABLES,
    LANGUAGE,
    NO_CODE_FLAGS,
    OUTPUT_FILE,
    get_option_values,
    parse_flags,
    split_flags,
)
from sassdiff.builder.kinds.nvcc.stale_inputs import LaterChanges
from sassdiff.model.errors import BuildError
from sassdiff.vcs.source_trees import SourceTree

# This matches a target's object directory in a CMake or a Meson build.
_TARGET_DIRECTORY = re.compile(r"(?:CMakeFiles/([^/ ]+)\.dir|([^/ ]+)\.p)/")
# These suffixes identify an input file that the build has not generated yet.
_HOST_SOURCE_SUFFIXES = (".c", ".cc", ".cpp", ".cxx")
_LINKER_INPUT_SUFFIXES = (".o", ".obj", ".a", ".lib", ".so")


class Compilation(NamedTuple):
    path: str  # The absolute path of the source file.
    cwd: Path
    arguments: list[str]  # The arguments of nvcc.
    target: str
    env: dict[str, str]
    output: str = ""
    compiler: str | None = None  # The name or path of nvcc in the build's command. None for another compiler.
    later_changes: LaterChanges | None = None  # Set only for a recorded command.

    @property
    def identity(self) -> tuple[str, ...]:
        """A key that is equal for two representations of the same command."""
        if self.output:
            return self.path, os.path.normpath(self.cwd / self.output)
        return self.path, str(self.cwd), *self.arguments


class _DatabaseEntry(msgspec.Struct):
    directory: str
    file: str
    command: str = ""
    arguments: list[str] = []


def read_compilation_database(database: Path, tree: SourceTree) -> list[Compilation]:
    """Return the CUDA compilations in `database`, a `compile_commands.json`, with their paths remapped into `tree`."""
    try:
        entries = msgspec.json.decode(
            database.read_text(encoding="utf-8-sig", errors="replace"), type=list[_DatabaseEntry]
        )
    except (OSError, msgspec.DecodeError) as error:
        raise BuildError(f"Cannot read {database}: {error}. Check that the build writes it there.") from error
    compilations = []
    for entry in entries:
        # A database that was generated in the user's checkout and copied in by `carry` has paths into that checkout.
        cwd = database.parent / tree.remap_paths(entry.directory)
        path = os.path.normpath(cwd / tree.remap_paths(entry.file))
        command = [tree.remap_paths(argument) for argument in entry.arguments or split_flags(entry.command)]
        match = _TARGET_DIRECTORY.search(" ".join(command))
        target = (match[1] or match[2]) if match else ""
        if call := parse_nvcc_call(command):
            output = _get_output_path(call.arguments)
            compilations.append(Compilation(path, cwd, call.arguments, target, call.env, output, call.compiler))
        elif path.endswith(".cu") or re.search(r"-x ?cuda\b", " ".join(command)):
            compilations.append(Compilation(path, cwd, command, target, {}, _get_output_path(command)))
    return compilations


class NvccCall(NamedTuple):
    compiler: str
    arguments: list[str]
    env: dict[str, str]  # The variables that the command itself sets.


def parse_nvcc_call(command: list[str]) -> NvccCall | None:
    """Return the nvcc call in `command`, or None if there is none.

    The arguments that precede nvcc are a launcher such as sccache, or `env` and its variable assignments.
    """
    start = next((index for index, argument in enumerate(command) if os.path.basename(argument) == "nvcc"), None)
    if start is None or command[start].startswith("-") or re.match(r"\w+=", command[start]):
        return None
    end = command.index("&&", start) if "&&" in command[start:] else len(command)
    assignments = (argument.partition("=") for argument in command[:start] if re.match(r"\w+=", argument))
    return NvccCall(command[start], command[start + 1 : end], {name: value for name, _, value in assignments})


def find_compilations(call: NvccCall, cwd: Path, target: str) -> Iterator[Compilation]:
    """Yield a compilation for each CUDA source of `call`, whose options files must have been expanded."""
    if not NO_CODE_FLAGS.isdisjoint(call.arguments):
        return
    flags = list(parse_flags(call.arguments))
    inputs = [flag.name for flag in flags if _is_input_file(flag.name, cwd)]
    options = [str(flag) for flag in flags if flag.name not in inputs]
    for name in inputs:
        if is_cuda_source(name, call.arguments, call.env):
            path = os.path.normpath(cwd / name)
            yield Compilation(path, cwd, options, target, call.env, _get_output_path(call.arguments), call.compiler)


def is_cuda_source(path: str, arguments: list[str], env: Mapping[str, str]) -> bool:
    """Return whether nvcc compiles the input `path` as CUDA. With `-x cu` it does so regardless of the suffix."""
    prepended, appended = (split_flags(env.get(name, "")) for name in FLAG_VARIABLES)
    if languages := get_option_values([*prepended, *arguments, *appended], LANGUAGE):
        return languages[-1] == "cu"
    return path.endswith(".cu")


def _is_input_file(argument: str, cwd: Path) -> bool:
    """Return whether `argument` is an input file, and not the value of an unrecognized option, as in `-std c++17`."""
    has_known_suffix = argument.endswith((".cu", *_HOST_SOURCE_SUFFIXES, *_LINKER_INPUT_SUFFIXES))
    return not argument.startswith("-") and (has_known_suffix or os.path.isfile(cwd / argument))


def _get_output_path(arguments: list[str]) -> str:
    return next(iter(get_option_values(arguments, OUTPUT_FILE)), "")
