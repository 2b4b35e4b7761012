"""Adds the coverage of the edited lines to a report."""

from msgspec.structs import replace

from sassdiff.builder.plan import PlannedUnit
from sassdiff.coverage.edited_lines import RangeCoverage
from sassdiff.coverage.launch_grids import describe_grid_changes
from sassdiff.coverage.summary import summarize_coverage
from sassdiff.model.errors import BuildError
from sassdiff.model.result import Report


def add_edit_coverage(
    report: Report, range_coverage: RangeCoverage, units: list[PlannedUnit], all_units: list[PlannedUnit]
) -> Report:
    """Return `report` with the coverage that its `units` give, unless one failed. `all_units` has other shards' too."""
    if any(unit.error for unit in report.units):
        return report
    jobs = [job for unit in units for job in unit.present_jobs]
    planned_jobs = [job for unit in all_units for job in unit.present_jobs if not unit.is_excluded]
    try:
        edited_lines = range_coverage.find_edited_lines(jobs, planned_jobs, report.policy)
    except BuildError as error:
        return replace(report, errors=(*report.errors, f"Cannot determine which edited lines are compiled.\n{error}"))
    return replace(
        report,
        coverage=summarize_coverage(edited_lines),
        notes=(*report.notes, *describe_grid_changes(units)),
        shard=report.shard and replace(report.shard, edited_lines=tuple(edited_lines)),
    )
