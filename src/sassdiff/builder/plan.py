"""Plans the units to build, from the configuration or the defaults, filtered by --target."""

import os
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import msgspec

from sassdiff.builder.jobs import Batch, FinishedJob, Job
from sassdiff.builder.kinds import create_kind, get_target_specs
from sassdiff.builder.kinds.protocol import Kind
from sassdiff.builder.missing_components import retry_with_missing_components
from sassdiff.builder.selection import Selection, create_selection
from sassdiff.builder.sides import Side
from sassdiff.builder.target_patterns import PROBE_DIRECTORY
from sassdiff.model.arch import ANY_ARCH, get_arch_number, get_unit_sort_key, match_arch_variants
from sassdiff.model.config import BuildSpec, Config, TargetSpec, UnconfiguredSpec
from sassdiff.model.errors import BuildError, SassdiffError
from sassdiff.model.units import Build
from sassdiff.toolkit.discovery import Toolkit


@dataclass(frozen=True, eq=False)
class PlannedUnit:
    target: str
    arch: str
    jobs: tuple[Job | None, ...]  # One entry for each side.
    is_excluded: bool = False  # If true, a new configuration omits it, and it counts only if the change affects it.

    @property
    def present_jobs(self) -> list[Job]:
        """The jobs of the sides that have this unit."""
        return [job for job in self.jobs if job]

    def find_representative_path(self, changed_paths: Collection[str] = ()) -> str:
        """Return the repository file that represents this unit, or "" if that is `target` or there is none.

        It is the source, else an input file of the unit, else one of `changed_paths`. Call this only after building.
        """
        job = self.present_jobs[-1]
        tree = job.side.tree
        input_paths = sorted(input_files.in_tree) if (input_files := job.get_input_files()) else []
        changed_inputs = [path for path in input_paths if path in changed_paths]
        candidates = (job.source, *changed_inputs, *input_paths, *sorted(changed_paths))
        path = next((path for path in candidates if path in tree.files and not path.startswith(PROBE_DIRECTORY)), "")
        return "" if path == self.target else path


def get_input_paths(units: Iterable[PlannedUnit]) -> set[str]:
    """Return the files of the tree that the jobs of `units` are known to have read."""
    return {
        path
        for unit in units
        for job in unit.present_jobs
        if (input_files := job.get_input_files())
        for path in input_files.in_tree
    }


def get_toolkits(units: Iterable[PlannedUnit]) -> set[Toolkit]:
    """Return the toolkits that compile `units`, which include any that a build selects for itself."""
    return {job.side.toolkit for unit in units for job in unit.present_jobs}


def plan_units(sides: list[Side], run_batches: bool = True) -> list[PlannedUnit]:
    selection = create_selection(sides)
    specs = {side: [create_kind(spec).prepare_trees(sides) for spec in get_target_specs(side)] for side in sides}
    jobs = sides[0].session.scheduler.map(
        lambda side: _plan_side_jobs(side, specs[side], selection, run_batches), sides
    )
    jobs = selection.select_jobs(sides, jobs)
    if len(sides) > 1:
        _match_device_links(*jobs)
    if not selection.patterns:
        _validate_spec_patterns(sides, [job for side_jobs in jobs for job in side_jobs])
    jobs_by_key = [_assign_unit_keys(side_jobs) for side_jobs in jobs]
    for base_key, head_key in match_arch_variants(jobs_by_key[0], jobs_by_key[-1]).items():
        jobs_by_key[0][head_key] = jobs_by_key[0].pop(base_key)
    if not (keys := _collect_unit_keys(jobs_by_key)):
        raise SassdiffError(
            "There is nothing to compare: no .cu file and no configured target. "
            "Name a file with --target, or run `sassdiff init`."
        )
    return [PlannedUnit(*key, tuple(side_jobs.get(key) for side_jobs in jobs_by_key)) for key in keys]


