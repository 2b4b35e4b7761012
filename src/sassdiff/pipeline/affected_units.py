"""Builds the units that a change affects, and then any other units that the verdict depends on."""

from collections.abc import Callable

from sassdiff.builder.job_runner import JobRunner
from sassdiff.builder.plan import PlannedUnit, get_input_paths
from sassdiff.gate.policy import find_unmatched_patterns
from sassdiff.model.result import Report
from sassdiff.model.units import Build, BuiltUnit
from sassdiff.pipeline import required_units, shards
from sassdiff.runtime.session import Session


class RangeBuilder:
    """Builds and compares the units of one revision range. `units` holds those that appear in the report."""

    def __init__(
        self,
        session: Session,
        changed_paths: list[str],
        all_units: list[PlannedUnit],
        compare: Callable[[list[BuiltUnit]], Report],
    ) -> None:
        self._session = session
        self._builder = JobRunner(session, changed_paths)
        self._changed_paths = changed_paths
        self._compare = compare
        self._has_affected_units = False
        self.units = shards.select_shard_units(all_units, session.options.shard)
        shard_units = set(self.units)
        self._other_shard_units = [unit for unit in all_units if unit not in shard_units and not unit.is_excluded]

    def get_built_units(self) -> list[BuiltUnit]:
        return self._builder.get_built_units(self.units)

    def build_affected_units(self) -> None:
        builder = self._builder
        builder.scan_units(self.units)
        self._remove_unaffected_fallback_units()
        builder.build_units(list(filter(self._must_build, self.units)), self._can_skip)
        self._has_affected_units = any(map(self._must_build, self.units))
        self._remove_unaffected_fallback_units()
        self._remove_unbuildable_fallback_units()

    def compare_with_required_units(self) -> Report:
        """Return the comparison of the built units, after building the unaffected units that it depends on."""
        builder, options = self._builder, self._session.options
        builder.build_units(
            required_units.select_device_link_units(
                builder, self.get_built_units(), self._get_unbuilt_units(), self._session.cache
            )
        )
        report = self._compare(self.get_built_units())
        if duplicate_units := self._collect_duplicate_candidates(report):
            builder.build_units(duplicate_units)
            report = self._compare(self.get_built_units())
        # A missing requested kernel is an error only if no target has it.
        while (
            (self._has_affected_units or options.kernels)
            and not options.shard
            and self._get_unbuilt_units()
            and not _is_kernel_search_complete(report)
        ):
            builder.build_units(self._get_unbuilt_units()[:1])
            report = self._compare(self.get_built_units())
        return report

    def get_cached_units(self) -> list[BuiltUnit]:
        """Return the units whose builds are cached. Rebuilding any other unit would run the user's code again."""
        return self._builder.get_built_units(list(filter(self._builder.is_cacheable, self.units)))

    def build_with_line_info(self, built_unit: BuiltUnit) -> Build:
        head_job = next(
            unit.jobs[-1] for unit in self.units if (unit.target, unit.arch) == (built_unit.target, built_unit.arch)
        )
        return head_job.build_with_line_info() if head_job else Build()

    def _remove_unaffected_fallback_units(self) -> None:
        self.units = [unit for unit in self.units if not (unit.is_excluded and self._builder.is_unaffected(unit))]

    def _must_build(self, unit: PlannedUnit) -> bool:
        return not (self._can_skip(unit) and self._builder.is_unaffected(unit))

    def _can_skip(self, unit: PlannedUnit) -> bool:
        options = self._session.options
        # A shard cannot know whether the units of another shard change the device link.
        is_needed_for_merge = bool(options.shard) and self._builder.is_relocatable(unit)
        return not options.all and not is_needed_for_merge

    def _get_unbuilt_units(self) -> list[PlannedUnit]:
        return [
            unit for unit, built_unit in zip(self.units, self.get_built_units(), strict=True) if built_unit.unaffected
        ]

    def _remove_unbuildable_fallback_units(self) -> None:
        """Remove the fallback units that fail to build in the base, unless their source file was edited.

        A new configuration is allowed to exclude the files that the base cannot build.
        """
        configured_units = [unit for unit in self.units if not unit.is_excluded]
        configured_paths = {job.source for unit in configured_units for job in unit.present_jobs}
        configured_paths |= get_input_paths(configured_units)
        edited_paths = set(self._changed_paths) - configured_paths
        self.units = [
            unit
            for unit in self.units
            if not (unit.is_excluded and self._builder.has_failed_in_base(unit))
            or any(job.source in edited_paths for job in unit.present_jobs)
        ]

    def _collect_duplicate_candidates(self, report: Report) -> list[PlannedUnit]:
        """Return the unbuilt units that may define a duplicate of a kernel that `report` lists as added or removed.

        Those that belong to other shards are added to `units`.
        """
        if not (names_by_arch := required_units.collect_unmatched_kernel_names(report)):
            return []
        other_shard_units = [unit for unit in self._other_shard_units if unit.arch in names_by_arch]
        self._builder.scan_units(other_shard_units)
        other_shard_units = required_units.select_defining_units(
            names_by_arch, [unit for unit in other_shard_units if not self._builder.has_failed(unit)]
        )
        candidates = required_units.select_defining_units(names_by_arch, self._get_unbuilt_units()) + other_shard_units
        self.units += other_shard_units
        return candidates


def _is_kernel_search_complete(report: Report) -> bool:
    if any(unit.error for unit in report.units):
        return True  # The run fails whichever kernels are found.
    return any(report.kernels()) and not find_unmatched_patterns(report.policy.kernels, report.units)
