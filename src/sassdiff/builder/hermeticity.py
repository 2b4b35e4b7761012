"""Checks that each side read its own source tree, and finds the changed files that no job read."""

import os
import shlex
from pathlib import Path, PurePath

from sassdiff.builder.arguments import INCLUDE_DIRECTORY, get_option_values
from sassdiff.builder.include_directories import suggest_include_directories
from sassdiff.builder.jobs import InputFiles, Job
from sassdiff.builder.sides import Side
from sassdiff.model.errors import BuildError
from sassdiff.model.paths import VIRTUAL_ROOT
from sassdiff.vcs.directory_digest import RealPathResolver

SOURCE_SUFFIXES = (
    ".cu",
    ".cuh",
    ".h",
    ".hh",
    ".hpp",
    ".hxx",
    ".inl",
    ".inc",
    ".ipp",
    ".tpp",
    ".tcc",
    ".c",
    ".cc",
    ".cpp",
    ".cxx",
)
_MIN_COPY_SIMILARITY = 0.5
IDIRAFTER_ROOT_FLAG = f"-Xcompiler=-idirafter,{VIRTUAL_ROOT}"


def is_source_file(path: str) -> bool:
    return path.endswith(SOURCE_SUFFIXES)


def classify_input_files(side: Side, paths: list[str], search_directories: list[str]) -> InputFiles:
    root, workspace = f"{side.tree.root}/", f"{side.tree.workspace_directory}/"
    workspace_paths = {path for path in paths if path.startswith(workspace)}
    real_paths = {
        *side.session.map_memoized(
            side.session.memoize(RealPathResolver, RealPathResolver), set(paths) - workspace_paths
        ),
        *side.tree.resolve_real_paths(workspace_paths),
    }
    return InputFiles(
        frozenset(path[len(root) :] for path in {*real_paths, *map(os.path.normpath, paths)} if path.startswith(root)),
        tuple(sorted(path for path in real_paths if not path.startswith(workspace))),
        tuple(
            directory
            for directory in map(os.path.realpath, search_directories)
            if not f"{directory}/".startswith(workspace)
        ),
    )


def validate_hermeticity(job: Job, changed_paths: list[str]) -> None:
    """Raise a BuildError if `job` read from outside its tree a file that it should have read from inside."""
    if input_files := job.get_input_files():
        _reject_user_checkout_reads(job, input_files)
        _reject_shadowed_files(job, input_files, changed_paths)


def _reject_user_checkout_reads(job: Job, input_files: InputFiles) -> None:
    tree = job.side.tree
    # In a linked worktree, editable installs and absolute paths often point to the main worktree.
    roots = [f"{root}/" for root in {tree.repository.root, tree.repository.main_worktree_root}]
    if checkout_paths := tuple(
        path[len(root) :] for root in roots for path in input_files.external if path.startswith(root)
    ):
        for path in job.side.session.memoize(
            ("tracked", checkout_paths), lambda: tree.repository.select_tracked_paths(list(checkout_paths))
        ):
            raise BuildError(
                f"It read {path} from your checkout, not from its own commit. Find the absolute path "
                "that points there (in an #include, a symbolic link or a variable), and make it relative."
            )


def _reject_shadowed_files(job: Job, input_files: InputFiles, changed_paths: list[str]) -> None:
    unread_paths_by_name: dict[str, list[str]] = {}
    for path in changed_paths:
        if path not in input_files.in_tree and path in job.side.tree.files:
            unread_paths_by_name.setdefault(path.rpartition("/")[2], []).append(path)
    for external_path in input_files.external if unread_paths_by_name else ():
        for path in unread_paths_by_name.get(external_path.rpartition("/")[2], ()):
            if directory := _find_shadowed_include_directory(job, input_files, path, external_path):
                hint = (
                    f'"{directory}" to `paths`'
                    if path.endswith(".py")
                    else f"{suggest_include_flags(job, directory)} to the flags"
                )
                raise BuildError(
                    f"{path} changed, but the copy at {external_path} shadows it and was read instead. Add {hint}."
                )


