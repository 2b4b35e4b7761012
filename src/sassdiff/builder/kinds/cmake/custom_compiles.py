"""Finds the CUDA compilations in one command of a generated build file."""

from contextlib import suppress

from sassdiff.builder.arguments import expand_option_files
from sassdiff.builder.kinds.cmake.build_files import BuildCommand
from sassdiff.builder.kinds.nvcc.nvcc_commands import Compilation, find_compilations, parse_nvcc_call
from sassdiff.model.errors import BuildError


def find_command_compilations(command: BuildCommand) -> list[Compilation]:
    if not (call := parse_nvcc_call(command.argv)):
        return []
    # Ninja writes some options files only at build time. If a compilation needs a missing one, planning reports it.
    with suppress(BuildError):
        call = call._replace(arguments=expand_option_files(call.arguments, command.cwd))
    return list(find_compilations(call, command.cwd, command.target))
