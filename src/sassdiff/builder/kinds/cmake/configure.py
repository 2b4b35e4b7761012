"""Configures a CMake build directory, or proves that its previous configuration is still valid."""

import json
import os
import re
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from sassdiff.builder.hermeticity import is_source_file
from sassdiff.builder.kinds.cmake.project_detection import format_enable_cuda_hint, may_set_build_type
from sassdiff.builder.kinds.cmake.trace import (
    GitQuery,
    TracedInputs,
    get_trace_options,
    read_traced_inputs,
    run_git_query,
)
from sassdiff.builder.sides import Side
from sassdiff.model.config import CmakeSpec
from sassdiff.model.errors import BuildError
from sassdiff.runtime.cache import compute_key, get_code_version, get_stat_signature, log_cache_miss
from sassdiff.runtime.files import remove_path
from sassdiff.runtime.processes import open_scratch_directory, run_command
from sassdiff.runtime.sanitization import UNPRINTABLE
from sassdiff.vcs.directory_digest import compute_directory_digest
from sassdiff.vcs.source_trees import SourceTree

# These variables differ between shells and between CI job steps, and would force a reconfiguration on every run.
_VOLATILE_VARIABLES = re.compile(r"_|(OLD)?PWD|SHLVL|COLUMNS|LINES|(NO|FORCE)_COLOR|(TERM|SSH_|GITHUB_|PYTEST_).*")
_DOWNLOAD_SCRIPT_GLOBS = ("_deps/*-subbuild/CMakeLists.txt", "CMakeFiles/fc-tmp/*/*", "CMakeFiles/fc-stamp/*/*")
_PATH_CACHE_ENTRY = re.compile(rb"^[^#/\n][^=\n]*:(?:FILE)?PATH=(.*)", re.MULTILINE)
_FILE_API_QUERIES = ("cmakeFiles-v1", "codemodel-v2")


class _ConfigureInputs(Struct, frozen=True):
    """Digests of everything that a configuration can depend on, from the most relevant to the least."""

    settings: str
    scripts: str  # All files except C and CUDA sources.
    file_names: str | None
    revision: str  # All files, and the commit, which `git describe` reads.


class _ConfigureRecord(Struct):
    inputs: _ConfigureInputs
    signatures: dict[str, str | None]  # The stat signatures of the generated files, and of inputs outside the tree.
    tree_digests: dict[str, str | None] | None  # The tree's files that CMake read. None if it may have read any.
    git_results: list[tuple[GitQuery, str]]
    commit: str


def configure_project(spec: CmakeSpec, side: Side, build_directory: Path, env: dict[str, str]) -> None:
    """Run CMake for `spec` in `build_directory`, unless the previous configuration there is still valid."""
    cache, key = side.session.cache, compute_key("configured", get_code_version(), str(build_directory))
    command = _build_cmake_command(spec, side, build_directory, env)
    inputs = _hash_configure_inputs(spec, side, command, env)
    previous = cache.get_record(key, _ConfigureRecord)
    run_query = partial(run_git_query, env=env, timeout=side.session.options.timeout)
    if not (reason := _find_stale_reason(previous, inputs, side, run_query)):
        return
    log_cache_miss(f"configuring the {side.role}", reason)
    cache.put_record(key, None)
    has_same_scripts = bool(
        previous and (previous.inputs.settings, previous.inputs.scripts) == (inputs.settings, inputs.scripts)
    )
    _reset_build_directory(
        build_directory, keep_downloads=has_same_scripts and not _has_fetch_from_tree(build_directory, side.tree)
    )
    side.session.progress.note(f"Configuring the {side.role} with CMake")
    start_time_ns = time.time_ns()
    try:
        traced_inputs = _configure_with_build_type(spec, command, side, build_directory, env)
    except BuildError as error:
        raise BuildError(f"{error}\n{format_enable_cuda_hint(side.tree.root / spec.source_dir)}") from error
    side.tree.invalidate_digests()
    # Files that CMake writes into the source tree are removed before the next run, which must regenerate them.
    if not _is_source_tree_modified(side.tree, inputs, start_time_ns):
        cache.put_record(
            key,
            _build_configure_record(side, build_directory, inputs, None if spec.prepare else traced_inputs, run_query),
        )


def _configure_with_build_type(
    spec: CmakeSpec, command: list[str], side: Side, build_directory: Path, env: dict[str, str]
) -> TracedInputs | None:
    """Configure for Release, unless the user, a preset or the project's default selects the build type."""
    is_explicit = (
        spec.preset or "CMAKE_BUILD_TYPE" in env or any("CMAKE_BUILD_TYPE" in option for option in spec.options)
    )
    if is_explicit or may_set_build_type(Path(side.tree.resolve_user_path(spec.source_dir))):
        traced_inputs = _run_cmake(command, side, build_directory, env)
        if is_explicit or any(
            reply["configurations"][0]["name"] for reply in read_file_api_replies(build_directory, "codemodel")
        ):
            return traced_inputs
        _reset_build_directory(build_directory, keep_downloads=True)
    return _run_cmake([*command, "-DCMAKE_BUILD_TYPE=Release"], side, build_directory, env)


