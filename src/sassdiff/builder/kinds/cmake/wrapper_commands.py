"""Records the commands of a CMake build that may call nvcc indirectly: launchers, scripts and nested builds."""

import os
import re
import shlex
from itertools import chain, takewhile
from typing import NamedTuple

from sassdiff.builder.kinds.cmake.build_files import BuildCommand
from sassdiff.builder.kinds.cmake.opaque_steps import OpaqueStep
from sassdiff.builder.kinds.intercept.interception import open_recording
from sassdiff.builder.kinds.nvcc.nvcc_commands import Compilation
from sassdiff.builder.sides import Side
from sassdiff.model.errors import BuildError

_KNOWN_WRAPPERS = ("nvcc_wrapper", "kokkos_launch_compiler")
_REDIRECTION = re.compile(r"[12]?>>?|<|2>&1")


class WrappedCompile(NamedTuple):
    command: BuildCommand
    source: str


def find_wrapped_compiles(commands: list[BuildCommand], side: Side) -> list[WrappedCompile]:
    """Return the `commands` that compile through a wrapper script, which can pass a C++ file to nvcc or add flags."""
    wrapped_compiles = []
    for command in commands:
        programs = [
            command.cwd / argument for argument in takewhile(lambda argument: argument[:1] != "-", command.argv)
        ]
        has_wrapper = any(path.name in _KNOWN_WRAPPERS or path.is_relative_to(side.tree.root) for path in programs)
        if has_wrapper and "-c" in command.argv[:-1] and "-o" in command.argv:
            source = os.path.normpath(command.cwd / command.argv[command.argv.index("-c") + 1])
            if os.path.isfile(source) and source not in map(str, programs):
                wrapped_compiles.append(WrappedCompile(command, source))
    return wrapped_compiles


def record_command(command: BuildCommand, side: Side, env: dict[str, str]) -> list[Compilation]:
    """Run `command` with its compiler calls intercepted, and return its CUDA compilations."""
    line = " ".join(
        argument if _REDIRECTION.fullmatch(argument) else shlex.quote(argument) for argument in command.argv
    )
    command.cwd.mkdir(parents=True, exist_ok=True)
    with open_recording(side, env) as build_recording:
        build_recording.run_command(line, command.cwd)
        build_recording.reject_external_outputs()
        if build_recording.has_executed_placeholder:
            raise BuildError(
                f'`{side.tree.format_for_display(line)}` runs a program that it builds. Use kind = "build".'
            )
        return list(chain.from_iterable(build_recording.find_compilations(command.target).values()))


def record_opaque_steps(steps: list[OpaqueStep], side: Side, env: dict[str, str]) -> list[Compilation]:
    """Run the commands of `steps` with their compiler calls intercepted, and return their CUDA compilations.

    A step that fails, or that passes no source to nvcc, remains opaque.
    """

    def try_record_command(command: BuildCommand) -> list[Compilation] | None:
        try:
            return record_command(command, side, env)
        except BuildError:
            return None

    unique_commands = {repr(command): command for step in steps for command in step.commands}
    results = {key: try_record_command(command) for key, command in unique_commands.items()}
    successful_steps = [step for step in steps if all(results[repr(command)] is not None for command in step.commands)]
    keys = dict.fromkeys(repr(command) for step in successful_steps for command in step.commands)
    return [compilation for key in keys for compilation in results[key] or []]