def suggest_include_flags(job: Job, required_directory: str) -> str:
    """Return the `-I` flags for `required_directory` and for the other in-tree headers of `job`."""
    tree = job.side.tree
    present = {os.path.relpath(path, tree.root) for path in get_option_values(job.flags, INCLUDE_DIRECTORY)}
    suggested = suggest_include_directories(tree.root, tree.files, [job.source])
    directories = dict.fromkeys(
        [*(directory for directory in suggested if directory not in present), required_directory]
    )
    return " ".join(shlex.quote(f"-I{directory}") for directory in directories)


def find_unread_sources(jobs: list[Job], changed_paths: list[str]) -> list[str]:
    """Return the sources in `changed_paths` that none of `jobs` read, or none if a job's input files are unknown."""
    read_paths: set[str] = set()
    for job in jobs:
        if (input_files := job.get_input_files()) is None:
            return []
        read_paths |= input_files.in_tree
    suffixes = (*SOURCE_SUFFIXES, *{suffix for job in jobs for suffix in job.source_suffixes})
    return [path for path in changed_paths if path not in read_paths and path.endswith(suffixes)]


def _find_shadowed_include_directory(job: Job, input_files: InputFiles, path: str, external_path: str) -> str | None:
    """Return the in-tree directory that contains `path` under the include name of `external_path`.

    Return None if `external_path` is not a copy of `path`.
    """
    for name in _find_common_include_names(job, input_files, path, external_path):
        # A project's math.h is not a copy of the system's, but its cub/config.cuh is a copy of the toolkit's.
        is_library_file = "/" in name and (
            name.endswith(".py") or not external_path.startswith(("/usr/include", "/usr/lib"))
        )
        if (
            is_library_file
            or _is_quoted_root_include(job, input_files, path, name)
            or _are_files_similar(job.side.tree.root / path, Path(external_path))
        ):
            return os.path.normpath(path[: -len(name)])
    return None


def _find_common_include_names(job: Job, input_files: InputFiles, path: str, external_path: str) -> list[str]:
    """Return the names by which both `path` and `external_path` can be included or imported, longest first."""
    names = [
        external_path[len(directory) + 1 :]
        for directory in input_files.search_directories
        if external_path.startswith(directory + "/")
    ]
    if (
        path.endswith(".py")
        and "/" in (name := _get_package_relative_path(job, path))
        and external_path.endswith(f"/{name}")
    ):
        names.append(name)  # An editable install provides it without a search path entry.
    return sorted((name for name in names if f"/{path}".endswith(f"/{name}")), key=len, reverse=True)


def _get_package_relative_path(job: Job, path: str) -> str:
    """Return `path` starting at its top-level Python package, or its base name if it is in no package."""
    packages = [
        directory for directory in PurePath(path).parents[:-1] if f"{directory}/__init__.py" in job.side.tree.files
    ]
    return os.path.relpath(path, packages[-1].parent) if packages else os.path.basename(path)


def _is_quoted_root_include(job: Job, input_files: InputFiles, path: str, name: str) -> bool:
    """Return whether a quoted include of `name` missed `path`, in the root, only because the root is searched last."""
    if path != name or IDIRAFTER_ROOT_FLAG not in job.flags:
        return False
    files = (job.side.tree.root / input_path for input_path in input_files.in_tree)
    return any(file.is_file() and b'"%s"' % os.fsencode(name) in file.read_bytes() for file in files)


def _are_files_similar(first: Path, second: Path) -> bool:
    from rapidfuzz.distance import Indel

    token_lists = [path.read_bytes().split() if path.is_file() else [] for path in (first, second)]
    return Indel.normalized_similarity(*token_lists) >= _MIN_COPY_SIMILARITY
