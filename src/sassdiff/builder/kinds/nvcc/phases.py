"""Extracts the three phases that generate SASS from a dry run of `nvcc -c`.

The dry run receives the build's complete list of architectures, since `__CUDA_ARCH_LIST__` can change the code.
"""

import os
import re
import shlex
import shutil
from dataclasses import dataclass

from sassdiff.builder.arguments import HOST_COMPILER
from sassdiff.builder.sides import Side
from sassdiff.builder.stages import DEVICE_SOURCE_FILE_NAME, INPUT_FILE_NAME, OUTPUT_FILE_NAME
from sassdiff.model.arch import parse_archs
from sassdiff.model.errors import BuildError
from sassdiff.model.paths import VIRTUAL_WORKSPACE
from sassdiff.runtime.processes import describe_failure, run_command

SOURCE_PLACEHOLDER = VIRTUAL_WORKSPACE + "/unit.cu"
_FIXED_SEED_FLAG = "-frandom-seed=1"
_HOST_ONLY_TOOLS = ("cudafe++", "fatbinary", "rm", "mv")


@dataclass(frozen=True)
class CompilePhases:
    """The commands that build one cubin.

    They refer to the source as SOURCE_PLACEHOLDER, and to their input and output files by a stage's fixed names.
    """

    real_arch: str
    virtual_arch: str  # The architecture of the PTX, in the form `sm_90`.
    preprocess_command: tuple[str, ...]
    compile_command: tuple[str, ...]
    assemble_command: tuple[str, ...]
    libdevice_directory: str


def get_device_phases(side: Side, flags: tuple[str, ...], env: dict[str, str]) -> list[CompilePhases]:
    """Return the phases of each cubin that nvcc builds with `flags` and `env`.

    `flags` has virtual paths, so that one memoized result applies to both sides and to every source with those flags.
    """
    # nvcc runs the host compiler even in a dry run, so a host compiler in the tree needs its real path.
    flags = tuple(side.tree.devirtualize_paths(flag) if flag.startswith(HOST_COMPILER) else flag for flag in flags)
    key = ("phases", side.toolkit.nvcc, flags, side.tree.virtualize_paths(repr(sorted(env.items()))))
    host_compilers = (flag.partition("=")[2] for flag in flags if flag.startswith(HOST_COMPILER))
    return side.tree.memoize(key, host_compilers, lambda: _query_device_phases(side, flags, env))


def _query_device_phases(side: Side, flags: tuple[str, ...], env: dict[str, str]) -> list[CompilePhases]:
    if {"-dlto", "--dlink-time-opt", "-lto", "--lto"} & set(flags):
        raise BuildError(
            "With device link-time optimization, SASS is generated at link time. "
            'Build and link this target with kind = "command", and name the linked file in `artifacts`.'
        )
    lines = _dry_run_nvcc(side, flags, env)
    variables = dict(line.split("=", 1) for line in lines if re.match(r"\w+=", line))
    commands = [_split_command_line(line, variables) for line in lines if not re.match(r"\w+=|--", line)]
    _reject_unknown_tools(commands)
    producers = {command[command.index("-o") + 1]: command for command in commands if "-o" in command[:-1]}
    # A ptxas command without an output file only validates embedded PTX.
    return [
        _build_compile_phases(command, producers, variables)
        for command in producers.values()
        if os.path.basename(command[0]) == "ptxas"
    ]


