"""Detects that the inputs of a recorded compilation changed after the build called nvcc."""

import os
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from sassdiff.builder.sides import Side
from sassdiff.runtime.cache import get_ctime_ns, get_stat_signature


@dataclass(frozen=True)
class LaterChanges:
    """The differences between the tree at one nvcc call and the tree at the end of the build. Paths are absolute."""

    call_time_ns: int
    end_time_ns: int
    modified: frozenset[str]
    created: frozenset[str]
    deleted: frozenset[str]
    retargeted_symlinks: frozenset[str]


def find_stale_input(
    changes: LaterChanges, side: Side, tree_files: Iterable[str], external_files: Iterable[str], flags: list[str]
) -> str | None:
    """Return a path whose change may have affected a compilation with `flags`, or None if there is none.

    `tree_files` and `external_files` are the files that the compilation reads now.
    """
    read_paths = {path for file in tree_files for path in (os.path.normpath(file), os.path.realpath(file))}
    external_files = list(external_files)
    read_names = set(map(os.path.basename, (*read_paths, *external_files)))
    traversed = read_paths | {str(parent) for path in read_paths for parent in Path(path).parents}
    option_files = {path for path in changes.modified if any(flag.endswith(_get_flag_suffixes(path)) for flag in flags)}
    candidates = (
        *(traversed & (changes.modified | changes.created)),
        *changes.retargeted_symlinks,
        *option_files,
        # A deleted file may have shadowed a file that is read now.
        *(path for path in changes.deleted if os.path.basename(path) in read_names),
        *_find_probed_paths(changes.created | changes.deleted, read_paths),
        # The build of another target may run in the same tree afterwards.
        *(path for path in read_paths if get_ctime_ns(get_stat_signature(path)) > changes.end_time_ns),
        *_find_rewritten_system_files(external_files, changes.call_time_ns, side),
    )
    return min(candidates, default=None)


def _get_flag_suffixes(path: str) -> tuple[str, ...]:
    """Return the possible suffixes of a flag that names the file at `path`."""
    return tuple(separator + os.path.basename(path) for separator in "=@,/")


def _find_probed_paths(paths: frozenset[str], read_paths: set[str]) -> list[str]:
    """Return the `paths` that `__has_include` may test in one of `read_paths`.

    The preprocessor does not list such files as dependencies.
    """
    if not paths:
        return []
    texts = [
        text for path in read_paths if os.path.isfile(path) and b"__has_include" in (text := Path(path).read_bytes())
    ]
    quoted_names = {path: [os.fsencode(os.path.basename(path)) + end for end in (b'"', b">")] for path in paths}
    return [path for path, names in quoted_names.items() if any(name in text for name in names for text in texts)]


def _find_rewritten_system_files(paths: list[str], call_time_ns: int, side: Side) -> list[str]:
    toolkit_directory = f"{side.session.cache.root}/toolkits/"  # sassdiff installs missing components there.
    signatures = side.session.map_memoized(get_stat_signature, paths)
    return [
        path
        for path, signature in zip(paths, signatures, strict=True)
        if get_ctime_ns(signature) > call_time_ns and not path.startswith(toolkit_directory)
    ]
