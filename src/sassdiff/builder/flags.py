"""Prepares a user's or a build's flags for compilation in a side's source tree."""

import os
import re
from pathlib import Path

from sassdiff.builder.arguments import (
    ARCH,
    BOOKKEEPING_OPTIONS,
    CODE,
    DEVICE_CODE_SUFFIXES,
    FORCED_INCLUDE,
    GENCODE,
    HOST_COMPILER,
    INCLUDE_DIRECTORY,
    Flag,
    expand_option_files,
    parse_flags,
)
from sassdiff.vcs.source_trees import SourceTree

# These flags select outputs or diagnostics, and have no effect on the generated code.
_BOOKKEEPING_FLAGS = {
    *DEVICE_CODE_SUFFIXES,
    *("-c", "--compile", "-run", "--run"),
    *("-link", "--link", "-lib", "--lib", "-dlink", "--device-link", "-MD", "-MMD", "-MP"),
    *("--generate-dependencies-with-compile", "--generate-nonsystem-dependencies-with-compile"),
    *("--generate-dependency-targets", "-keep", "--keep", "-save-temps", "--save-temps"),
    *("-objtemp", "--objdir-as-tempdir", "-v", "--verbose"),
}
_RDC_ALIASES = {"-dc": "-rdc=true", "--device-c": "-rdc=true", "-dw": "-rdc=false", "--device-w": "-rdc=false"}
_RELOCATABLE_FLAG = re.compile(r"(-rdc|--relocatable-device-code)(?!=false)|-dc$|--device-c$")


def has_relocatable_flag(flags: list[str]) -> bool:
    return any(map(_RELOCATABLE_FLAG.match, flags))


def split_flag_entries(entries: tuple[str, ...]) -> list[str]:
    """Split those of `entries` that contain several arguments, such as "-I include" or "-O3 -g".

    A space inside a value is preserved.
    """
    multiple_arguments = re.compile(r"-[\w-]+ [^\"']*|-(?!X)[^\s\"']+( +-[^\s\"']+)+")
    return [
        argument
        for entry in entries
        for argument in (entry.split() if multiple_arguments.fullmatch(entry) else [entry])
    ]


def resolve_flag_paths(arguments: list[str], tree: SourceTree) -> list[str]:
    """Return `arguments` with their paths, absolute or relative to the repository's root, pointing into `tree`."""
    resolved = []
    for flag in parse_flags(expand_option_files(arguments, tree.root, tree.remap_paths)):
        if flag.name in INCLUDE_DIRECTORY + FORCED_INCLUDE and flag.value:
            # A forced include that does not exist at its path is left for the compiler to find on the include path.
            is_forced = flag.name in FORCED_INCLUDE
            paths = [
                tree.resolve_user_path(path) if not is_forced or Path(tree.resolve_user_path(path)).exists() else path
                for path in flag.value.split(",")
            ]
            resolved += [str(Flag(flag.name, path)) for path in paths]
        elif flag.name in HOST_COMPILER and flag.value and "/" in flag.value and not flag.value.startswith("/"):
            resolved.append(str(Flag(flag.name, tree.remap_paths(os.path.normpath(tree.repository.root / flag.value)))))
        else:
            resolved.append(tree.remap_paths(str(flag)))
    return resolved


def select_codegen_flags(arguments: list[str]) -> list[str]:
    """Return the flags in `arguments` that affect the generated code, except those that select architectures."""
    excluded = {*_BOOKKEEPING_FLAGS, *BOOKKEEPING_OPTIONS, *ARCH, *CODE, *GENCODE}
    return [_RDC_ALIASES.get(flag.name, str(flag)) for flag in parse_flags(arguments) if flag.name not in excluded]
