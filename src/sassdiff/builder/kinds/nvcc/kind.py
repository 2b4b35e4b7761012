"""Plans the jobs of the `nvcc` target kind, and of source files that have no configured target."""

import os
import re
from pathlib import Path

from sassdiff.builder.arguments import FLAG_VARIABLES, split_flags
from sassdiff.builder.flags import resolve_flag_paths, select_codegen_flags
from sassdiff.builder.hermeticity import IDIRAFTER_ROOT_FLAG
from sassdiff.builder.jobs import Job
from sassdiff.builder.kinds.nvcc.gencodes import parse_architectures
from sassdiff.builder.kinds.nvcc.job import NvccJob
from sassdiff.builder.kinds.nvcc.stale_inputs import LaterChanges
from sassdiff.builder.kinds.protocol import Kind
from sassdiff.builder.sides import Side
from sassdiff.model.config import NvccSpec, NvrtcSpec
from sassdiff.model.errors import SassdiffError
from sassdiff.model.patterns import match_path


class NvccKind(Kind[NvccSpec]):
    def plan_jobs(self, side: Side) -> list[Job]:
        flags, archs, variant = self._get_flags(side), side.get_requested_archs(self.spec), self.spec.name or ""
        sources = find_matching_sources(self.spec, side)
        return [job for source in sources for job in plan_nvcc_jobs(side, source, flags, archs, variant)]

    def validate_file_patterns(self, sides: list[Side], jobs: list[Job]) -> None:
        validate_source_patterns(self.spec.sources, sides)

    def _get_flags(self, side: Side) -> list[str]:
        return side.resolve_flags(self.spec.flags)


class UnconfiguredKind(NvccKind):
    def plan_jobs(self, side: Side) -> list[Job]:
        jobs = super().plan_jobs(side)
        for job in jobs:
            job.has_guessed_flags = not side.has_user_flags
        return jobs

    def _get_flags(self, side: Side) -> list[str]:
        flags = super()._get_flags(side)
        return flags + _get_default_include_flags(side, flags)


def validate_source_patterns(patterns: tuple[str, ...], sides: list[Side]) -> None:
    """Raise SassdiffError if one of `patterns` matches no file on any of `sides`."""
    for pattern in patterns:
        if not any(side.tree.find_matching_files(pattern) for side in sides):
            raise SassdiffError(f"sources = '{pattern}' matches no file. Paths start at the repository's root.")


def _get_default_include_flags(side: Side, flags: list[str]) -> list[str]:
    """Return the include flags to append to the user's `flags`.

    The tree's root is searched after the system directories, since it contains files such as `version`.
    """
    root, environment = side.tree.root, side.get_environment()
    variable_values = [environment.get(name, "") for name in ("CPATH", *FLAG_VARIABLES)]
    candidate_paths = [
        re.sub(r"^-(I|iquote)", "", token)
        for argument in flags + variable_values
        for token in (argument, *re.split("[ ,:=]", argument))
    ]
    # GCC would move a directory that is both a user and a system include directory to the end of the search path.
    includes_root = any(
        path and os.path.normpath(root / side.tree.remap_paths(path)) == str(root) for path in candidate_paths
    )
    return [f"-I{root}/include"] if includes_root else [f"-I{root}/include", IDIRAFTER_ROOT_FLAG]


def find_matching_sources(spec: NvccSpec | NvrtcSpec, side: Side) -> list[str]:
    sources = set()
    for pattern in spec.sources:
        # A pattern that matches a directory selects the CUDA files in it.
        sources |= {
            path
            for path in side.tree.find_matching_files(pattern)
            if path.endswith(".cu") or not match_path(pattern, os.path.dirname(path))
        }
    return sorted(path for path in sources if not any(match_path(pattern, path) for pattern in spec.exclude))


def plan_nvcc_jobs(
    side: Side,
    source: str,
    flags: list[str],
    archs: tuple[str, ...],
    variant: str = "",
    cwd: Path | None = None,
    env: dict[str, str] | None = None,
    later_changes: LaterChanges | None = None,
) -> list[Job]:
    """Return a job that compiles `source` for each architecture.

    The architectures are `archs` if it is not empty, else those in `flags`, else the defaults of `side`.
    """
    environment = side.get_environment(env)
    prepended, appended = (
        resolve_flag_paths(split_flags(environment.pop(name, "")), side.tree) for name in FLAG_VARIABLES
    )
    arguments = [*prepended, *flags, *appended]

    def get_supported_archs() -> tuple[str, ...]:
        return side.toolkit.supported_archs

    architectures = parse_architectures(arguments, get_supported_archs)
    if archs or not architectures.gencodes:
        archs = archs or side.get_default_archs()
        architectures = architectures.add_requested_archs(archs, get_supported_archs)
    flags = select_codegen_flags(arguments)
    if architectures.uses_lto:
        flags.append("-dlto")
    return [
        NvccJob(
            side=side,
            source=source,
            arch=arch,
            variant=variant,
            flags=flags,
            architectures=architectures,
            cwd=cwd or side.tree.root,
            env=environment,
            later_changes=later_changes,
        )
        for arch in architectures.select_unit_archs(archs, get_supported_archs)
    ]
