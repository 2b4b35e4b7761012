"""Reads the commands in generated Makefiles and Ninja files, of which `compile_commands.json` has only a subset."""

import json
import os
import re
import shlex
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from sassdiff.model.errors import BuildError
from sassdiff.runtime.processes import run_command

_VARIABLE_ASSIGNMENT = re.compile(r"^(\w+) = (.*)$", re.MULTILINE)
_RULE_PREREQUISITES = re.compile(r"^(?![#\s]|build build\.ninja).*?: (.*)", re.MULTILINE)
_COMMAND_SEPARATORS = ("&&", "||", ";", "|")


class BuildCommand(NamedTuple):
    cwd: Path
    argv: list[str]
    target: str  # The name of the CMake target, or empty if it is unknown.


class BuildFiles(NamedTuple):
    commands: list[BuildCommand]
    prerequisites: set[str]  # The files that any rule depends on.


def read_build_files(build_directory: Path, env: dict[str, str]) -> BuildFiles:
    texts, lines = (
        _read_ninja_files(build_directory, env)
        if (build_directory / "build.ninja").exists()
        else _read_makefiles(build_directory)
    )
    commands = [command for line, target in lines for command in _split_shell_line(line, build_directory, target)]
    rules = [rule for text in texts for rule in _RULE_PREREQUISITES.findall(text)]
    names = {name for rule in rules for name in re.findall(r"(?:[\\$] |\S)+", rule)}
    return BuildFiles(commands, {os.path.normpath(build_directory / re.sub(r"[\\$] ", " ", name)) for name in names})


def _read_ninja_files(build_directory: Path, env: dict[str, str]) -> tuple[list[str], list[tuple[str, str]]]:
    """Return the text of each Ninja file in `build_directory`, and each command line with its target."""
    texts = [
        _read_text(path) for path in (build_directory / "build.ninja", *build_directory.glob("CMakeFiles/*.ninja"))
    ]
    # `ninja -t compdb` omits the commands that have no input.
    custom_lines = [line for text in texts for line in re.findall(r"^  COMMAND = (.*)", text, re.MULTILINE)]
    return texts, [
        *_iter_ninja_command_lines(build_directory, env),
        *((re.sub(r"\$([$ :])", r"\1", line), "") for line in custom_lines),
    ]


def _read_makefiles(build_directory: Path) -> tuple[list[str], list[tuple[str, str]]]:
    """Return the text of each target's Makefile in `build_directory`, and each command line with its target."""
    makefiles = {path: _read_text(path) for path in _find_target_makefiles(build_directory)}
    return list(makefiles.values()), [
        line for path, text in makefiles.items() for line in _iter_make_command_lines(path, text)
    ]


def _read_text(path: Path) -> str:
    return os.fsdecode(path.read_bytes())


def _find_target_makefiles(build_directory: Path) -> list[Path]:
    directories = _read_text(build_directory / "CMakeFiles/TargetDirectories.txt").splitlines()
    return [path for directory in directories if (path := Path(directory, "build.make")).is_file()]


def _iter_make_command_lines(path: Path, text: str) -> Iterator[tuple[str, str]]:
    flags_path = path.with_name("flags.make")
    variables: dict[str, str] = dict(
        _VARIABLE_ASSIGNMENT.findall(text + (_read_text(flags_path) if flags_path.exists() else ""))
    )

    def expand_variable(reference: re.Match[str]) -> str:
        if reference[0] == "$$":
            return "$"
        return variables.get(reference[1], reference[1].lower()).replace("$$", "$").replace("\\#", "#")

    target = path.parent.name.removesuffix(".dir")
    for line in re.findall(r"^\t(?!@)(.*)", text, re.MULTILINE):
        yield re.sub(r"\$\$|\$\((\w+)\)", expand_variable, line), target
    if path.with_name("dlink.txt").exists():
        yield _read_text(path.with_name("dlink.txt")), target


def _iter_ninja_command_lines(build_directory: Path, env: dict[str, str]) -> Iterator[tuple[str, str]]:
    database = run_command([find_build_tool(build_directory), "-t", "compdb"], cwd=build_directory, env=env).stdout
    for entry in json.loads(os.fsdecode(database), strict=False):
        target_match = re.search(r"CMakeFiles/([^/]+?)(\.dir/|$)", entry.get("output", ""))
        yield entry["command"], target_match[1] if target_match else ""


def _split_shell_line(line: str, cwd: Path, target: str) -> Iterator[BuildCommand]:
    """Yield the simple commands of the shell command `line`, if it may involve device code."""
    if not re.search(
        r"nvcc|ptxas|nvlink|fatbinary|\.(cu|ptx|cubin|fatbin)\b|make\b|ninja|meson|\.(sh|py)\b|launch|wrap", line
    ):
        return  # Tokenizing every host compiler command would dominate the run time.
    try:
        tokens = shlex.split(line)
    except ValueError as error:
        raise BuildError(f'Cannot read the build command {line}: {error}. Use kind = "command".') from error
    argv: list[str] = []
    for token in (*tokens, "&&"):
        if token not in _COMMAND_SEPARATORS:
            argv.append(token)
            continue
        if len(argv) == 2 and argv[0] == "cd":
            cwd = cwd / argv[1]
        elif argv:
            yield BuildCommand(cwd, argv, target)
        argv = []


def find_build_tool(build_directory: Path) -> str:
    """Return the make or ninja program that `build_directory` was configured for."""
    match = re.search(r"^CMAKE_MAKE_PROGRAM:\w+=(.+)", _read_text(build_directory / "CMakeCache.txt"), re.MULTILINE)
    return match[1] if match else "ninja" if (build_directory / "build.ninja").exists() else "make"
