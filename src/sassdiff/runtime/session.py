"""Holds the state that all steps of one run share: the options, the cache, the scheduler and the progress sink."""

from collections.abc import Callable, Hashable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from threading import Lock
from typing import Any, cast

from sassdiff.model.errors import SassdiffError
from sassdiff.model.options import Options
from sassdiff.runtime.cache import (
    CACHE_SUBDIRECTORIES,
    Cache,
    get_cache_directory,
    get_max_cache_bytes,
    write_file_atomically,
)
from sassdiff.runtime.processes import open_scratch_directory
from sassdiff.runtime.scheduler import Scheduler, open_scheduler


class Progress:
    """Receives the progress events of a run. This base class ignores them."""

    def begin(self, activity: str, steps: int) -> None:
        pass

    def advance(self, finished: str) -> None:
        pass

    def note(self, message: str) -> None:
        pass


@dataclass(frozen=True)
class Session:
    options: Options
    cwd: Path
    scratch_directory: Path
    cache: Cache
    scheduler: Scheduler
    progress: Progress
    _memo: dict[Hashable, Any] = field(default_factory=dict)
    _locks: dict[Hashable, Lock] = field(default_factory=dict)

    def memoize[T](self, key: Hashable, compute: Callable[[], T]) -> T:
        """Return the result of `compute`, which runs once per session for `key`, on the first thread that needs it."""
        if key not in self._memo:
            with self._locks.setdefault(key, Lock()):
                if key not in self._memo:
                    self._memo[key] = compute()
        return cast(T, self._memo[key])

    def map_memoized[T](self, function: Callable[[str], T], paths: Iterable[str]) -> list[T]:
        """Return `function(path)` for each of `paths`, memoized for the session.

        One thread at a time processes all of its paths, because switching threads at each call is far slower.
        """
        results: dict[str, T] = self.memoize(function, dict)
        with self._locks[function]:
            return [results[path] if path in results else results.setdefault(path, function(path)) for path in paths]


@contextmanager
def open_session(options: Options, progress: Progress | None = None) -> Iterator[Session]:
    progress = progress or Progress()
    max_cache_bytes = get_max_cache_bytes()
    for name, value in (("--jobs", options.jobs), ("--timeout", options.timeout)):
        if value is not None and not value > 0:
            raise SassdiffError(f"{name} is {value}. Give a number above zero.")
    with open_scratch_directory() as scratch_directory, open_scheduler(options.jobs, options.scheduler) as scheduler:
        cache = Cache(
            scratch_directory
            if options.no_cache
            else _prepare_cache_directory(get_cache_directory(), scratch_directory, progress)
        )
        try:
            yield Session(options, Path(options.cwd).resolve(), scratch_directory, cache, scheduler, progress)
        finally:
            if cache.has_new_entries and cache.root != scratch_directory:
                cache.evict_entries(max_cache_bytes)


def _prepare_cache_directory(directory: Path, fallback: Path, progress: Progress) -> Path:
    """Create the subdirectories of the cache in `directory` and return it, or `fallback` if it is not writable."""
    try:
        for subdirectory in CACHE_SUBDIRECTORIES:
            # GitLab needs the cache inside the checkout, where it must not count as the user's untracked files.
            write_file_atomically(directory / subdirectory / ".gitignore", b"*\n")
    except OSError as error:
        progress.note(f"Running without the cache: {directory}: {error.strerror}. SASSDIFF_CACHE_DIR moves it.")
        return fallback
    return directory
