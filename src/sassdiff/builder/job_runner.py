"""Runs the jobs: first the cheap scans that find the unaffected units, then the builds, longest first."""

import math
import re
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial

from msgspec.structs import replace

from sassdiff.builder.hermeticity import suggest_include_flags, validate_hermeticity
from sassdiff.builder.jobs import Job, ScanResult
from sassdiff.builder.missing_components import retry_with_missing_components
from sassdiff.builder.plan import PlannedUnit
from sassdiff.builder.sides import Side
from sassdiff.model.errors import BuildError, MissingComponentError
from sassdiff.model.units import Build, Builds, BuiltUnit
from sassdiff.runtime.session import Session


class JobRunner:
    def __init__(self, session: Session, changed_paths: list[str], with_line_info: bool = False) -> None:
        self._with_line_info = with_line_info
        self._session = session
        self._changed_paths = changed_paths
        self._scans: dict[Job, ScanResult | None] = {}
        self._builds: dict[Job, Build] = {}
        self._proven_unaffected: set[PlannedUnit] = set()

    def scan_units(self, units: list[PlannedUnit]) -> None:
        if not units:
            return
        rounds = [[job for job in side_jobs if job] for side_jobs in zip(*(unit.jobs for unit in units), strict=True)]
        self._session.progress.begin("Scanning", sum(map(len, rounds)))
        # The base is scanned first, so that a head job with unchanged inputs is a cache hit. If there is a worker
        # for every job, waiting for the base gains nothing.
        if sum(map(len, rounds)) <= self._session.scheduler.worker_count:
            rounds = [[job for jobs in rounds for job in jobs]]
        for jobs in rounds:
            self._session.scheduler.map(self._scan_job, jobs)
        if not self._session.options.all:
            self._proven_unaffected.update(filter(self._is_only_reformatted, units))

    def is_unaffected(self, unit: PlannedUnit) -> bool:
        """Return whether both sides of `unit` run the same tools and options on equal contents, tokens or bitcode."""
        keys = {scan.key if job and (scan := self._scans.get(job)) else None for job in unit.jobs}
        return (len(keys) == 1 and None not in keys) or unit in self._proven_unaffected

    def is_relocatable(self, unit: PlannedUnit) -> bool:
        return any(scan.is_relocatable for job in unit.present_jobs if (scan := self._scans.get(job)))

    def needs_compilation(self, units: list[PlannedUnit]) -> bool:
        return any(self._get_cost(job) for unit in units for job in unit.present_jobs)

    def has_failed(self, unit: PlannedUnit) -> bool:
        return self.get_built_units([unit])[0].failed

    def has_failed_in_base(self, unit: PlannedUnit) -> bool:
        job = unit.jobs[0]
        return job is not None and job in self._builds and self._builds[job].error is not None

    def build_units(self, units: list[PlannedUnit], may_skip: Callable[[PlannedUnit], bool] = lambda _: False) -> None:
        """Build `units`. If `may_skip` allows it, a unit with equal front-end outputs is marked unaffected instead."""
        jobs = sorted((job for unit in units for job in self._get_unbuilt_jobs(unit)), key=self._get_cost, reverse=True)
        if not jobs:
            return
        self._session.progress.begin("Compiling", len(jobs))
        should_share_prefix = self._has_more_jobs_than_workers(jobs)
        longest_first = sorted(units, key=lambda unit: sum(map(self._get_cost, unit.present_jobs)), reverse=True)
        self._session.scheduler.map(
            lambda unit: self._build_unit(unit, should_share_prefix, may_skip(unit)), longest_first
        )

    def is_cacheable(self, unit: PlannedUnit) -> bool:
        return all(self._scans.get(job) for job in unit.present_jobs)

    def get_builds(self, unit: PlannedUnit) -> list[Build | None]:
        """Return the build of `unit` for each side: empty if it was not built, and None if the side lacks the unit."""
        return _validate_configured_kernels([self._builds.get(job, Build()) if job else None for job in unit.jobs])

    def get_built_units(self, units: list[PlannedUnit]) -> list[BuiltUnit]:
        results = []
        for unit in units:
            base, head = self.get_builds(unit)
            was_built = any(job in self._builds for job in unit.present_jobs)
            results.append(BuiltUnit(unit.target, unit.arch, base, head, unaffected=not was_built))
        return results

    def _differs_only_in_contents(self, unit: PlannedUnit) -> bool:
        scans = [scan for job in unit.present_jobs if (scan := self._scans.get(job))]
        return len(scans) == 2 and scans[0].key != scans[1].key and scans[0].settings_key == scans[1].settings_key

    def _is_only_reformatted(self, unit: PlannedUnit) -> bool:
        if not self._differs_only_in_contents(unit):
            return False
        base, head = unit.present_jobs
        return bool(self._try_run_step(head, partial(head.has_same_tokens, base)))

    def _get_cost(self, job: Job) -> float:
        return scan.cost if (scan := self._scans.get(job)) else math.inf

    def _has_more_jobs_than_workers(self, jobs: list[Job]) -> bool:
        """Return whether the run is local, and the uncached `jobs` outnumber the workers.

        Only then is it faster for a unit's sides to share compilation, because they then run in sequence on one core.
        """
        is_local = self._session.options.scheduler is None
        return is_local and sum(1 for job in jobs if self._get_cost(job)) > self._session.scheduler.worker_count

    def _scan_job(self, job: Job) -> None:
        self._scans[job] = self._try_run_step(job, job.scan_inputs)
        self._session.progress.advance("")

    def _get_unbuilt_jobs(self, unit: PlannedUnit) -> list[Job]:
        return [job for job in unit.present_jobs if job not in self._builds]

    def _build_unit(self, unit: PlannedUnit, should_share_prefix: bool, may_skip: bool) -> None:
        start_time, jobs = time.monotonic(), self._get_unbuilt_jobs(unit)
        if len(jobs) == 2 and should_share_prefix and all(map(self._get_cost, jobs)):
            with suppress(BuildError):  # Each job reports its own error later.
                jobs[0].compile_common_prefix(jobs[1])
        if len(jobs) == 2 and may_skip and self._has_equal_front_end_outputs(unit):
            self._proven_unaffected.add(unit)
            for job in jobs:
                self._report_progress(job, "unaffected")
        else:
            self._session.scheduler.map(partial(self._build_job, start_time), jobs)

    def _has_equal_front_end_outputs(self, unit: PlannedUnit) -> bool:
        if not self._differs_only_in_contents(unit):
            return False
        base_key, head_key = self._session.scheduler.map(self._compute_front_end_key, unit.present_jobs)
        return base_key is not None and base_key == head_key

    def _compute_front_end_key(self, job: Job) -> str | None:
        return self._try_run_step(job, job.compute_front_end_key)

    def _build_job(self, start_time: float, job: Job) -> None:
        step = job.build_with_line_info if self._with_line_info else job.build_unit
        if job not in self._builds and (build := self._try_run_step(job, step)):
            self._builds[job] = build
        self._report_progress(job, "failed" if self._builds[job].error else f"{time.monotonic() - start_time:.1f} s")

    def _report_progress(self, job: Job, outcome: str) -> None:
        self._session.progress.advance(f"{job.source} {job.arch} ({job.side.role}, {outcome})")

    def _try_run_step[T](self, job: Job, step: Callable[[], T]) -> T | None:
        """Return the result of `step`. On a BuildError, record it as the build of `job`, and return None."""
        validated_inputs = job.get_input_files()
        try:
            result = retry_with_missing_components(job.side, step)
            if job.get_input_files() is not validated_inputs:
                validate_hermeticity(job, self._changed_paths)
        except BuildError as error:
            self._builds[job] = Build(flags=job.format_flags(), error=_describe_build_error(job, error))
            return None
        return result


