"""Hashes what a header search can observe in a directory: the file names and the targets of symbolic links."""

import os
from functools import cache
from pathlib import Path

from sassdiff.runtime.cache import compute_digest

MAX_TRACKED_NAME_COUNT = 200_000  # Listing a directory with more names costs more than preprocessing.
UNTRACKED_DIRECTORIES = frozenset({".git", "CMakeFiles", ".cmake", "__pycache__"})
"""The file names in these change between runs, so a search path inside one is never assumed to be unchanged."""


def compute_directory_digest(directory: str | Path, max_name_count: int | None = None) -> str | None:
    """Return a digest of the file names and symbolic link targets under `directory`.

    Return None if there are more than `max_name_count` names, or if a directory cannot be listed.
    """
    root = os.path.realpath(directory)
    names: list[str] = []
    visited = {root}
    pending = [root] if os.path.isdir(root) else []
    while pending:
        parent = pending.pop()
        try:
            entries = sorted(os.scandir(parent), key=lambda entry: entry.name)
        except OSError:
            return None
        names.append(_relativize_path(parent, root) + "/")
        for entry in entries:
            if entry.name in UNTRACKED_DIRECTORIES:
                continue
            real_path = entry.path
            names.append(entry.name)
            if entry.is_symlink():
                real_path = os.path.realpath(real_path)
                names.append(f"/-> {_relativize_path(real_path, root)} {os.path.exists(real_path)}")
            if _is_directory(entry) and real_path not in visited:
                visited.add(real_path)
                pending.append(real_path)
        if max_name_count and len(names) > max_name_count:
            return None
    return compute_digest(os.fsencode("\0".join(names)))


def _is_directory(entry: os.DirEntry[str]) -> bool:
    # `entry.is_dir()` raises an error on a cycle of symbolic links.
    return os.path.isdir(entry.path) if entry.is_symlink() else entry.is_dir()


def _relativize_path(path: str, root: str) -> str:
    return "." + path[len(root) :] if f"{path}/".startswith(f"{root}/") else path


class RealPathResolver:
    """An `os.path.realpath` that caches directories, for the thousands of headers that are in a few of them."""

    def __init__(self) -> None:
        self._resolve_directory = cache(os.path.realpath)

    def __call__(self, path: str) -> str:
        directory, name = os.path.split(path)
        if name in ("", ".", "..") or os.path.islink(path):
            return os.path.realpath(path)
        return os.path.join(self._resolve_directory(directory), name)