def _dry_run_nvcc(side: Side, flags: tuple[str, ...], env: dict[str, str]) -> list[str]:
    """Return the commands and variable assignments that `nvcc --dryrun` prints, one per line."""
    # Older toolkits lack the seed option. The normalizer then ignores the random part of symbol names.
    supports_seed = tuple(map(int, side.toolkit.version.split(".")[:2])) >= (12, 9)
    if supports_seed and not any("frandom-seed" in flag for flag in flags):
        flags = (_FIXED_SEED_FLAG, *flags)
    command = [str(side.toolkit.nvcc), "--dryrun", *flags, "-x", "cu", "-c", SOURCE_PLACEHOLDER]
    scratch_directory = side.session.scratch_directory
    result = run_command(
        command, cwd=scratch_directory, env=env | {"TMPDIR": "."}, timeout=side.session.options.timeout, check=False
    )
    output = result.stderr + result.stdout
    if result.returncode:
        diagnostics = re.sub(rb"(?m)^#\$ .*\n", b"", output)
        hint = "Correct the flags, or run `sassdiff doctor`."
        if b"Unsupported gpu architecture" in diagnostics:
            hint = f"Choose with --arch from {', '.join(side.toolkit.supported_archs)}, or use another --toolkit."
        raise BuildError(f"{describe_failure('nvcc', result.returncode, diagnostics)}\n{hint}")
    return [line[3:] for line in os.fsdecode(output).split("\n") if line.startswith("#$ ")]


def _reject_unknown_tools(commands: list[list[str]]) -> None:
    preprocessor = next((command[0] for command in commands if "-E" in command), "")
    for program, *_ in commands:
        tool = os.path.basename(program)
        if program != preprocessor and tool not in ("cicc", "ptxas", *_HOST_ONLY_TOOLS):
            raise BuildError(f'nvcc would also run {tool}, whose code sassdiff would miss. Use kind = "command".')


def _build_compile_phases(
    ptxas_command: list[str], producers: dict[str, list[str]], variables: dict[str, str]
) -> CompilePhases:
    """Return the phases that end in `ptxas_command`. `producers` maps each file to the command that writes it."""
    ptx_path = next(
        argument for argument in ptxas_command if argument in producers and producers[argument] is not ptxas_command
    )
    cicc_command = producers[ptx_path]
    preprocessed_path = next(argument for argument in cicc_command if argument in producers and argument != ptx_path)
    real_arch = next(argument for argument in ptxas_command if argument.startswith("-arch=")).removeprefix("-arch=")
    return CompilePhases(
        parse_archs([real_arch])[0],
        parse_archs([cicc_command[cicc_command.index("-arch") + 1]])[0],
        _normalize_command(producers[preprocessed_path], "", variables),
        _normalize_command(cicc_command, preprocessed_path, variables),
        _normalize_command(ptxas_command, ptx_path, variables),
        os.path.normpath(variables.get("NVVMIR_LIBRARY_DIR", "")),
    )


def _split_command_line(line: str, variables: dict[str, str]) -> list[str]:
    """Split the shell command `line` into arguments, and expand `variables` in its program name.

    nvcc prints commands for a shell. sassdiff runs them without one, so a `$` in a flag stays literal.
    """
    command = [argument.replace("\\$", "$") for argument in shlex.split(line)]
    command[0] = re.sub(r"\$(\w+)", lambda match: variables.get(match[1], match[0]), command[0])
    return command


def _normalize_command(command: list[str], input_path: str, variables: dict[str, str]) -> tuple[str, ...]:
    """Return `command` with fixed names for its temporary files, so that equivalent phases have equal commands."""
    tool = shutil.which(command[0], path=variables.get("PATH"))
    if tool is None:
        raise BuildError(f"nvcc needs {command[0]}, which is missing. Run `sassdiff doctor`.")
    output_path = command[command.index("-o") + 1]
    fixed_names = {input_path: INPUT_FILE_NAME, output_path: OUTPUT_FILE_NAME}
    if "--gen_device_file_name" in command:
        fixed_names[command[command.index("--gen_device_file_name") + 1]] = DEVICE_SOURCE_FILE_NAME
    arguments = [
        fixed_names.get(argument) or (f"temporary{index}" if "tmpxft_" in argument else argument)
        for index, argument in enumerate(command[1:])
        if argument != "--gen_module_id_file"
    ]
    if "--module_id_file_name" in arguments:
        arguments.insert(0, "--gen_module_id_file")  # In `nvcc -c`, a host phase generates this file.
    return (os.path.abspath(tool), *arguments)
