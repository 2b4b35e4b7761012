"""Defines a --target pattern, and injects the probe files that it names into both trees."""

import glob
import os
from dataclasses import dataclass
from pathlib import Path

from sassdiff.builder.jobs import Job
from sassdiff.builder.sides import Side
from sassdiff.model.errors import SassdiffError
from sassdiff.model.patterns import match_any_name, match_path

PROBE_DIRECTORY = ".probes"
_PROBE_SUFFIXES = (".cu", ".py", ".cuh", ".cpp")


@dataclass(frozen=True)
class TargetPattern:
    raw_value: str
    relative_path: str  # The pattern as a path relative to the root of the repository.
    probes: tuple[str, ...] = ()

    def matches_job(self, job: Job) -> bool:
        source = job.source.removeprefix("../")
        matches_path = any(match_path(pattern, source) for pattern in (self.relative_path, *self.probes))
        return matches_path or match_any_name(self.raw_value, [job.variant, f"{source} [{job.variant}]"])


def get_root_relative_path(side: Side, raw_path: str) -> str:
    """Return `raw_path`, which starts at the working directory, relative to the root of the repository."""
    path = side.session.cwd / os.path.expanduser(raw_path)
    return os.path.relpath(path.parent.resolve() / path.name, side.tree.repository.root)


def inject_probes(sides: list[Side], raw_pattern: str) -> tuple[str, ...]:
    """Copy the probes that match `raw_pattern` into the trees of `sides`, and return their paths there.

    A probe is a file that neither commit has. The same copy is compiled against the headers of each side.
    """
    probes = []
    for file in _find_probe_candidates(sides[0], raw_pattern):
        path = get_root_relative_path(sides[0], str(file))
        if any(path in side.tree.committed_paths for side in sides):
            continue
        if path.startswith("../"):
            path = f"{PROBE_DIRECTORY}/{file.name}"
            if sides[0].tree.injected_files.get(path, file) != file:
                raise SassdiffError(f"Two probes are named {file.name}. Rename one.")
        for side in sides:
            side.tree.inject_file(file, path)
        probes.append(path)
    return tuple(probes)


def _find_probe_candidates(side: Side, raw_pattern: str) -> list[Path]:
    cwd, pattern = side.session.cwd, os.path.expanduser(raw_pattern)
    if (cwd / pattern).exists():
        matches = [cwd / pattern]
    else:
        glob_matches = (cwd / path for path in sorted(glob.glob(pattern, root_dir=cwd, recursive=True)))
        matches = [
            file
            for file in glob_matches
            if file.suffix == Path(raw_pattern).suffix and not _is_ignored_by_git(side, file)
        ]
    return [file for file in matches if file.is_file() and file.suffix in _PROBE_SUFFIXES]


def _is_ignored_by_git(side: Side, file: Path) -> bool:
    path = get_root_relative_path(side, str(file))
    if path.startswith("../") or path in side.tree.committed_paths:
        return False
    return bool(side.tree.repository.query_git("check-ignore", "--", path))
