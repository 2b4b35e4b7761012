"""Matches paths and kernel names against glob patterns."""

from collections.abc import Iterable
from fnmatch import fnmatchcase


def match_path(pattern: str, path: str) -> bool:
    """Return whether `pattern` matches `path` or one of its parents. Only `**` matches across directories."""
    return _match_path_segments(
        [segment for segment in pattern.split("/") if segment not in ("", ".")], path.split("/")
    )


def _match_path_segments(pattern: list[str], path: list[str]) -> bool:
    if not pattern:
        return True
    if pattern[0] == "**":
        return any(_match_path_segments(pattern[1:], path[skipped_count:]) for skipped_count in range(len(path)))
    return bool(path) and match_any_name(pattern[0], path[:1]) and _match_path_segments(pattern[1:], path[1:])


def match_any_name(pattern: str, names: Iterable[str]) -> bool:
    # Test equality first, because fnmatch reads brackets in a file name or a numba signature as a character class.
    return any(pattern == name or fnmatchcase(name, pattern) for name in names)