def _run_cmake(command: list[str], side: Side, build_directory: Path, env: dict[str, str]) -> TracedInputs | None:
    run_in_root = partial(
        run_command, cwd=side.tree.root, env=env, timeout=side.session.options.timeout, description="CMake"
    )
    with open_scratch_directory() as trace_directory:
        run_in_root([*command, *get_trace_options(trace_directory / "first")])
        if _has_ignored_cudaarchs(build_directory):
            run_in_root(
                [
                    *command,
                    *get_trace_options(trace_directory / "second"),
                    f"-DCMAKE_CUDA_ARCHITECTURES={env['CUDAARCHS']}",
                ]
            )
        trace_paths = list(trace_directory.iterdir())
        return read_traced_inputs(trace_paths, build_directory, side.tree) if trace_paths else None


def read_file_api_replies(build_directory: Path, kind: str) -> list[Any]:
    return [json.loads(path.read_bytes()) for path in build_directory.glob(f".cmake/api/v1/reply/{kind}-*.json")]


def _build_cmake_command(spec: CmakeSpec, side: Side, build_directory: Path, env: dict[str, str]) -> list[str]:
    command = ["cmake", "-S", side.tree.resolve_user_path(spec.source_dir), "-B", str(build_directory)]
    if spec.preset:
        command.append(f"--preset={spec.preset}")
    command.append("-DCMAKE_EXPORT_COMPILE_COMMANDS=ON")
    if (
        not spec.prepare
        and not side.toolkit.find_library("stubs")
        and (runtime_library := side.toolkit.find_library("libcudart.so*"))
    ):
        # The wheels have no driver stub for `CUDA::cuda_driver`. Nothing is linked, so any library can replace it.
        command.append(f"-DCUDA_cuda_driver_LIBRARY={runtime_library}")
    command.append(f"-DCMAKE_USER_MAKE_RULES_OVERRIDE_CUDA={Path(__file__).with_name('architectures.cmake')}")
    return [*command, *map(side.tree.remap_paths, spec.options)]


def _hash_configure_inputs(spec: CmakeSpec, side: Side, command: list[str], env: dict[str, str]) -> _ConfigureInputs:
    variables = sorted(item for item in env.items() if not _VOLATILE_VARIABLES.fullmatch(item[0]))
    files = sorted(side.tree.files.items())
    # A symlink gives a file a second name, so the suffix of its target does not indicate how the file is used.
    symlink_targets = {
        os.path.relpath((side.tree.root / symlink).resolve(), side.tree.root) for symlink in side.tree.symlinks
    }
    return _ConfigureInputs(
        settings=compute_key(command, variables, spec.prepare, get_stat_signature(side.toolkit.nvcc)),
        scripts=compute_key(
            [(path, object_id) for path, object_id in files if not is_source_file(path) or path in symlink_targets]
        ),
        file_names=compute_directory_digest(side.tree.root),
        revision=compute_key(files, side.revision.commit),
    )


def _find_stale_reason(
    previous: _ConfigureRecord | None, inputs: _ConfigureInputs, side: Side, run_query: Callable[[GitQuery], str]
) -> str | None:
    """Return why the `previous` configuration is stale, or None if the build directory can be reused."""
    if not previous:
        return "it has no usable earlier configuration"
    if inputs.file_names is None or replace(previous.inputs, revision="") != replace(inputs, revision=""):
        return "a setting, a build script or the list of files changed"
    if changed_path := _find_changed_path(previous.signatures, get_stat_signature):
        return f"{changed_path} changed"
    if previous.tree_digests is None:
        return None if previous.inputs.revision == inputs.revision else "its scripts may read any file"
    if any(
        previous.commit != side.revision.commit or run_query(query) != expected
        for query, expected in previous.git_results
    ):
        return "the output of a git command in its scripts may have changed"
    changed_path = _find_changed_path(previous.tree_digests, side.tree.get_file_digest)
    return changed_path and f"{changed_path} changed"


def _find_changed_path(recorded_states: dict[str, str | None], get_state: Callable[[str], str | None]) -> str | None:
    return next(
        (path for path, expected in recorded_states.items() if expected is None or get_state(path) != expected), None
    )


