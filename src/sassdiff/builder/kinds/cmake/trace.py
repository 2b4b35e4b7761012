"""Extracts from a CMake trace the files and git queries that a configuration used and that CMake does not list."""

import json
import os
import re
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from sassdiff.runtime.cache import compute_digest
from sassdiff.runtime.processes import run_command
from sassdiff.vcs.source_trees import SourceTree

_INPUT_READING_COMMAND = re.compile(
    rb'"cmd":"(execute_process|exec_program|try_compile|try_run|cmake_language|check_(?!language|\w*flag)\w+|file)"',
    re.IGNORECASE,
)
# These two patterns match the subcommands of `file()` that read the contents of no file, and of exactly one file.
_FILE_NO_READ_MODE = re.compile(r"GLOB\w*|MAKE_DIRECTORY|RELATIVE_PATH|REAL_PATH|TO_\w+|WRITE|APPEND|CONFIGURE|REMOVE")
_FILE_READ_MODE = re.compile(r"READ|STRINGS|SIZE|MD5|SHA\w+")
_READ_ONLY_GIT_COMMANDS = (
    "rev-parse",
    "rev-list",
    "describe",
    "log",
    "show",
    "status",
    "diff",
    "diff-index",
    "--version",
)
_EXECUTE_PROCESS_KEYWORD = re.compile(
    r"COMMAND\w*|WORKING_DIRECTORY|TIMEOUT|ENCODING|ENVIRONMENT\w*|(RESULTS?|(IN|OUT)PUT|ERROR|ECHO)_\w+"
)


class GitQuery(NamedTuple):
    command: tuple[str, ...]
    cwd: str


class TracedInputs(NamedTuple):
    files: list[Path]
    queries: list[GitQuery]


def get_trace_options(trace_path: Path) -> list[str]:
    return ["--trace-expand", "--trace-format=json-v1", f"--trace-redirect={trace_path}"]


def read_traced_inputs(trace_paths: list[Path], build_directory: Path, tree: SourceTree) -> TracedInputs | None:
    """Return the inputs that the traces at `trace_paths` show, or None if a script may have read arbitrary files."""
    inputs = TracedInputs([], [])
    for command, arguments, is_builtin in _iter_traced_commands(trace_paths, build_directory):
        if command == "file" and _FILE_NO_READ_MODE.fullmatch(arguments[0]):
            continue
        files = (
            _find_candidate_files(arguments[1], tree)
            if command == "file" and _FILE_READ_MODE.fullmatch(arguments[0])
            else []
        )
        if is_builtin:
            # CMake's modules read system files and the build directory, and the tree only if an argument names it.
            inputs.files.extend(path for path in files if not str(path).startswith((f"{build_directory}/", "/proc/")))
            if not files and any(str(tree.root) in argument for argument in arguments):
                return None
        elif files:
            inputs.files.extend(files)
        elif command == "execute_process" and (queries := _parse_git_queries(arguments, [build_directory, tree.root])):
            inputs.queries.extend(queries)
        else:
            return None
    return inputs


def run_git_query(query: GitQuery, env: dict[str, str], timeout: float) -> str:
    """Run `query`, and return a digest of its exit code and output. The result is empty if `query.cwd` is missing."""
    if not os.path.isdir(query.cwd):
        return ""
    result = run_command(list(query.command), cwd=Path(query.cwd), env=env, timeout=timeout, check=False)
    return compute_digest(b"%d %s %s" % (result.returncode, result.stdout, result.stderr))


def _iter_traced_commands(trace_paths: list[Path], build_directory: Path) -> Iterator[tuple[str, list[str], bool]]:
    """Yield each traced command that may read a file, its arguments, and whether it is in a built-in CMake module."""
    cmake_roots = re.findall(rb"(?m)^CMAKE_ROOT:INTERNAL=(.+)", (build_directory / "CMakeCache.txt").read_bytes())
    builtin_prefixes = tuple(
        f"{directory}/" for directory in (*map(os.fsdecode, cmake_roots), build_directory / "CMakeFiles")
    )
    for trace_path in trace_paths:
        with trace_path.open("rb") as lines:
            for line in filter(_INPUT_READING_COMMAND.search, lines):
                call = json.loads(os.fsdecode(line), strict=False)
                arguments = [argument for cmake_list in call["args"] for argument in cmake_list.split(";")]
                yield call["cmd"].lower(), arguments, call["file"].startswith(builtin_prefixes)


def _find_candidate_files(path: str, tree: SourceTree) -> list[Path]:
    """Return the files that the traced `path` may refer to.

    The trace omits the base directory of a relative path, so every file in `tree` that ends in it is a candidate.
    If `tree` has symbolic links, such a path could name any file, and the result is empty.
    """
    if os.path.isabs(path):
        return [Path(path)] if os.path.isfile(path) else []
    return [] if tree.symlinks else [tree.root / name for name in tree.files if f"/{name}".endswith(f"/{path}")]


def _parse_git_queries(arguments: list[str], default_directories: list[Path]) -> list[GitQuery]:
    """Return a query for each possible working directory of the `execute_process` call with `arguments`.

    The result is empty unless the call is a single read-only git command, which is safe to run again.
    """
    values_by_keyword: dict[str, list[str]] = {}
    current_values: list[str] = []
    for argument in filter(None, arguments):
        if _EXECUTE_PROCESS_KEYWORD.fullmatch(argument):
            current_values = values_by_keyword.setdefault(argument, [])
        else:
            current_values.append(argument)
    program, *git_arguments = values_by_keyword.get("COMMAND") or [""]
    subcommand = git_arguments[2:3] if git_arguments[:1] == ["-C"] else git_arguments[:1]
    directories = values_by_keyword.get("WORKING_DIRECTORY") or list(map(str, default_directories))
    is_simple_command = arguments.count("COMMAND") == 1 and not any(
        keyword.startswith(("INPUT", "ENV")) for keyword in values_by_keyword
    )
    is_query = os.path.basename(program) == "git" and any(name in _READ_ONLY_GIT_COMMANDS for name in subcommand)
    can_rerun = shutil.which(program) and all(os.path.isabs(path) and os.path.isdir(path) for path in directories)
    if not (is_simple_command and is_query and can_rerun):
        return []
    return [GitQuery((program, *git_arguments), directory) for directory in directories]
