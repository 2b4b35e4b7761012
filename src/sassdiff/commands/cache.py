"""Measures and clears the cache."""

import os
import shutil
from contextlib import suppress

from sassdiff.runtime.cache import CACHE_SUBDIRECTORIES, get_cache_directory
from sassdiff.vcs.source_trees import remove_idle_trees


def measure_cache_sizes() -> dict[str, int]:
    """Return the size in bytes of each subdirectory of the cache."""
    sizes = dict.fromkeys(CACHE_SUBDIRECTORIES, 0)
    for subdirectory in sizes:
        for directory, _, file_names in os.walk(get_cache_directory() / subdirectory):
            for name in set(file_names) - {".gitignore"}:
                with suppress(OSError):
                    sizes[subdirectory] += os.lstat(os.path.join(directory, name)).st_size
    return sizes


def clear_cache() -> None:
    """Remove the contents of the cache, except the source trees that a run is using.

    Only the subdirectories that sassdiff creates are affected, because the cache directory may be shared.
    """
    remove_idle_trees(get_cache_directory() / "trees", 0)
    for subdirectory in CACHE_SUBDIRECTORIES.keys() - {"trees"}:
        with suppress(FileNotFoundError):
            shutil.rmtree(get_cache_directory() / subdirectory)
