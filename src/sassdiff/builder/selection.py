"""Implements --target: selects known targets, and creates new ones for the files that it names."""

from collections.abc import Iterable
from dataclasses import dataclass, replace

from sassdiff.builder.jobs import Batch, Job
from sassdiff.builder.kinds import create_kind, detect_spec_for_file
from sassdiff.builder.sides import Side
from sassdiff.builder.target_patterns import TargetPattern, get_root_relative_path, inject_probes
from sassdiff.model.arch import ANY_ARCH
from sassdiff.model.errors import SassdiffError, format_suggestion


@dataclass(frozen=True)
class Selection:
    patterns: tuple[TargetPattern, ...]
    like: TargetPattern | None

    def matches_job(self, job: Job) -> bool:
        return not self.patterns or any(pattern.matches_job(job) for pattern in self.patterns)

    def select_jobs(self, sides: list[Side], known_jobs: list[list[Job]]) -> list[list[Job]]:
        """Return the jobs that the patterns select. `known_jobs` and the result have one list for each of `sides`."""
        if not self.patterns:
            return known_jobs
        failed_jobs = [[job for job in jobs if job.arch == ANY_ARCH] for jobs in known_jobs]
        selected_jobs = [list(jobs) for jobs in failed_jobs]
        for pattern in self.patterns:
            self._add_matching_jobs(pattern, sides, known_jobs, selected_jobs, may_name_files=not any(failed_jobs))
        return selected_jobs

    def _add_matching_jobs(
        self,
        pattern: TargetPattern,
        sides: list[Side],
        known_jobs: list[list[Job]],
        selected_jobs: list[list[Job]],
        may_name_files: bool,
    ) -> None:
        """Add the jobs that `pattern` selects to `selected_jobs`.

        `may_name_files` is false after a planning failure, because a file may belong to the target that failed.
        """
        if not pattern.probes and not _matches_any_job(pattern, known_jobs):
            pattern = _resolve_against_cwd_or_root(pattern, sides)
        names_files = may_name_files and not _matches_any_job(pattern, known_jobs)
        for side, side_known, side_selected in zip(sides, known_jobs, selected_jobs, strict=True):
            files = _find_source_files(side, pattern.relative_path) if names_files else []
            side_selected += self._collect_additional_jobs(pattern, side, files, side_known, side_selected)
        if may_name_files and not _matches_any_job(pattern, selected_jobs):
            raise _create_no_match_error(pattern, known_jobs)

    def _collect_additional_jobs(
        self, pattern: TargetPattern, side: Side, files: list[str], known_jobs: list[Job], selected_jobs: list[Job]
    ) -> list[Job]:
        matching_jobs = list(filter(pattern.matches_job, known_jobs))
        probes = pattern.probes if self.like else _select_sources_without_job(matching_jobs, pattern.probes)
        new_sources = dict.fromkeys([*files, *probes])
        jobs = [job for job in matching_jobs if job.source not in new_sources and job not in selected_jobs]
        for source in _select_sources_without_job(selected_jobs, new_sources):
            jobs += self._create_jobs(side, source, known_jobs)
        return jobs

    def _create_jobs(self, side: Side, source: str, known_jobs: list[Job]) -> list[Job]:
        if not self.like:
            planned = create_kind(detect_spec_for_file(side, source)).plan_jobs(side)
            return planned.run_build() if isinstance(planned, Batch) else planned
        template_jobs = [job for job in known_jobs if self.like.matches_job(job) and job.source != source]
        if len({(job.source, job.variant) for job in template_jobs}) != 1:
            raise SassdiffError(
                f"--like '{self.like.raw_value}' must match one target of the {side.role}. See `sassdiff targets`."
            )
        return [replace(job, source=source) for job in template_jobs]


def create_selection(sides: list[Side], with_probes: bool = True) -> Selection:
    options = sides[0].session.options
    if options.like and not options.targets:
        raise SassdiffError("--like gives flags to a file that --target names. Add --target FILE.")
    like = TargetPattern(options.like, get_root_relative_path(sides[0], options.like)) if options.like else None
    patterns = (
        TargetPattern(
            raw_value,
            get_root_relative_path(sides[0], raw_value),
            inject_probes(sides, raw_value) if with_probes else (),
        )
        for raw_value in options.targets
    )
    return Selection(tuple(patterns), like)


def _matches_any_job(pattern: TargetPattern, jobs_by_side: list[list[Job]]) -> bool:
    return any(pattern.matches_job(job) for jobs in jobs_by_side for job in jobs)


def _select_sources_without_job(jobs: list[Job], sources: Iterable[str]) -> list[str]:
    job_sources = {job.source for job in jobs}
    return [source for source in sources if source not in job_sources]


def _create_no_match_error(pattern: TargetPattern, known_jobs: list[list[Job]]) -> SassdiffError:
    names = {name for jobs in known_jobs for job in jobs for name in (job.source, job.variant) if name}
    hint = format_suggestion(pattern.raw_value, names) if names else "Name a .cu or .py file."
    return SassdiffError(f"--target '{pattern.raw_value}' matches no target and no file. {hint}")


def _resolve_against_cwd_or_root(pattern: TargetPattern, sides: list[Side]) -> TargetPattern:
    """Return `pattern`, interpreted relative to the root if it matches no file relative to the working directory.

    Reports name targets relative to the root, so such a name must also work in a subdirectory.
    """
    if any(_find_source_files(side, pattern.relative_path) for side in sides):
        return pattern
    return replace(pattern, relative_path=pattern.raw_value)


def _find_source_files(side: Side, pattern: str) -> list[str]:
    return [
        path
        for path in side.tree.find_matching_files(pattern)
        if path == pattern or path.endswith((".cu", ".py") if pattern.endswith(".py") else ".cu")
    ]
