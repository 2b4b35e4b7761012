"""Detects build scripts that mention CUDA, and suggests the target that would run each."""

import json
import os
import re
import shlex
from collections.abc import Collection, Iterable
from pathlib import Path

_COMMANDS_BY_ENTRY_POINT = {
    r"(GNUm|M|m)akefile": "make",
    r"setup\.py": "python setup.py build_ext",
    r"meson\.build": "meson setup build && meson compile -C build",
    r"build\.ninja": "ninja",
    r"CMakeLists\.txt": "cmake -B build && cmake --build build",
    r"(build|compile|make)[\w-]*\.sh": "bash {name}",
    r"configure\.ac|Makefile\.am": "autoreconf -i && ./configure && make",
}
_COMMANDS_BY_INCLUDED_FILE = {
    r".*\.(mk|mak|make)|Make(file)?\.\w+": "make",
    r".*\.cmake": _COMMANDS_BY_ENTRY_POINT[r"CMakeLists\.txt"],
}
_BUILD_FILE_WITHOUT_COMMAND = re.compile(r"BUILD(\.bazel)?|.*\.bzl|SCons(truct|cript)|build\.rs|xmake\.lua")
_INTERPRETERS = {".sh": "bash", ".bash": "bash", ".py": "python"}
_MAKEFILE_PATH = re.compile(r"(^|/)((GNUm|M|m)akefile|Make(file)?\.\w+|[^/]*\.(mk|mak|make))$")
_NVCC_CALL = re.compile(rb"""(?i)\bnvcc\b[\s"',})\\]+(-(?!-version|V\b)|\$|\S+\.cu\b|\*)""")
_NVCC_SETUP = re.compile(
    rb"(?m)^[^\t\n]*=.*\bnvcc\b(?! --version)|\((CUDACXX|\w*NVCC\w*)\)(?! --version)|CUDAExtension"
    rb"|^\s*(project|enable_language)\s*\([^)]*\b(CUDA|cuda)\b"
)
_INCLUDE_OR_SUBMAKE = re.compile(rb"^\s*-?s?include\s|\$[({]MAKE[)}]|^\t.*\bmake\s")
_CUDA_MENTION = re.compile(rb"nvcc|cuda|\.cu\b", re.IGNORECASE)


def read_code_lines(path: Path) -> list[bytes]:
    """Return the lines of `path` that are neither blank nor comments, or none if it is not a file."""
    lines = path.read_bytes().splitlines() if path.is_file() else []
    return [line.rstrip() for line in lines if line.strip() and not line.lstrip().startswith(b"#")]


def mentions_cuda(path: Path) -> bool:
    return any(map(_CUDA_MENTION.search, read_code_lines(path)))


def may_set_cuda_flags(root: Path, path: str, files: Iterable[str]) -> bool:
    """Return whether `path` is a build script that may set CUDA flags.

    A Makefile may if any Makefile in `files` mentions CUDA, because they include each other and pass variables on.
    """
    if _MAKEFILE_PATH.search(path):
        return any(mentions_cuda(root / file) for file in {path, *files} if _MAKEFILE_PATH.search(file))
    if _has_build_script_name(path) or _BUILD_FILE_WITHOUT_COMMAND.fullmatch(os.path.basename(path)):
        return mentions_cuda(root / path)
    return path.endswith(tuple(_INTERPRETERS)) and bool(_NVCC_CALL.search(b"\n".join(read_code_lines(root / path))))


def root_makefile_calls_nvcc(root: Path, files: Collection[str]) -> bool:
    """Return whether the Makefile in `root` uses nvcc, directly or through a Makefile that it may include or run."""
    name = next((name for name in ("GNUmakefile", "makefile", "Makefile") if name in files), None)
    if name is None:
        return False
    uses_other_makefiles = any(map(_INCLUDE_OR_SUBMAKE.search, read_code_lines(root / name)))
    paths = [name, *(path for path in files if uses_other_makefiles and _MAKEFILE_PATH.search(path))]
    return any(_compiles_cuda(root / path) for path in paths)


def find_build_script(root: Path, source: str, files: Iterable[str]) -> str | None:
    """Return one of `files` that compiles CUDA and may contain the flags of `source`.

    Such a script is in an ancestor directory of `source`, or mentions its name.
    """
    for path in sorted(filter(_has_build_script_name, files)):
        if _compiles_cuda(root / path):
            is_in_ancestor = Path(source).is_relative_to(os.path.dirname(path))
            if is_in_ancestor or os.fsencode(os.path.basename(source)) in (root / path).read_bytes():
                return path
    return None


def _compiles_cuda(path: Path) -> bool:
    text = b"\n".join([*read_code_lines(path), b""])
    return bool(_NVCC_CALL.search(text) or _NVCC_SETUP.search(text))


def may_be_build_script(path: str) -> bool:
    return bool(suggest_build_command(path) or _BUILD_FILE_WITHOUT_COMMAND.fullmatch(os.path.basename(path)))


def _has_build_script_name(path: str) -> bool:
    return any(
        re.fullmatch(pattern, os.path.basename(path))
        for pattern in _COMMANDS_BY_ENTRY_POINT | _COMMANDS_BY_INCLUDED_FILE
    )


def is_non_cmake_entry_point(path: str) -> bool:
    return any(
        re.fullmatch(pattern, os.path.basename(path)) for pattern in _COMMANDS_BY_ENTRY_POINT
    ) and not is_cmake_script(path)


def is_used_by_make(root: Path, path: str, files: Iterable[str]) -> bool:
    """Return whether `path` is a Makefile, or a Makefile in `files` mentions its name."""
    name = os.fsencode(os.path.basename(path))
    lines = (line for file in files if _MAKEFILE_PATH.search(file) for line in read_code_lines(root / file))
    return bool(_MAKEFILE_PATH.search(path)) or any(name in line for line in lines)


def is_cmake_script(path: str) -> bool:
    return path.endswith(("CMakeLists.txt", ".cmake"))


def suggest_build_command(path: str) -> str | None:
    directory, name = os.path.split(path)
    for pattern, command in _COMMANDS_BY_ENTRY_POINT.items():
        if re.fullmatch(pattern, name):
            command = command.format(name=shlex.quote(name))
            return f"cd {shlex.quote(directory)} && {command}" if directory else command
    if interpreter := _INTERPRETERS.get(os.path.splitext(name)[1]):
        return f"{interpreter} {shlex.quote(path)}"
    return next(
        (command for pattern, command in _COMMANDS_BY_INCLUDED_FILE.items() if re.fullmatch(pattern, name)), None
    )


def suggest_target_table(path: str) -> str:
    """Return the TOML body of a `[[target]]` table that runs the build script `path`."""
    if command := suggest_build_command(path):
        return f'kind = "build"\nrun = {json.dumps(command, ensure_ascii=False)}'
    return 'kind = "command"\nrun = "the command that builds it"\nartifacts = ["what it makes"]'
