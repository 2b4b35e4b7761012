"""Preprocesses a unit, or proves that a cached result is still valid.

A result is valid while the command, the host compiler, every file that was read, and the file names and symlinks in
every searched directory are unchanged. The file names cover header shadowing and `__has_include`.
If any of these dependencies is unknown, the result is not reused.
"""

import os
import re
import time
from functools import partial
from typing import NamedTuple

import msgspec
from msgspec import Struct

from sassdiff.builder.hermeticity import classify_input_files
from sassdiff.builder.jobs import InputFiles
from sassdiff.builder.kinds.nvcc import host_compiler
from sassdiff.builder.sides import Side
from sassdiff.builder.stages import ALLOCATOR_ENV, OUTPUT_FILE_NAME
from sassdiff.model.errors import BuildError
from sassdiff.model.paths import VIRTUAL_ROOT, VIRTUAL_WORKSPACE, strip_virtual_root
from sassdiff.runtime.cache import compute_key, get_code_version, get_ctime_ns, get_stat_signature, log_cache_miss
from sassdiff.runtime.processes import describe_failure, open_scratch_directory, run_command
from sassdiff.runtime.session import Session
from sassdiff.vcs.directory_digest import MAX_TRACKED_NAME_COUNT, UNTRACKED_DIRECTORIES, compute_directory_digest
from sassdiff.vcs.source_trees import SourceTree

MAX_CACHED_VERSIONS = 8


class PreprocessRequest(NamedTuple):
    """A preprocessor invocation. All its paths are virtual."""

    command: tuple[str, ...]
    source: str
    cwd: str


class PreprocessedSource(Struct, frozen=True):
    digest: str
    size: int  # The size in bytes.
    tree_digests: dict[str, str | None]  # The digest of each input in the tree, by virtual path.
    input_files: InputFiles
    external_paths: tuple[str, ...]  # The other inputs, unresolved, so that a retargeted symlink is detected.
    tracked_directories: tuple[str, ...]
    external_digest: str  # The digest of `external_paths` and `tracked_directories`. Empty if reuse is not allowed.


class _PreprocessorOutput(NamedTuple):
    text: bytes
    dependencies: list[str]
    banner: host_compiler.Banner


def preprocess_source(
    side: Side, request: PreprocessRequest, env: dict[str, str], force: bool = False
) -> PreprocessedSource:
    """Return the result of `request`, from the cache if it is still valid.

    `force` always runs the preprocessor, and is for a source whose contents have been evicted from the cache.
    """
    variable_values = [side.tree.virtualize_paths(env.get(name, "")) for name in host_compiler.ENVIRONMENT_VARIABLES]
    key = compute_key(
        "preprocess",
        get_code_version(),
        request,
        variable_values,
        get_stat_signature(request.command[0]),
        side.tree.directory_digest,
    )
    if force:
        return _preprocess_and_cache(side, request, env, key)
    # Units that assemble the same PTX for different architectures share its preprocessed source.
    return side.session.memoize(
        (side, key, tuple(env.items())),
        lambda: _find_valid_entry(side, key, request.source) or _preprocess_and_cache(side, request, env, key),
    )


def _find_valid_entry(side: Side, key: str, source: str) -> PreprocessedSource | None:
    if side.session.options.no_cache:
        return None
    reasons = []
    for entry in side.session.cache.get_record(key, list[PreprocessedSource]) or []:
        if not (reason := _find_stale_reason(entry, side)):
            return entry
        reasons.append(reason)
    reasons.append("no preprocessed source is cached for these flags and this list of files")
    log_cache_miss(f"preprocessing {strip_virtual_root(source)} in the {side.role}", reasons[0])
    return None


def _find_stale_reason(entry: PreprocessedSource, side: Side) -> str | None:
    for path, digest in entry.tree_digests.items():
        if side.tree.get_file_digest(path) != digest:
            return f"{strip_virtual_root(path)} changed"
    if compute_external_digest(side.session, entry.external_paths, entry.tracked_directories) != entry.external_digest:
        return "a header or a directory outside the repository changed"
    return None


def _preprocess_and_cache(side: Side, request: PreprocessRequest, env: dict[str, str], key: str) -> PreprocessedSource:
    cache, start_time_ns = side.session.cache, time.time_ns()
    entry = _build_cache_entry(
        side, request, side.session.scheduler.run_locally(partial(_run_preprocessor, side, request, env)), start_time_ns
    )
    if side.tree.directory_digest and entry.external_digest and _has_utf8_paths(entry):
        older_entries = [
            cached
            for cached in cache.get_record(key, list[PreprocessedSource]) or []
            if cached.tree_digests != entry.tree_digests
        ]
        cache.put_record(key, [entry, *older_entries][:MAX_CACHED_VERSIONS])
    else:
        log_cache_miss(
            f"later runs of {strip_virtual_root(request.source)}", "not all inputs of the preprocessor can be tracked"
        )
    return entry


def compute_external_digest(session: Session, files: tuple[str, ...], directories: tuple[str, ...]) -> str:
    """Return a digest of the stat signatures of the system `files` and of the file names in `directories`.

    The result is empty if a directory is too large to track.
    """
    name_digests = [
        session.memoize(("names", directory), partial(compute_directory_digest, directory, MAX_TRACKED_NAME_COUNT))
        for directory in directories
    ]
    return "" if None in name_digests else compute_key(name_digests, session.map_memoized(get_stat_signature, files))