def _reset_build_directory(build_directory: Path, keep_downloads: bool) -> None:
    """Empty `build_directory`, and create the file API queries in it.

    CMake's cache variables would leak one commit's defaults into the next, so at most the downloads are kept.
    """
    for path in [*build_directory.glob("*"), *build_directory.glob("_deps/*-build")]:
        if not (keep_downloads and path.name == "_deps"):
            remove_path(path)
    query_directory = build_directory / ".cmake/api/v1/query"
    query_directory.mkdir(parents=True)
    for query in _FILE_API_QUERIES:
        (query_directory / query).touch()


def _has_ignored_cudaarchs(build_directory: Path) -> bool:
    """Return whether CMake ignored the CUDAARCHS environment variable when it configured `build_directory`.

    Before 3.20, CMake falls back on the compiler's default, which the help string of the cache variable indicates.
    """
    cmake_cache = (build_directory / "CMakeCache.txt").read_bytes()
    is_before_3_20 = b"CMAKE_CACHE_MAJOR_VERSION:INTERNAL=3\n" in cmake_cache and re.search(
        rb"MINOR_VERSION:INTERNAL=1[89]\n", cmake_cache
    )
    return bool(is_before_3_20) and b"//CUDA architectures\nCMAKE_CUDA_ARCHITECTURES:" in cmake_cache


def _has_fetch_from_tree(build_directory: Path, tree: SourceTree) -> bool:
    """Return whether a download script in `build_directory` refers to `tree`.

    FetchContent can copy a directory of the repository, or patch a download with one of its files.
    """
    scripts = (path for pattern in _DOWNLOAD_SCRIPT_GLOBS for path in build_directory.glob(pattern) if path.is_file())
    return any(os.fsencode(tree.root) in script.read_bytes() for script in scripts)


def _has_cached_path_in_tree(build_directory: Path, tree: SourceTree) -> bool:
    """Return whether a path variable in the CMake cache of `build_directory` points into `tree`.

    A find module reads the headers that it finds, for example to determine their version.
    """
    cached_paths = _PATH_CACHE_ENTRY.findall((build_directory / "CMakeCache.txt").read_bytes())
    return any(path.startswith(os.fsencode(tree.root)) for path in cached_paths)


def _is_source_tree_modified(tree: SourceTree, inputs: _ConfigureInputs, start_time_ns: int) -> bool:
    if inputs.file_names != compute_directory_digest(tree.root):
        return True
    return any(os.lstat(tree.root / path).st_ctime_ns >= start_time_ns for path in tree.files)


def _build_configure_record(
    side: Side,
    build_directory: Path,
    inputs: _ConfigureInputs,
    traced_inputs: TracedInputs | None,
    run_query: Callable[[GitQuery], str],
) -> _ConfigureRecord | None:
    tree, listed_files = side.tree, _read_listed_inputs(build_directory)
    traced_files, queries = traced_inputs or TracedInputs([], [])
    signatures = _collect_stat_signatures([*listed_files, *traced_files], build_directory, tree)
    tree_paths = (
        tree.virtualize_paths(str(path)) for path in (*listed_files, *traced_files) if path.is_relative_to(tree.root)
    )
    tree_digests = {path: tree.get_file_digest(path) for path in tree_paths}
    if UNPRINTABLE.search(
        "".join(
            [*signatures, *tree_digests, *(argument for query in queries for argument in (query.cwd, *query.command))]
        )
    ):
        return None  # JSON cannot represent a path that is not valid UTF-8.
    has_all_inputs = (
        traced_inputs
        and listed_files
        and not _has_fetch_from_tree(build_directory, tree)
        and not _has_cached_path_in_tree(build_directory, tree)
    )
    git_results = [(query, run_query(query)) for query in dict.fromkeys(queries)]
    return _ConfigureRecord(
        inputs, signatures, tree_digests if has_all_inputs else None, git_results, side.revision.commit
    )


def _read_listed_inputs(build_directory: Path) -> list[Path]:
    """Return the files that CMake's file API lists as inputs of the configuration in `build_directory`."""
    replies = read_file_api_replies(build_directory, "cmakeFiles")
    return [Path(reply["paths"]["source"], entry["path"]) for reply in replies for entry in reply["inputs"]]


def _collect_stat_signatures(input_paths: list[Path], build_directory: Path, tree: SourceTree) -> dict[str, str | None]:
    external_paths = [path for path in input_paths if not path.is_relative_to(tree.root)]
    return {
        str(path): get_stat_signature(path)
        for path in (*external_paths, *filter(_is_read_after_configure, build_directory.rglob("*")))
    }


def _is_read_after_configure(path: Path) -> bool:
    return (
        path.suffix in (".rsp", ".json", ".make", ".ninja")
        or path.name == "CMakeCache.txt"
        or is_source_file(path.name)
    )