def plan_excluded_units(sides: list[Side], planned: list[PlannedUnit], include_other_archs: bool) -> list[PlannedUnit]:
    """Return the units that would be built without a configuration and a Makefile, and are not in `planned`.

    With `include_other_archs`, the result includes the other architectures of a planned source.
    """
    selection = create_selection(sides, with_probes=False)

    def plan_default_jobs(side: Side) -> dict[tuple[str, str], Job]:
        config = Config(
            flags=side.config.flags, toolkit=side.config.toolkit, archs=() if include_other_archs else side.config.archs
        )
        default_side = replace(side, config=config, opaque_inputs=set())
        specs = [UnconfiguredSpec() if isinstance(spec, BuildSpec) else spec for spec in get_target_specs(default_side)]
        return _assign_unit_keys(
            list(filter(selection.matches_job, _plan_side_jobs(default_side, specs, selection, run_batches=False)))
        )

    base_jobs, head_jobs = sides[0].session.scheduler.map(plan_default_jobs, sides)
    planned_keys = {(unit.target, unit.arch) for unit in planned}
    covered = {(job.source, get_arch_number(job.arch)) for unit in planned for job in unit.present_jobs}
    skipped_sources = set() if include_other_archs else {source for source, _ in covered}
    return [
        PlannedUnit(target, arch, (job, head_jobs.get((target, arch))), is_excluded=True)
        for (target, arch), job in base_jobs.items()
        if arch != ANY_ARCH
        and (target, arch) not in planned_keys
        and (job.source, get_arch_number(arch)) not in covered
        and job.source not in skipped_sources
    ]


def _collect_unit_keys(jobs_by_key: list[dict[tuple[str, str], Job]]) -> list[tuple[str, str]]:
    """Return the sorted unit keys of all sides in `jobs_by_key`.

    A unit is omitted if a side that failed to plan lacks it, so that it is not reported as an addition.
    """
    incomplete_sides = [side_jobs for side_jobs in jobs_by_key if ANY_ARCH in (arch for _, arch in side_jobs)]
    keys = {key for side_jobs in jobs_by_key for key in side_jobs}
    retained = [key for key in keys if key[1] == ANY_ARCH or all(key in side_jobs for side_jobs in incomplete_sides)]
    return sorted(retained, key=lambda key: get_unit_sort_key(*key))


def _plan_side_jobs(side: Side, specs: Sequence[TargetSpec], selection: Selection, run_batches: bool) -> list[Job]:
    jobs: list[Job] = []
    for kind in map(create_kind, specs):
        if selection.patterns and not kind.may_match_patterns(selection.patterns, side):
            continue
        try:
            jobs += retry_with_missing_components(side, partial(_plan_target_jobs, kind, side, run_batches))
        except BuildError as error:
            if not (selection.patterns and kind.can_ignore_failure(side)):
                failure = Build(error=side.tree.format_for_display(str(error)))
                jobs.append(FinishedJob(side=side, source=kind.label, arch=ANY_ARCH, result=failure))
    return jobs


def _plan_target_jobs(kind: Kind[Any], side: Side, run_batches: bool) -> list[Job]:
    try:
        planned = kind.plan_jobs(side)
        if isinstance(planned, Batch):
            return planned.run_build() if run_batches else planned.preview_jobs()
        return planned
    finally:
        side.tree.invalidate_digests()


def _match_device_links(base_jobs: list[Job], head_jobs: list[Job]) -> None:
    """Mark the links that both `base_jobs` and `head_jobs` have, and remove those that are only additions.

    A new program, such as a test, has no counterpart in the base, and must not make its libraries affected.
    """
    base_names, head_names = ({link.name for job in jobs for link in job.links} for jobs in (base_jobs, head_jobs))
    for job in (*base_jobs, *head_jobs):
        job.links = tuple(
            msgspec.structs.replace(link, is_on_both_sides=link.name in base_names and link.name in head_names)
            for link in job.links
            if link.name in base_names or not base_names <= head_names
        )


def _assign_unit_keys(jobs: list[Job]) -> dict[tuple[str, str], Job]:
    """Return `jobs` by target name and architecture.

    The target name is the source, followed by the variant if that source is built more than once.
    """
    job_counts = Counter((job.source, job.arch) for job in jobs)
    jobs_by_key: dict[tuple[str, str], Job] = {}
    for job in jobs:
        name = os.fsencode(job.source.removeprefix("../")).decode(errors="replace")
        if job_counts[job.source, job.arch] > 1 and job.variant:
            name += f" [{job.variant}]"
        candidates = (f"{name} #{ordinal}" if ordinal > 1 else name for ordinal in range(1, len(jobs) + 1))
        jobs_by_key[next(target for target in candidates if (target, job.arch) not in jobs_by_key), job.arch] = job
    return jobs_by_key


def _validate_spec_patterns(sides: list[Side], jobs: list[Job]) -> None:
    if all(job.arch != ANY_ARCH for job in jobs):
        for spec in () if sides[-1].session.options.run else sides[-1].config.target:
            create_kind(spec).validate_file_patterns(sides, jobs)