def _run_preprocessor(side: Side, request: PreprocessRequest, env: dict[str, str]) -> _PreprocessorOutput:
    session, tree = side.session, side.tree
    with open_scratch_directory() as directory:
        command = [
            str(directory / OUTPUT_FILE_NAME) if argument == OUTPUT_FILE_NAME else tree.devirtualize_paths(argument)
            for argument in request.command
        ]
        command += ["-v", "-MD", "-MT", "unit", "-MF", str(directory / "rule")]
        result = run_command(
            command,
            cwd=tree.workspace_directory / tree.devirtualize_paths(request.cwd),
            env=env | ALLOCATOR_ENV | {"LC_ALL": "C"},
            timeout=session.options.timeout,
            check=False,
            description="The preprocessor",
        )
        banner, _, diagnostics = os.fsdecode(result.stderr).rpartition(host_compiler.END_OF_SEARCH_LIST)
        if result.returncode:
            raise BuildError(describe_failure("The preprocessor", result.returncode, os.fsencode(diagnostics)))
        if not banner or not (directory / "rule").is_file() or not (directory / OUTPUT_FILE_NAME).is_file():
            raise BuildError(
                f"{command[0]} succeeded but wrote nothing, or no list of its inputs. Run `sassdiff doctor`."
            )
        dependencies = host_compiler.parse_prerequisites((directory / "rule").read_bytes())
        return _PreprocessorOutput(
            _virtualize_workspace_path((directory / OUTPUT_FILE_NAME).read_bytes(), tree),
            dependencies,
            host_compiler.parse_banner(banner),
        )


def _virtualize_workspace_path(text: bytes, tree: SourceTree) -> bytes:
    """Replace the workspace directory of `tree` in `text`, whether literal or escaped, by its virtual path."""
    workspace = os.fsencode(tree.workspace_directory)
    escaped = re.sub(rb'(["\\])', rb"\\\1", workspace)
    octal_escaped = re.sub(rb"[^ -~]", lambda match: b"\\%03o" % match[0][0], escaped)  # As in clang's line markers.
    for variant in dict.fromkeys((workspace, escaped, octal_escaped)):
        text = text.replace(variant, VIRTUAL_WORKSPACE.encode())
    return text


def _build_cache_entry(
    side: Side, request: PreprocessRequest, output: _PreprocessorOutput, start_time_ns: int
) -> PreprocessedSource:
    session, tree = side.session, side.tree
    cwd = tree.devirtualize_paths(request.cwd)
    files, search_directories, missing_directories = (
        [os.path.join(cwd, path) for path in paths]
        for paths in (output.dependencies, output.banner.search_directories, output.banner.missing_directories)
    )
    input_files = classify_input_files(side, files, search_directories + missing_directories)
    tree_files = {path for path in files if path.startswith(f"{tree.workspace_directory}/")}
    tree_digests = {
        path: tree.get_file_digest(path)
        for path in sorted({*map(tree.virtualize_paths, tree_files), *_find_pragma_once_duplicates(tree, input_files)})
    }
    external_paths = (*(path for path in files if path not in tree_files), *output.banner.programs)
    tracked_directories = _remove_nested_directories(
        {*input_files.search_directories, *map(os.path.dirname, input_files.external)}
    )
    entry = PreprocessedSource(
        session.cache.put_blob(output.text),
        len(output.text),
        tree_digests,
        input_files,
        external_paths,
        tracked_directories,
        "",
    )
    has_all_dependencies = host_compiler.reports_all_dependencies(request.command, request.source)
    if (
        has_all_dependencies
        and _can_track_files(entry, request, session, start_time_ns)
        and _can_track_directories(output.banner, search_directories, missing_directories, tree)
    ):
        return msgspec.structs.replace(
            entry, external_digest=compute_external_digest(session, external_paths, tracked_directories)
        )
    return entry


def _can_track_files(
    entry: PreprocessedSource, request: PreprocessRequest, session: Session, start_time_ns: int
) -> bool:
    signatures = session.map_memoized(get_stat_signature, entry.external_paths)
    return (
        # A path that does not exist was parsed incorrectly, so the actual file is not tracked.
        request.source in map(os.path.normpath, [*entry.tree_digests, *entry.external_paths])
        and None not in entry.tree_digests.values()
        and None not in signatures
        # If a file changed during preprocessing, its signature does not correspond to the output.
        and max(map(get_ctime_ns, signatures), default=0) < start_time_ns
    )


def _can_track_directories(
    banner: host_compiler.Banner, search_directories: list[str], missing_directories: list[str], tree: SourceTree
) -> bool:
    return (
        not banner.has_config_file
        and all(map(os.path.isdir, search_directories))
        and all(
            UNTRACKED_DIRECTORIES.isdisjoint(tree.virtualize_paths(path).split("/"))
            for path in search_directories + missing_directories
        )
    )


def _find_pragma_once_duplicates(tree: SourceTree, input_files: InputFiles) -> list[str]:
    """Return the virtual paths of the exact copies in `tree` of each `#pragma once` header in `input_files`.

    GCC skips such a copy and does not list it as a dependency, but would include it after an edit.
    """
    duplicated = [path for path in input_files.in_tree if path in tree.duplicates and (tree.root / path).is_file()]
    headers = [path for path in duplicated if re.search(rb"pragma\s+once", (tree.root / path).read_bytes())]
    return [f"{VIRTUAL_ROOT}/{duplicate}" for path in headers for duplicate in tree.duplicates[path]]


def _remove_nested_directories(directories: set[str]) -> tuple[str, ...]:
    """Return the `directories` that are not inside another one."""
    roots: list[str] = []
    for directory in sorted(directories, key=lambda path: path + "/"):
        if not roots or not directory.startswith(roots[-1] + "/"):
            roots.append(directory)
    return tuple(roots)


def _has_utf8_paths(entry: PreprocessedSource) -> bool:
    """Return whether the file paths in `entry` are valid UTF-8, which is required to serialize them as JSON."""
    return not re.search(
        "[\ud800-\udfff]", "".join([*entry.tree_digests, *entry.external_paths, *entry.input_files.external])
    )
