"""Parses compiler command lines. The compiler wrapper imports this, so it needs only the standard library."""

import os
import re
import shlex
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from sassdiff.model.errors import BuildError, SassdiffError

INCLUDE_DIRECTORY = ("-I", "--include-path", "-isystem", "--system-include")
FORCED_INCLUDE = ("-include", "--pre-include")
HOST_COMPILER = ("-ccbin", "--compiler-bindir")
ARCH, CODE, GENCODE = (("-arch", "--gpu-architecture"), ("-code", "--gpu-code"), ("-gencode", "--generate-code"))
OUTPUT_FILE = ("-o", "--output-file")
OUTPUT_DIRECTORY = ("-odir", "--output-directory")
DEPENDENCY_FILE = ("-MF", "--dependency-output")
LANGUAGE = ("-x", "--x")
NVLINK_OPTIONS = ("-Xnvlink", "--nvlink-options")
FLAG_VARIABLES = ("NVCC_PREPEND_FLAGS", "NVCC_APPEND_FLAGS")
BOOKKEEPING_OPTIONS = (
    *OUTPUT_FILE,
    *OUTPUT_DIRECTORY,
    *DEPENDENCY_FILE,
    *LANGUAGE,
    *("-t", "--threads", "-time", "--time", "-MT", "--dependency-target-name", "-MQ", "-keep-dir", "--keep-dir"),
    *("-fdevice-time-trace", "--fdevice-time-trace", "-ddp", "--dependency-drive-prefix"),
)
"""These options take a value, concern inputs, outputs, timing or parallelism, and have no effect on the code."""
NO_CODE_FLAGS = frozenset(
    {
        *("-E", "--preprocess", "-M", "--generate-dependencies", "-MM", "--generate-nonsystem-dependencies"),
        *("-dryrun", "--dryrun", "-fsyntax-only", "-fdevice-syntax-only", "--fdevice-syntax-only"),
        *("-clean", "--clean-targets", "--version", "--help"),
    }
)
"""With any of these flags, the compiler writes no code."""
DEVICE_CODE_SUFFIXES = {
    **dict.fromkeys(("-ptx", "--ptx"), ".ptx"),
    **dict.fromkeys(("-cubin", "--cubin"), ".cubin"),
    **dict.fromkeys(("-fatbin", "--fatbin"), ".fatbin"),
}
"""This maps each flag with which nvcc writes only device code to the suffix of its default output file."""
_OPTIONS_FILE = ("-optf", "--options-file")
_OPTIONS_WITH_VALUE = {
    *INCLUDE_DIRECTORY,
    *FORCED_INCLUDE,
    *HOST_COMPILER,
    *ARCH,
    *CODE,
    *GENCODE,
    *NVLINK_OPTIONS,
    *BOOKKEEPING_OPTIONS,
    *_OPTIONS_FILE,
    *("-D", "--define-macro", "-U", "--undefine-macro", "-Xcudafe", "-Xcicc", "-Xfatbin"),
    *("-Xcompiler", "--compiler-options", "-Xptxas", "--ptxas-options", "-Xlinker", "--linker-options"),
    *("-apply-controls", "--apply-controls", "-arbin", "--archiver-binary", "-run-args", "--run-args"),
}
_MAX_NESTING_DEPTH = 16


class Flag(NamedTuple):
    name: str
    value: str | None = None

    def __str__(self) -> str:
        if self.value is None:
            return self.name
        return self.name + self.value if self.name in ("-I", "-D", "-U") else f"{self.name}={self.value}"


def split_flags(line: str) -> list[str]:
    try:
        return shlex.split(line)
    except ValueError as error:
        raise SassdiffError(f"Cannot parse the flags {line!r}: {error}. Quote them as for a shell.") from error


def parse_flags(arguments: Iterable[str]) -> Iterator[Flag]:
    """Yield each option in `arguments` with its value, which is attached, follows `=`, or is the next argument."""
    remaining = iter(arguments)
    for argument in remaining:
        name, _, value = argument.partition("=")
        if argument in _OPTIONS_WITH_VALUE:
            yield Flag(argument, next(remaining, ""))
        elif name in _OPTIONS_WITH_VALUE:
            yield Flag(name, value)
        elif match := re.fullmatch(r"(-[IDU]|-isystem|-t(?=\d+$)|-o(?=[^=]*[./][^=]*$))(.+)", argument, re.DOTALL):
            yield Flag(match[1], match[2])
        else:
            yield Flag(argument)


def get_option_values(arguments: Iterable[str], names: tuple[str, ...]) -> list[str]:
    """Return the values of the options in `arguments` that have one of `names`."""
    return [flag.value for flag in parse_flags(arguments) if flag.name in names and flag.value]


def expand_option_files(
    arguments: list[str], cwd: Path, remap_path: Callable[[str], str] = str, depth: int = 0
) -> list[str]:
    """Replace each options file in `arguments` by its contents. `remap_path` is applied to its path."""
    expanded = []
    for flag in parse_flags(arguments):
        if flag.name not in _OPTIONS_FILE and not flag.name.startswith("@"):
            expanded.append(str(flag))
            continue
        for name in (flag.value or flag.name[1:]).split(","):
            path = cwd / remap_path(name)
            if depth > _MAX_NESTING_DEPTH or not os.path.isfile(path):
                raise BuildError(f"The options file {name} is missing or includes itself. Correct the flags.")
            text = path.read_text(encoding="utf-8-sig", errors="replace")
            file_arguments = _split_options_file(text, name) if flag.name in _OPTIONS_FILE else split_flags(text)
            expanded += expand_option_files(file_arguments, cwd, remap_path, depth + 1)
    return expanded


def _split_options_file(text: str, name: str) -> list[str]:
    """Split `text` as nvcc does: a single quote is an ordinary character, and a backslash escapes any other."""
    argument_pattern = r"""(?:\\.|"(?:\\.|[^"\\])*"|[^ \t\r\n"\\])+"""
    if re.sub(argument_pattern, "", text, flags=re.DOTALL).strip():
        raise BuildError(f"The options file {name} has a quote that is not closed. Correct it.")
    return [
        re.sub(r'\\(.)|"', r"\1", match, flags=re.DOTALL) for match in re.findall(argument_pattern, text, re.DOTALL)
    ]