def build_revision(side: Side, units: list[PlannedUnit]) -> Builds:
    """Build `units` for the single revision of `side`, without a second side to compare with."""
    # Any header may differ from that of a later revision, so none may be shadowed.
    runner = JobRunner(side.session, list(side.tree.files))
    runner.scan_units(units)
    runner.build_units(units)
    return {(unit.target, unit.arch): build for unit in units for build in runner.get_builds(unit) if build}


def _validate_configured_kernels(builds: list[Build | None]) -> list[Build | None]:
    """Return `builds`, with an error set if a configured kernel is missing on all sides.

    A kernel may be missing on one side, as when it is new.
    """
    missing = sorted(set.intersection(*(set(build.unmatched) for build in builds if build)))
    if not missing:
        return builds
    error = f"The module has no kernel named {', '.join(missing)}. Correct or remove its entry in sassdiff.toml."
    return [build and replace(build, error=error) for build in builds]


def _describe_build_error(job: Job, error: BuildError) -> str:
    tree, message = job.side.tree, str(error)
    if isinstance(error, MissingComponentError):
        return tree.format_for_display(message)
    hint = ""
    if "git-lfs" in message or 'identifier "version" is undefined' in message:
        hint = "A source may be a Git LFS pointer. Run `git lfs fetch` for both revisions."
    elif "No such file or directory" in message or "cannot open source file" in message:
        header = re.search(r'([^\s"]+)(?:: No such file|" *(?:\(no dir.*)?$)', message, re.MULTILINE)
        if header and (path := next((file for file in tree.files if file.endswith("/" + header[1])), None)):
            include_flags = suggest_include_flags(job, path[: -len(header[1]) - 1])
            hint = f"The repository has {path}. Add {include_flags} to the flags."
        elif tree.missing_submodules:
            missing = ", ".join(sorted(tree.missing_submodules)[:3])
            hint = f"It may be in a missing submodule ({missing}). Run `git submodule update --init --recursive`."
        else:
            hint = "Add the -I that finds it, list it in `carry` if git ignores it, or run `sassdiff doctor`."
    elif "unsupported GNU version" in message or "unsupported clang version" in message:
        hint = "Name a host compiler that this toolkit supports, such as --flags=-ccbin=g++-13."
    return f"{tree.format_for_display(message)}\n{hint}".strip()
